# What ./run bundle needs besides build.yml.
channels: [conda-forge, nodefaults]
dependencies:
  - patchelf
