# shellcheck shell=bash
# Installs what Throng needs, without root, under $THRONG_HOME. Sourced with $root set to the project's root.
# Everything is named by a hash of its recipe, so checkouts share what they can and nothing is installed twice.
: "${root:?}"
THRONG_HOME=${THRONG_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/throng}

say() { printf '%s\n' "$*" >&2; }
die() {
  say "error: $*"
  exit 2
}
digest() { cat "$@" | sha256sum | cut -c1-10; }
lock() { flock 9 2>/dev/null || true; } # some file systems have no locks

# once DIR COMMAND...: runs COMMAND to fill DIR, unless an earlier call finished doing so.
once() {
  local dir=$1
  shift
  [ -e "$dir/.complete" ] && return
  mkdir -p "$THRONG_HOME"
  (
    lock
    [ -e "$dir/.complete" ] && exit
    rm -rf "$dir"
    "$@" && touch "$dir/.complete"
  ) 9>"$dir.lock" >&2
}

download_micromamba() {
  local platform
  case $(uname -m) in
    x86_64) platform=linux-64 ;;
    aarch64) platform=linux-aarch64 ;;
    *) die "there is no environment for $(uname -m). Build with cmake and the site's packages: see docs/installing.md." ;;
  esac
  local url=https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-$platform
  say "Downloading micromamba"
  mkdir -p "$1" && { curl -fsSL -o "$1/micromamba" "$url" || wget -qO "$1/micromamba" "$url"; } &&
    chmod +x "$1/micromamba"
}

# create_environment PREFIX FILE
create_environment() {
  say "Installing $(basename "$2") into $1"
  local tool
  for tool in micromamba mamba conda; do
    command -v "$tool" >/dev/null && break
    tool=
  done
  if [ -z "$tool" ]; then
    once "$THRONG_HOME/micromamba" download_micromamba "$THRONG_HOME/micromamba" ||
      die "micromamba could not be downloaded. Put micromamba, mamba or conda on PATH."
    tool=$THRONG_HOME/micromamba/micromamba
  fi
  MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$THRONG_HOME/mamba} MAMBA_ALWAYS_YES=true CONDA_ALWAYS_YES=true \
    "$tool" env create --quiet --prefix "$1" --file "$2"
}

create_environment_with_pip() {
  create_environment "$1" "$2" || return
  [ -z "${3:-}" ] || (activate "$1" && python -m pip install --quiet --root-user-action=ignore -r "$3")
}

# environment NAME: installs environments/NAME.yml, with NAME-requirements.txt if there is one, and prints its prefix.
environment() {
  local files=("$root/environments/$1.yml") prefix
  [ ! -e "$root/environments/$1-requirements.txt" ] || files+=("$root/environments/$1-requirements.txt")
  prefix=$THRONG_HOME/$1-$(digest "${files[@]}")
  once "$prefix" create_environment_with_pip "$prefix" "${files[@]}" ||
    die "environments/$1.yml could not be installed (see above). Check the network and the space in $THRONG_HOME, or point THRONG_HOME elsewhere."
  printf '%s\n' "$prefix"
}

