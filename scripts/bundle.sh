#!/usr/bin/env bash
# ./run bundle: builds Throng and its C++ tests against pip's PyTorch, and packs them with the GPU check.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/environment.sh
. "$root/scripts/environment.sh"
# shellcheck source=scripts/pip_torch.sh
. "$root/scripts/pip_torch.sh"

usage() {
  cat <<'END'
usage: Kokkos_ROOT=PREFIX ./run bundle [OPTION...]

Makes one archive that holds Throng, its tests, the GPU check, and every library but PyTorch's, CUDA's and glibc.

  --cpu          the form for a node without a GPU, which needs no Kokkos_ROOT
  --march NAME   the least that the node's processor can do (default on x86-64: x86-64-v3)
  --out FILE     the archive (default: throng-bundle.tar.xz in the build folder)

  Kokkos_ROOT    a Kokkos that nvcc built for the node's GPU
  THRONG_PYTHON  a Python whose PyTorch is pip's, in the version that the node has (default: python3)
  CUDA_HOME      the CUDA toolkit (default: /usr/local/cuda, or else that of the nvcc on PATH)
  THRONG_BUILD   the build folder (default: build-cuda, or with --cpu build-bundle-cpu)
END
}

form=cuda folder=build-cuda march=$(portable_march) out=''
while [ $# -gt 0 ]; do
  case $1 in
    --cpu) form=cpu folder=build-bundle-cpu ;;
    --march | --out)
      [ -n "${2:-}" ] || die "$1 needs a value. See ./run bundle --help."
      declare "${1#--}=$2"
      shift
      ;;
    -h | --help) usage && exit ;;
    *) die "bundle has no option $1. See ./run bundle --help." ;;
  esac
  shift
done
build=$(realpath -m "${THRONG_BUILD:-$root/$folder}")
[[ -z $out || (-d $(dirname "$out") && ! -d $out) ]] || die "--out $out must name a file in a folder that exists."

torch=$(pip_torch "${THRONG_PYTHON:-python3}" $form)
python=$("${THRONG_PYTHON:-python3}" -c 'import sys; print(sys.executable)') # before the build's environment hides it
configure_with_pip_torch "$build" "$torch" $form "$march"
patchelf=$(environment bundle)/bin/patchelf
compile "$build" throng kernel_tests unit_tests mpi_tests
exec python "$root/scripts/pack_bundle.py" --build "$build" --torch "$torch" --form $form --march "$march" \
  --libraries "$CONDA_PREFIX" --patchelf "$patchelf" --python "$python" --out "${out:-$build/throng-bundle.tar.xz}"
