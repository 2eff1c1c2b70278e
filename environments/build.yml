# Builds and runs Throng on a CPU. ./run installs it.
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=2.10.0=cpu_mkl*
  - hdf5=1.14.6=mpi_openmpi*
  - openmpi=5
  - gxx_linux-64=14
  - clangxx=22.1.0 # as libclang-cpp in lint.yml
  - lld=22
  - sysroot_linux-64=2.34
  - _openmp_mutex=*=*_llvm
  - zlib
  - cmake>=3.24
  - ninja
  - ccache
  - pkg-config
  - gtest=1.17
  - gmock=1.17
  - rapidcheck
  - cli11=2
  - tomlplusplus=3
  - nlohmann_json=3
  - fmt=12
  - xxhash=0.8
  - libjpeg-turbo=3
  - libpng=1.6
  - libwebp-base=1
  - libarchive=3
  - python=3.12
  - matplotlib-base=3
