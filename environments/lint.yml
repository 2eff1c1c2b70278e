# The linters. .ci/run installs it.
channels: [conda-forge, nodefaults]
dependencies:
  - clang-format=22
  - clang-tools=22
  - libclang-cpp22.1=22.1.0 # that of build.yml's compiler, whose precompiled headers clang-tidy reads
  - shellcheck=0.11
  - ruff=0.16
  - mypy=2