# activate PREFIX: what `conda activate` does, without needing conda.
activate() {
  [ "${CONDA_PREFIX:-}" != "$1" ] || return 0 # a second time would double the flags, and so rebuild everything
  export CONDA_PREFIX=$1 PATH=$1/bin:$PATH
  local script
  set +eu
  for script in "$1"/etc/conda/activate.d/*.sh; do
    # shellcheck disable=SC1090
    [ ! -e "$script" ] || . "$script" >/dev/null
  done
  set -eu
}

# Debian's package, unpacked without root. Its own CMake files name system paths, so ours replace them.
unpack_debian_kokkos() {
  command -v apt-get >/dev/null || return
  say "Unpacking Debian's Kokkos into $1"
  local apt=(apt-get -qq -o "Dir::State::lists=$1/apt/lists" -o "Dir::Cache=$1/apt" -o "APT::Sandbox::User=$(id -un)")
  mkdir -p "$1/apt/lists/partial" "$1/lib/cmake/Kokkos"
  "${apt[@]}" update || true # one unreachable source must not hide the others
  (cd "$1/apt" && "${apt[@]}" download libtrilinos-kokkos-dev libtrilinos-kokkos-13.2) || return
  local package
  for package in "$1"/apt/*.deb; do dpkg -x "$package" "$1/apt/files" || return; done
  mv "$1/apt/files/usr/include/trilinos" "$1/include" &&
    mv "$1"/apt/files/usr/lib/*/libtrilinos_kokkoscore.so* "$1/lib" &&
    cp "$root/cmake/DebianKokkosConfig.cmake" "$1/lib/cmake/Kokkos/KokkosConfig.cmake" &&
    rm -rf "$1/apt"
}

install_kokkos() {
  create_environment "$1" "$root/environments/kokkos.yml" >/dev/null 2>&1 && return
  say "conda-forge's Kokkos is not available here"
  rm -rf "$1"
  unpack_debian_kokkos "$1"
}

# Prints the prefix of the first of: $Kokkos_ROOT, conda-forge's Kokkos, Debian's.
kokkos() {
  local prefix=${Kokkos_ROOT:-}
  if [ -z "$prefix" ]; then
    prefix=$THRONG_HOME/kokkos-$(digest "$root/environments/kokkos.yml" "$root/cmake/DebianKokkosConfig.cmake")
    once "$prefix" install_kokkos "$prefix" ||
      die "Kokkos could be had from neither conda-forge nor Debian. Install Kokkos 3.4 or later and set Kokkos_ROOT."
  fi
  [ -d "$prefix" ] || die "Kokkos_ROOT=$prefix is not a folder. Set it to Kokkos's installation prefix, or unset it."
  printf '%s\n' "$prefix"
}

# configure DIR CMAKE_ARGUMENT...: configures DIR, unless it was last configured with the same arguments. Clang, with
# precompiled headers, needs a third of GCC's time. It takes its standard library from the environment's GCC.
configure() {
  local dir=$1
  shift
  set -- "-DCMAKE_CXX_COMPILER=${THRONG_CXX:-$CONDA_PREFIX/bin/clang++}" -DCMAKE_EXE_LINKER_FLAGS="$LDFLAGS -fuse-ld=lld" "$@"
  local wanted="$root $CONDA_PREFIX $*"
  [ "$(cat "$dir/.configured" 2>/dev/null)" != "$wanted" ] || return 0
  mkdir -p "$dir"
  say "Configuring $dir"
  if ! cmake --fresh -S "$root" -B "$dir" -G Ninja -DCMAKE_PREFIX_PATH="$CONDA_PREFIX" -DCMAKE_CXX_FLAGS_RELEASE=-O2 \
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "$@" >"$dir/configure.log" 2>&1; then
    cat "$dir/configure.log" >&2
    die "cmake failed (see above)."
  fi
  printf '%s\n' "$wanted" >"$dir/.configured"
}

# For compilers and linters, which spend a tenth or more of their time on page faults. Not for tests that measure memory.
use_huge_pages() {
  export GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864${GLIBC_TUNABLES:+:$GLIBC_TUNABLES}
}

# compile DIR TARGET...: silent when there is nothing to do. A compiler that reads LibTorch's headers needs 2 GiB.
compile() {
  local dir=$1 jobs
  shift
  jobs=$(awk -v cores="$(nproc)" '/^MemAvailable/ { n = int($2 / 2097152); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo)
  (
    lock
    use_huge_pages
    export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime # for precompiled headers
    ninja -C "$dir" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}" "$@" |
      sed -u '/^ninja: Entering directory/d; /Re-checking globbed/d; /^ninja: no work to do/d'
  ) 9>"$dir/.lock" >&2
}
