# shellcheck shell=bash
# What every job script needs: its settings, the machine's file, and job steps. Sourced with $root set to the folder
# that holds jobscripts/.
set -euo pipefail
: "${root:?}"
. "$root/jobscripts/paths.sh"

say() { printf '%s %s\n' "$(date '+%F %T')" "$*" >&2; }
die() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

machines() { (cd "$root/modules" && printf '%s ' *.sh | sed 's/\.sh / /g; s/ $//'); }

meaning_of() {
  case $1 in
    DATA) echo "the images (a folder, tar or zip files, RecordIO, or pipe:COMMAND), or one or more packed data sets" ;;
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

# Sources the machine's file, which puts throng on PATH and may set THRONG_SRUN_OPTIONS and SBATCH_* defaults.
source_machine_file() {
  require_variables MACHINE
  local file=$root/modules/${MACHINE%.sh}.sh
  [ -f "$file" ] || file=$(expand_path "$MACHINE" MACHINE)
  [ -f "$file" ] || die "MACHINE=$MACHINE is not $(meaning_of MACHINE)."
  set +eu # module systems are not written for these
  # shellcheck disable=SC1090
  . "$file" || die "$file failed (see above)."
  set -eu
}

# Makes a job ready for `launch`.
load_machine() {
  [ -n "${SLURM_JOB_ID:-}" ] || die "this is a job script. Submit it with sbatch, or run it inside salloc."
  THRONG_JOB=1 source_machine_file
  [ ! -x "$root/../../bin/throng" ] || PATH=$root/../../bin:$PATH # an installed copy runs its own program
  command -v throng >/dev/null || die "MACHINE=$MACHINE did not put throng on PATH. Install it first: see docs/installing.md."
  read -ra srun_options <<<"--kill-on-bad-exit=1 ${THRONG_SRUN_OPTIONS:-}"
  # Without --cpus-per-task a task may be bound to one core, and some versions of srun do not inherit it from the job.
  second_component_options=("${srun_options[@]}")
  if [[ ! ${srun_options[*]} =~ \ (--cpus-per-task|-c) ]]; then
    srun_options+=(--cpus-per-task="$(cpus_per_task)")
    second_component_options+=(--cpus-per-task="$(cpus_per_task _HET_GROUP_1)")
  fi
  warn_of_unclaimed_memory
}

# Prints the counts in a list of Slurm's such as "72(x2),36", from the least up.
counts_in() { tr , '\n' <<<"$1" | cut -d'(' -f1 | sort -n; }

# cpus_per_task [SUFFIX]: prints what sbatch was asked for, or else an even share of a node's allocated CPUs. SUFFIX ends
# the names of the variables of a heterogeneous job's component.
cpus_per_task() {
  local asked=SLURM_CPUS_PER_TASK${1:-} cpus=SLURM_JOB_CPUS_PER_NODE${1:-} tasks=SLURM_TASKS_PER_NODE${1:-} share
  share=$(($(counts_in "${!cpus:-1}" | sed -n 1p) / $(counts_in "${!tasks:-1}" | tail -n 1)))
  echo "${!asked:-$((share > 0 ? share : 1))}"
}

# Prints the MiB that the job has on this node, or 0 where Slurm sets no limit.
job_memory_mib() { echo "${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * ${SLURM_CPUS_ON_NODE:-0}))}"; }

# --exclusive gives a job all of a node's CPUs and GPUs, but only the site's default memory. The scripts cannot ask for
# the rest with --mem=0, which some sites refuse.
warn_of_unclaimed_memory() {
  local granted cpus installed
  granted=$(job_memory_mib)
  [ "$granted" -gt 0 ] && [ -n "${SLURMD_NODENAME:-}" ] || return 0
  read -r cpus installed < <(sinfo --noheader --Node --nodes="$SLURMD_NODENAME" --format='%c %m') || return 0
  if [ "${SLURM_CPUS_ON_NODE:-}" = "$cpus" ] && [ $((2 * granted)) -lt "$installed" ]; then
    say "warning: the job has all CPUs of $SLURMD_NODENAME, but only $granted of its $installed MiB. For more, give" \
      "sbatch --mem=$((installed * 9 / 10))M, or export SBATCH_MEM_PER_NODE in the machine's file."
  fi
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
  if is_heterogeneous; then
    launch --het-group=0 "$@" : --het-group=1 "${second_component_options[@]}" "$@"
  else
    launch "$@"
  fi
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
