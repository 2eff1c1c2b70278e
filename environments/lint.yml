# The linters. .ci/run installs it.
channels: [conda-forge, nodefaults]
dependencies:
  - clang-format=22
  - clang-tools=22
  - shellcheck=0.11
  - ruff=0.16
  - mypy=2
