# shellcheck shell=bash
# What every job script needs: its settings, the machine's file, and job steps. Sourced with $root set to the folder
# that holds jobscripts/.
set -euo pipefail
: "${root:?}"

say() { printf '%s %s\n' "$(date '+%F %T')" "$*" >&2; }
die() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

machines() { (cd "$root/modules" && printf '%s ' *.sh | sed 's/\.sh / /g; s/ $//'); }

meaning_of() {
  case $1 in
    DATA) echo "the images (a folder, tar or zip file, or RecordIO), or a packed data set" ;;
    OUTPUT) echo "the folder to write, on a file system that all nodes share" ;;
    MACHINE) echo "the machine's file: one of $(machines), or a path" ;;
    MODEL) echo "a checkpoint, a run folder or a weights file" ;;
    *) echo "see docs/clusters.md" ;;
  esac
}

# require_variables NAME...: reports all that are missing.
require_variables() {
  local name missing=0
  for name in "$@"; do
    [ -z "${!name:-}" ] || continue
    printf 'error: %s is not set. Export it before sbatch: %s.\n' "$name" "$(meaning_of "$name")" >&2
    missing=1
  done
  [ $missing = 0 ] || exit 2
}

# read_paths NAME ARRAY: the paths in variable NAME, which colons separate as in PATH. Each must exist.
read_paths() {
  local -n paths=$2
  local value=${!1:-} index
  if [ -e "$value" ]; then paths=("$value"); else IFS=: read -ra paths <<<"$value"; fi
  for index in "${!paths[@]}"; do
    paths[index]=${paths[index]/#\~\//${HOME:-\~}/}
    [ -e "${paths[index]}" ] || die "$1 names ${paths[index]}, which does not exist on $(hostname). Check the path."
  done
}

# Makes $OUTPUT, and proves that it can be written.
prepare_output() {
  OUTPUT=${OUTPUT/#\~\//${HOME:-\~}/}
  { mkdir -p -- "$OUTPUT" && rm "$(mktemp -p "$OUTPUT")"; } ||
    die "OUTPUT=$OUTPUT cannot be written. Choose another folder, or mend its permissions."
}

# Sources the machine's file, which puts throng on PATH and may set THRONG_SRUN_OPTIONS.
load_machine() {
  [ -n "${SLURM_JOB_ID:-}" ] || die "this is a job script. Submit it with sbatch, or run it inside salloc."
  require_variables MACHINE
  local file=$root/modules/${MACHINE%.sh}.sh
  [ -f "$file" ] || file=$MACHINE
  [ -f "$file" ] || die "MACHINE=$MACHINE is not $(meaning_of MACHINE)."
  set +eu # module systems are not written for these
  # shellcheck disable=SC1090
  THRONG_JOB=1 . "$file" || die "$file failed (see above)."
  set -eu
  [ ! -x "$root/../../bin/throng" ] || PATH=$root/../../bin:$PATH # an installed copy runs its own program
  command -v throng >/dev/null || die "$file did not put throng on PATH. Install it first: see docs/installing.md."
  read -ra srun_options <<<"--kill-on-bad-exit=1 ${THRONG_SRUN_OPTIONS:-}"
  # Some versions of srun do not inherit this from the job.
  [ -z "${SLURM_CPUS_PER_TASK:-}" ] || is_heterogeneous || srun_options+=(--cpus-per-task="$SLURM_CPUS_PER_TASK")
}

is_heterogeneous() { [ "${SLURM_HET_SIZE:-1}" -gt 1 ]; }

# launch [SRUN_OPTION...] COMMAND...: one job step, whose status it returns. It runs in the background, since
# bash runs a trap only between foreground commands.
launch() {
  local status
  srun "${srun_options[@]}" "$@" &
  step_pid=$!
  while true; do
    interrupted=0 status=0
    wait "$step_pid" || status=$?
    [ "$interrupted" = 1 ] || break
  done
  step_pid=
  return $status
}

# on_all throng ARGUMENT...: on every task of the job, as one MPI world.
on_all() {
  if is_heterogeneous; then launch --het-group="0-$((SLURM_HET_SIZE - 1))" "$@"; else launch "$@"; fi
}

on_one() { launch --nodes=1 --ntasks=1 --ntasks-per-node=1 "$@"; }

# Prints the number of tasks that on_all starts.
task_count() {
  if is_heterogeneous; then
    echo $((SLURM_NTASKS_HET_GROUP_0 + SLURM_NTASKS_HET_GROUP_1))
  else
    echo "${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * ${SLURM_NTASKS_PER_NODE:-1}))}"
  fi
}
