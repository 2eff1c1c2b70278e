#!/usr/bin/env bash
# A bundle's `run`. It finds this node's PyTorch, whose libraries the bundle's programs load.
set -euo pipefail
bundle=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
python=${THRONG_PYTHON:-python3}

if [[ ${1:-} != check && (${1:-} != exec || $# -lt 2) ]]; then
  cat >&2 <<'END'
usage: run check [OPTION...]   check and time Throng on this node, and write one JSON file; see --help
       run exec COMMAND...     run COMMAND with throng and mpirun on PATH

THRONG_PYTHON names the Python that has PyTorch (default: python3).
END
  exit 2
fi

torch=$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])' 2>/dev/null) || true
if [ ! -d "$torch" ]; then
  echo "error: $python is not a Python with PyTorch. Set THRONG_PYTHON to one that has the version in $bundle/bundle.json." >&2
  exit 2
fi
for folder in "$torch"/../nvidia/*/lib "$torch/lib"; do
  [ ! -d "$folder" ] || export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
done
export PATH=$bundle/bin:$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
export HOME=${HOME:-~} # Open MPI does not start without it
export OPAL_PREFIX=$bundle PMIX_PREFIX=$bundle PRTE_PREFIX=$bundle # Open MPI was built for another folder
# shellcheck source=modules/local.sh
. "$bundle/share/throng/modules/local.sh"

[ "$1" = check ] || exec "${@:2}"
PYTHONPATH=$bundle${PYTHONPATH:+:$PYTHONPATH} exec "$python" -m gpu_check --bundle "$bundle" "${@:2}"
