# shellcheck shell=bash
# Kokkos 5 with OpenMP, for the checks alone. Sourced after scripts/environment.sh.
: "${root:?}"

# Debian unstable's Kokkos, and the C library that it was built for, from the mirror that this machine uses.
unpack_kokkos5() {
  local mirror package
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | head -n 1)
  [ -n "$mirror" ] || return
  say "Unpacking Debian unstable's Kokkos into $1"
  mkdir -p "$1/apt/lists/partial"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror unstable main" >"$1/apt/sources.list"
  local private=(-o "Dir::Etc::SourceList=$1/apt/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::Cache=$1/apt"
    -o "Dir::State::Lists=$1/apt/lists" -o Dir::State::Status=/dev/null -o Acquire::Languages=none
    -o "APT::Sandbox::User=$(id -un)")
  apt-get -qq "${private[@]}" update || return
  package=$(apt-cache "${private[@]}" depends libkokkos-dev | grep -o 'libkokkos[0-9][0-9.a-z]*' | head -n 1)
  (cd "$1/apt" && apt-get -qq "${private[@]}" download libkokkos-dev "$package" libc6) || return
  for package in "$1"/apt/*.deb; do dpkg -x "$package" "$1/apt/files" || return; done

  # The C library gets a folder of its own, where the linker will not come across it.
  mkdir -p "$1/lib/cmake/Kokkos" &&
    mv "$1/apt/files/usr/include/kokkos" "$1/include" &&
    mv "$1"/apt/files/usr/lib/*/libkokkoscore.so* "$1/lib" &&
    mv "$1"/apt/files/usr/lib/*-linux-gnu "$1/libc" &&
    cp "$root/.ci/Kokkos5Config.cmake" "$1/lib/cmake/Kokkos/KokkosConfig.cmake" &&
    rm -rf "$1/apt"
}

# Prints the prefix. Its programs start as: PREFIX/libc/ld-linux*.so.* --library-path PREFIX/libc PROGRAM
kokkos5() {
  local prefix
  prefix=$THRONG_HOME/kokkos5-$(digest "$root/.ci/kokkos5.sh" "$root/.ci/Kokkos5Config.cmake")
  once "$prefix" unpack_kokkos5 "$prefix" ||
    die "Kokkos 5 could not be had from Debian unstable (see above). This check needs a Debian machine."
  printf '%s\n' "$prefix"
}
