# FFCV, for ./run bench ffcv alone. pip compiles it against these.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.10.0=cpu_mkl*
  - torchvision
  - opencv=4.*=headless*
  - libjpeg-turbo=3
  - numba
  - gxx=14
  - pkg-config
  - h5py
  - pillow
  - pip
