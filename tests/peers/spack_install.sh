#!/usr/bin/env bash
# Installs Throng through spack/, with ./run's packages as externals, runs its smoke test, and concretizes +cuda.
# Needs no network, but a Spack (1.1) whose Python has clingo and patchelf, and a copy of spack-packages (v2026.03.0).
#
#   SPACK_ROOT=... SPACK_PYTHON=... tests/peers/spack_install.sh SPACK_PACKAGES SCRATCH [concretize|install|cuda...]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=scripts/environment.sh
. "$root/scripts/environment.sh"
packages=$(realpath "${1:?name a copy of spack-packages}")
scratch=$(realpath -m "${2:?name a scratch folder}")
shift 2
[ $# -gt 0 ] || set -- concretize install cuda
prefix=$(environment build)
kokkos_prefix=$(kokkos)
export SPACK_USER_CONFIG_PATH=$scratch/config SPACK_USER_CACHE_PATH=$scratch/cache
export PATH=${SPACK_ROOT:?}/bin:${SPACK_PYTHON:+$(dirname "$SPACK_PYTHON"):}$PATH

# external SPACK_NAME CONDA_NAME [VARIANTS]
external() {
  local record=("$prefix/conda-meta/$2"-[0-9]*.json) version
  version=${record[0]##*/"$2"-}
  printf '  %s:\n    buildable: false\n    externals:\n    - spec: "%s@%s %s"\n      prefix: %s\n' \
    "$1" "$1" "${version%%-*}" "${3:-}" "$prefix"
}

write_configuration() {
  mkdir -p "$scratch/config" "$scratch/cpu-only"
  printf 'repos:\n  builtin: %s\n' "$packages/repos/spack_repo/builtin" >"$scratch/config/repos.yaml"
  printf 'bootstrap:\n  enable: false\n' >"$scratch/config/bootstrap.yaml"
  printf 'config:\n  install_tree:\n    root: %s\n  build_stage: [%s]\n  test_stage: %s\n' \
    "$scratch/opt" "$scratch/stage" "$scratch/test" >"$scratch/config/config.yaml"
  {
    echo packages:
    external gcc gxx_impl_linux-64 "languages='c,c++'"
    printf '      extra_attributes:\n        compilers:\n          c: %s\n          cxx: %s\n' \
      "${CC:-$(echo "$prefix"/bin/*-conda-linux-gnu-gcc)}" "${CXX:-$(echo "$prefix"/bin/*-conda-linux-gnu-g++)}"
    printf '        flags:\n          ldflags: -Wl,-rpath-link,%s\n        extra_rpaths: [%s]\n' "$prefix/lib" "$prefix/lib"
    for name in cmake ninja pkg-config python openmpi cli11 fmt tomlplusplus xxhash libarchive libjpeg-turbo \
      libpng giflib libtiff zlib; do
      external $name $name
    done
    external nlohmann-json nlohmann_json
    external icu4c icu
    external arrow libparquet "+parquet +snappy +zlib +zstd"
    external hdf5 hdf5 +mpi
    external libwebp libwebp-base +libwebpdemux
    external py-matplotlib matplotlib-base ^python
    printf '  %s:\n    require: %s\n' mpi openmpi zlib-api zlib pkgconfig pkg-config
  } >"$scratch/config/packages.yaml"
  {
    echo packages:
    external py-torch libtorch "~cuda ^python"
    printf '  kokkos:\n    buildable: false\n    externals:\n    - spec: "kokkos@%s ~cuda +serial"\n      prefix: %s\n' \
      "$(grep -rhoPm1 'set\((Kokkos_VERSION|PACKAGE_VERSION) "?\K[0-9.]+' "$kokkos_prefix"/lib*/cmake/Kokkos | head -n 1)" "$kokkos_prefix"
  } >"$scratch/cpu-only/packages.yaml"
}

# The environment's paths are relative, so a clone shows that they hold anywhere, and keeps this checkout clean.
environment=$scratch/throng/spack
write_configuration
for action in "$@"; do
  case $action in
    concretize)
      if [ -d "$scratch/throng" ]; then git -C "$scratch/throng" fetch -q origin HEAD; else git clone -q "file://$root" "$scratch/throng"; fi
      git -C "$scratch/throng" checkout -q "$(git -C "$root" rev-parse HEAD)"
      spack -C "$scratch/cpu-only" -e "$environment" concretize --force
      ;;
    install)
      spack -C "$scratch/cpu-only" -e "$environment" install
      # shellcheck source=modules/local.sh
      . "$root/modules/local.sh"
      spack -C "$scratch/cpu-only" -e "$environment" test run throng
      ;;
    cuda)
      printf '  throng: %s\n' "$root/spack/spack_repo/throng" >>"$scratch/config/repos.yaml"
      fortran=$(command -v gfortran) || die "PyTorch's BLAS needs a Fortran compiler. Put gfortran on PATH."
      sed -i "s/'c,c++'/'c,c++,fortran'/; s|^\( *\)cxx: .*|&\n\1fortran: $fortran|" "$scratch/config/packages.yaml"
      spack spec throng +cuda cuda_arch=80
      ;;
    *) die "$action is not concretize, install or cuda." ;;
  esac
done
