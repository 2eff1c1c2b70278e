# nvcc and the headers of CUDA and NCCL. .ci/cuda installs it on a machine that has no toolkit of its own.
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-cccl
  - nccl
