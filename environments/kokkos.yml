# conda-forge's Kokkos for CPUs (the builds for CUDA start with "cuda"). ./run falls back to Debian's.
channels: [conda-forge, nodefaults]
dependencies:
  - kokkos=*=h*
