# shellcheck shell=bash
# The parts of a job. Each returns its first failure's status, and repeats no work that is done. Sourced after common.sh.

# Sets PACKED, the packed data set that is or will be, and `sources`, which is empty if DATA is packed itself.
locate_data() {
  read_paths DATA sources
  if [ ${#sources[@]} = 1 ] && is_packed "${sources[0]}"; then
    PACKED=${sources[0]} sources=()
    return
  fi
  PACKED=${PACKED:-$OUTPUT/packed}
  PACKED=${PACKED%/}
  if is_packed && [ -e "$PACKED.source" ] && [ "$(cat "$PACKED.source")" != "$(realpath -- "${sources[@]}")" ]; then
    die "$PACKED was packed from $(cat "$PACKED.source"), not from DATA=$DATA. Set DATA to $PACKED to use it, or choose another OUTPUT."
  fi
}

# is_packed [FOLDER]
is_packed() { [ -e "${1:-$PACKED}/dataset.h5" ]; }

pack() {
  ! is_packed || return 0
  say "Packing $DATA into $PACKED"
  on_all throng pack "${sources[@]}" --out "$PACKED" --on-bad "${ON_BAD:-fail}" || return
  realpath -- "${sources[@]}" >"$PACKED.source"
}

# read_deck OVERRIDE...: sets `deck`, the arguments that plan and train share, and `train_options`.
read_deck() {
  local argument
  deck=("${DECK:-$root/inputs/webface42m.toml}" data.train="$PACKED" output="$OUTPUT")
  train_options=()
  [[ ${HEAD_NODES:-0} =~ ^[0-9]+$ ]] || die "HEAD_NODES=$HEAD_NODES must be a number of nodes."
  if is_heterogeneous; then
    deck+=(layout.head_nodes=0 layout.head_ranks="$SLURM_NTASKS_HET_GROUP_1")
  elif [ -n "${HEAD_NODES:-}" ]; then
    [ "$HEAD_NODES" -lt "$SLURM_JOB_NUM_NODES" ] ||
      die "HEAD_NODES=$HEAD_NODES leaves none of the job's $SLURM_JOB_NUM_NODES nodes to the backbone. Ask sbatch for more."
    deck+=(layout.head_nodes="$HEAD_NODES")
  fi
  for argument in "$@"; do
    case $argument in
      output=* | data.train=*) die "$argument would hide the run from this script. Set OUTPUT and DATA instead." ;;
      -*) train_options+=("$argument") ;;
      *) deck+=("$argument") ;;
    esac
  done
}

plan() {
  local ranks options=()
  ranks=$(task_count)
  is_heterogeneous || options+=(--ranks-per-node $(((ranks + SLURM_JOB_NUM_NODES - 1) / SLURM_JOB_NUM_NODES)))
  [ -z "${MEMORY:-}" ] || options+=(--memory "$MEMORY")
  on_one throng plan "${deck[@]}" --ranks "$ranks" "${options[@]}"
}

# A wrong deck must not wait for the packing. A right one can be planned only if it says how many classes will come.
plan_ahead() {
  local said status=0
  said=$(plan 2>&1) || status=$?
  [[ $status = 0 || $said != *"plan ahead with data.classes"* ]] || return 0
  printf '%s\n' "$said"
  return $status
}

checkpoint_name() { find -H "$OUTPUT" -maxdepth 1 -name 'checkpoint-*.h5' -printf '%f\n' | sort | tail -n 1; }

train() {
  # shellcheck disable=SC2034 # stage reads it
  resumed_checkpoint=$(checkpoint_name)
  say "Training in $OUTPUT"
  on_all throng train "${deck[@]}" "${train_options[@]}"
}

# Sets `pair_sets`, `ijb_roots` and `retrieval_sets`. insightface ships its .bin sets beside the training data.
locate_test_sets() {
  local path listed
  ijb_roots=() retrieval_sets=()
  read_paths PAIRS listed
  read_paths IJB ijb_roots
  read_paths RETRIEVAL retrieval_sets
  [ -n "${PAIRS+set}" ] || [ ! -f "${DATA:-}/train.rec" ] || listed=("$DATA")
  pair_sets=()
  for path in "${listed[@]}"; do
    mapfile -t -d '' -O ${#pair_sets[@]} pair_sets < <(find -L "$path" -maxdepth 1 -type f \( -name '*.bin' -o -samefile "$path" \) -print0 | sort -z)
  done
  [ -z "${PAIRS:-}" ] || [ ${#pair_sets[@]} -gt 0 ] || die "PAIRS=$PAIRS holds no .bin file. Name lfw.bin or its folder."
}

# record FILE COMMAND...: keeps what COMMAND prints as FILE, which appears only once it is whole.
record() {
  local file=$1
  shift
  [ ! -e "$file" ] || return 0
  "$@" --json >"$file.partial" || return
  mv -- "$file.partial" "$file" && say "$file: $(cat "$file")"
}

# result_name FOLDER KIND PATH: two sets of one name in different folders must not share a result.
result_name() { printf '%s/%s-%s-%.6s' "$1" "$2" "$(basename -- "${3%.bin}")" "$(realpath -- "$3" | sha256sum)"; }

# evaluate MODEL FOLDER
evaluate() {
  local set name
  mkdir -p -- "$2" || return
  for set in "${pair_sets[@]}"; do
    record "$(result_name "$2" verify "$set").json" on_all throng verify --model "$1" --pairs "$set" || return
  done
  for set in "${ijb_roots[@]}"; do
    record "$(result_name "$2" ijb "$set").json" on_all throng ijb --model "$1" --root "$set" || return
  done
  for set in "${retrieval_sets[@]}"; do
    name=$(result_name "$2" retrieve "$set")
    [ -e "$name.h5" ] || on_all throng embed --model "$1" --data "$set" --out "$name.h5" || return
    record "$name.json" on_all throng retrieve --queries "$name.h5" || return
  done
}

has_test_sets() { [ $((${#pair_sets[@]} + ${#ijb_roots[@]} + ${#retrieval_sets[@]})) -gt 0 ]; }

# export_model MODEL FOLDER
export_model() {
  local format
  for format in pt safetensors onnx; do
    [ -e "$2/model.$format" ] || on_one throng export --model "$1" --out "$2/model.$format" || return
  done
}

# whole_job OVERRIDE...: needs requeue.sh too.
whole_job() {
  require_variables DATA OUTPUT MACHINE
  prepare_output
  locate_data
  locate_test_sets
  load_machine
  read_deck "$@"
  watch_time_limit
  say "Job $SLURM_JOB_ID, attempt $((${SLURM_RESTART_COUNT:-0} + 1)), on $(task_count) ranks"

  if ! is_packed; then
    stage plan_ahead
    stage pack
  fi
  stage plan
  stage train

  local checkpoint results
  checkpoint=$(checkpoint_name)
  results=$OUTPUT/results/${checkpoint%.h5}
  stage export_model "$OUTPUT/$checkpoint" "$results"
  stage evaluate "$OUTPUT/$checkpoint" "$results"
  has_test_sets || say "No test set was named. To score the model, set PAIRS, IJB or RETRIEVAL and submit again."
  say "Done: $results"
}
