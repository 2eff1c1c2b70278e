# The end-to-end tests and the other tools that they compare Throng with. ./run test installs it.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.10.0=cpu_mkl*
  - torchvision
  - faiss-cpu
  - h5py
  - matplotlib-base
  - pillow
  - pyarrow-core
  - libparquet
  - pytest
  - pytest-xdist
  - python-xxhash
  - safetensors
  - tensorboard
  - pip
