# shellcheck shell=bash
# Builds against the PyTorch that pip installs, for `./run --cuda` and `./run bundle`. Source it after environment.sh.

# The least that a GPU node's processor can be expected to do.
portable_march() { if [ "$(uname -m)" = x86_64 ]; then echo x86-64-v3; else echo armv8-a; fi; }

# pip_torch PYTHON FORM: prints the folder of that Python's PyTorch, if it suits the form, which is cuda or cpu.
pip_torch() {
  local torch
  torch=$("$1" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])' 2>/dev/null) ||
    die "$1 has no PyTorch. Install it in a virtual environment, as with \`pip install torch==2.11.0\`, and set THRONG_PYTHON to that environment's Python."
  [[ -f $torch/lib/libtorch_cpu.so && ! -L $torch/lib/libtorch_cpu.so ]] ||
    die "the PyTorch in $torch keeps its libraries elsewhere, so it is not pip's. Set THRONG_PYTHON to another Python."
  [[ $2 = cpu || -e $torch/lib/libtorch_cuda.so ]] || die "the PyTorch in $torch is for CPUs. Install one for CUDA."
  printf '%s\n' "$torch"
}

# configure_with_pip_torch DIR TORCH FORM MARCH: activates the build's environment, and configures DIR with the tests.
configure_with_pip_torch() {
  local dir=$1 torch=$2 form=$3 march=$4 kokkos_prefix tools nvcc
  [[ $form = cpu || -n ${Kokkos_ROOT:-} ]] ||
    die "set Kokkos_ROOT to a Kokkos that was built with CUDA for the node's GPU. See docs/gpu-check.md."
  kokkos_prefix=$(kokkos)
  tools=$(environment build)
  activate "$tools"
  local options=(-DKokkos_ROOT="$kokkos_prefix" -DTorch_ROOT="$torch" -DTHRONG_CPU_ARCH="$march" -DTHRONG_TESTS=ON
    -DCMAKE_INSTALL_LIBDIR=lib)
  [ "$form" = cpu ] || options+=(-DTHRONG_CUDA=ON)
  if [ -e "$torch/lib/libtorch_cuda.so" ]; then # whose CMake files look for the toolkit, in either form
    nvcc=$(PATH=${CUDA_HOME:-/usr/local/cuda}/bin:$PATH command -v nvcc) ||
      die "a PyTorch for CUDA needs the CUDA toolkit, and there is no nvcc. Set CUDA_HOME."
    options+=(-DCMAKE_CUDA_COMPILER="$nvcc" -DCUDA_TOOLKIT_ROOT_DIR="${nvcc%/bin/nvcc}"
      -DCMAKE_CUDA_HOST_COMPILER="$(command -v "$CXX")")
  fi
  # The environment has a LibTorch of its own, which the programs in the build folder must not load.
  LDFLAGS="-Wl,-rpath,$torch/lib:$torch/../nvidia/nccl/lib $LDFLAGS" configure "$dir" "${options[@]}"
}
