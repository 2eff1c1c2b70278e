# nvcc, its disassembler and the headers of CUDA and NCCL. .ci/cuda installs it on a machine whose toolkit lacks any.
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-nvdisasm
  - cuda-cudart-dev
  - cuda-cccl
  - nccl
