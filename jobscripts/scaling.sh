#!/usr/bin/env bash
# Measures a strong series, a weak series and one whose classes grow with the ranks, in both layouts, and draws them.
#
#   OUTPUT=/scratch/scaling MACHINE=delta RANKS="4 8 16 32" jobscripts/scaling.sh [key=value...]
#
# From a login node it submits a job for each rank count, and one for the report. Under sbatch it runs them all in that
# allocation. docs/scaling.md lists the other variables.
#SBATCH --job-name=scaling
#SBATCH --ntasks-per-node=4
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=02:00:00
root=$(if [ -e jobscripts/common.sh ]; then pwd; else throng home; fi) ||
  { echo "error: submit from the root of Throng, or with an installed throng on PATH." >&2 && exit 2; }
. "$root/jobscripts/common.sh"

read_settings() {
  local name ranks=1
  : "${TASKS_PER_NODE:=${SLURM_NTASKS_PER_NODE:-4}}" "${STEPS:=23}" "${MICRO_BATCH:=128}" "${SIZE:=112}"
  : "${CLASSES:=2059906}" "${CLASSES_PER_RANK:=257488}"
  if [ -z "${RANKS:-}" ] && [ -n "${SLURM_JOB_ID:-}" ]; then
    for ((; ranks <= $(task_count); ranks *= 2)); do RANKS+="$ranks "; done
  fi
  [ -n "${RANKS:-}" ] || die "RANKS is not set. Export the rank counts to measure, as in RANKS=\"4 8 16\"."
  for name in TASKS_PER_NODE STEPS MICRO_BATCH SIZE CLASSES CLASSES_PER_RANK; do
    [[ ${!name} =~ ^[1-9][0-9]*$ ]] || die "$name=${!name} must be a whole number above 0."
  done
  [[ $RANKS =~ ^\ *([1-9][0-9]*([ ,]+|$))+$ ]] || die "RANKS=$RANKS must list rank counts, as in \"4 8 16\"."
  mapfile -t rank_counts < <(tr -s ' ,' '\n' <<<"$RANKS" | grep . | sort -nu)
  [ -z "${DATA:-}" ] || [ -e "$DATA/dataset.h5" ] || die "DATA=$DATA is not a packed data set. Pack it with jobscripts/pack.sh."
  # Three micro-batches for each rank of the largest point deal evenly in both layouts.
  strong_batch=$((3 * MICRO_BATCH * rank_counts[-1]))
}

nodes_for() { echo $((($1 + TASKS_PER_NODE - 1) / TASKS_PER_NODE)); }

on_ranks() { launch --nodes="$(nodes_for "$1")" --ntasks="$1" --ntasks-per-node="$(($1 < TASKS_PER_NODE ? $1 : TASKS_PER_NODE))" "${@:2}"; }

# evict RANKS DATA: drops the shards from the nodes' page caches, where synth or an earlier point left them.
evict() {
  launch --nodes="$(nodes_for "$1")" --ntasks="$(nodes_for "$1")" --ntasks-per-node=1 \
    find "$(realpath -- "$2")" -maxdepth 1 -name 'shard-*.h5' -exec dd if={} iflag=nocache count=0 status=none ';'
}

# measure_point SERIES LAYOUT RANKS OVERRIDE...
measure_point() {
  local series=$1 layout=$2 ranks=$3 run=$OUTPUT/$1-$2-$3 heads=0 data=${DATA:-} classes=$CLASSES batch status=0
  shift 3
  [ ! -e "$run/series" ] || return 0
  [ "$layout" = shared ] || heads=$((ranks < 4 ? 1 : ranks / 4))
  [ "$heads" -lt "$ranks" ] || return 0
  if [ "$series" = strong ]; then batch=$strong_batch; else batch=$((2 * MICRO_BATCH * (ranks - heads))); fi
  [ "$series" != classes ] || data='' classes=$((CLASSES_PER_RANK * ranks))
  say "Measuring $run"
  rm -f -- "$run"/checkpoint-*.h5 # of an attempt that was cut short
  if [ -z "$data" ]; then
    data=$run/generated
    on_ranks "$ranks" throng synth --classes "$classes" --images $((batch * STEPS)) --size "$SIZE" --out "$data" --force || return
  fi
  evict "$ranks" "$data" || return
  on_ranks "$ranks" throng train "${DECK:-$root/inputs/webface42m.toml}" "$@" data.train="$data" output="$run" \
    train.batch="$batch" train.micro_batch="$MICRO_BATCH" train.max_steps="$STEPS" layout.head_nodes=0 \
    layout.head_ranks="$heads" 'validation.pairs=[]' 'validation.retrieval=[]' 'validation.classification=[]' || status=$?
  rm -rf -- "$run/generated" "$run"/checkpoint-*.h5
  [ $status = 0 ] || return $status
  echo "$series" >"$run/series"
}

# measure RANKS OVERRIDE...: a point that fails, as one that does not fit will, leaves the others to run.
measure() {
  local series layout comm=$OUTPUT/comm-$1.json
  [ "$1" -le "$(task_count)" ] || die "RANKS has $1, and this job has $(task_count) tasks. Ask sbatch for more nodes."
  for series in strong weak classes; do
    for layout in shared split; do measure_point "$series" "$layout" "$@" || failed+=("$series-$layout-$1"); done
  done
  if [ "$1" -gt 1 ] && [ ! -e "$comm" ]; then
    on_ranks "$1" throng bench comm --json >"$comm.partial" && mv -- "$comm.partial" "$comm" || failed+=("comm-$1")
  fi
}

submit() {
  local ranks jobs='' script=$root/jobscripts/scaling.sh
  export TASKS_PER_NODE
  for ranks in "${rank_counts[@]}"; do
    jobs+=:$(SCALING_PART=$ranks sbatch --parsable --output="$OUTPUT/ranks-$ranks.log" --nodes="$(nodes_for "$ranks")" \
      --ntasks-per-node="$TASKS_PER_NODE" "$script" "$@" | cut -d';' -f1)
  done
  SCALING_PART=report sbatch --parsable --output="$OUTPUT/report.log" --nodes=1 --ntasks-per-node=1 --time=00:10:00 \
    --dependency="afterany$jobs" "$script"
  say "Submitted. The report will be $OUTPUT/report/index.html"
}

require_variables OUTPUT MACHINE
read_settings
prepare_output
if [ -z "${SLURM_JOB_ID:-}" ]; then
  submit "$@"
  exit
fi
load_machine
failed=()
for count in "${rank_counts[@]}"; do
  [ "${SCALING_PART:-$count}" != "$count" ] || measure "$count" "$@"
done
[ "${SCALING_PART:-report}" != report ] || throng-report "$OUTPUT" --out "$OUTPUT/report" --force
[ ${#failed[@]} = 0 ] || { say "error: these failed (see above): ${failed[*]}. The same command tries them again." && exit 1; }
