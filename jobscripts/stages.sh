# shellcheck shell=bash
# The whole job and its stages. Each returns its first failure's status, and repeats no work that is done. Sourced after
# common.sh.
: "${root:?}"
. "$root/jobscripts/packing.sh"
. "$root/jobscripts/planning.sh"
. "$root/jobscripts/requeue.sh"
. "$root/jobscripts/scoring.sh"

# A job script may change these before it calls whole_job.
default_deck=$root/inputs/webface42m.toml
pack_options=()
export_formats=(pt safetensors onnx)

# read_deck OVERRIDE...: sets `deck`, the arguments that plan and train share, and `train_options`.
read_deck() {
  local argument
  read_path DECK
  deck=("${DECK:-$default_deck}" "$(list_override data.train "${training_sets[@]}")" "$(path_override output "$OUTPUT")")
  train_options=()
  [[ ${HEAD_NODES:-0} =~ ^[0-9]+$ ]] || die "HEAD_NODES=$HEAD_NODES must be a number of nodes."
  if is_heterogeneous; then
    deck+=(layout.head_nodes=0 layout.head_ranks="$SLURM_NTASKS_HET_GROUP_1")
  elif [ -n "${HEAD_NODES:-}" ]; then
    [ "$HEAD_NODES" -lt "$SLURM_JOB_NUM_NODES" ] ||
      die "HEAD_NODES=$HEAD_NODES leaves none of the job's $SLURM_JOB_NUM_NODES nodes to the backbone. Ask sbatch for more."
    deck+=(layout.head_nodes="$HEAD_NODES")
  fi
  validate_on_pairs "$@"
  validate_on_captions
  for argument in "$@"; do
    case $argument in
      output=* | data.train=*) die "${argument%%=*}= would hide the run from this script. Set OUTPUT and DATA instead." ;;
      -*) train_options+=("$argument") ;;
      *) deck+=("$argument") ;;
    esac
  done
}

# validate_on_pairs OVERRIDE...: adds the pair sets to `deck`. An override beats PAIRS, which beats the deck's own sets,
# which beat those that were only found beside the data.
validate_on_pairs() {
  [[ ${#pair_sets[@]} != 0 && " $*" != *" validation.pairs="* ]] || return 0
  [ -n "${PAIRS:-}" ] || ! grep -qsE '^\s*(validation\.)?pairs\s*=' "${deck[0]}" || return 0
  say "Training validates on ${pair_sets[*]}, in place of any validation.pairs in the deck."
  deck+=("$(list_override validation.pairs "${pair_sets[@]}")" "$(list_override validation.images "${pair_images[@]}")")
}

# CAPTIONS beats the deck's own sets. An override comes later, and so beats both.
validate_on_captions() {
  local source sets=()
  for source in "${caption_sources[@]}"; do sets+=("$(packed_captions "$source")"); done
  [ ${#sets[@]} = 0 ] || deck+=("$(list_override validation.captions "${sets[@]}")")
}

checkpoint_name() { find -H "$OUTPUT" -maxdepth 1 -name 'checkpoint-*.h5' -printf '%f\n' | sort | tail -n 1; }

train() {
  say "Training in $OUTPUT"
  on_all throng train "${deck[@]}" "${train_options[@]}"
}

# Sets `checkpoint`, the name of the one to export, and says how it stands to the best.
choose_checkpoint() {
  local last best=''
  last=$(checkpoint_name)
  [ ! -e "$OUTPUT/best.h5" ] || best=$(basename -- "$(realpath -- "$OUTPUT/best.h5")")
  checkpoint=$last
  if [ -z "$best" ]; then
    [ "${EXPORT:-last}" = last ] || die "EXPORT=best, but $OUTPUT has no best.h5, since training was not validated. Unset EXPORT."
    say "Exporting $last, the last checkpoint. There is no best.h5 to compare it with: PAIRS or CAPTIONS would have given one."
  elif [ "$best" = "$last" ]; then
    say "Exporting $last, the last checkpoint and the best in validation."
  elif [ "${EXPORT:-last}" = best ]; then
    checkpoint=$best
    say "Exporting $best, the best in validation. The last checkpoint is $last."
  else
    say "Exporting $last, the last checkpoint. $best (best.h5) scored better in validation, or as well and earlier:" \
      "submit again with EXPORT=best for that one."
  fi
}

# export_model MODEL FOLDER
export_model() {
  local format
  for format in "${export_formats[@]}"; do
    [ -e "$2/model.$format" ] || on_one throng export --model "$1" --out "$2/model.$format" || return
  done
}

# Prints something else whenever the pack has saved more, a stage has ended or a newer checkpoint has appeared.
job_progress() {
  if is_packed; then echo packed; else pack_progress; fi
  find -H "$OUTPUT" -maxdepth 3 \( -name 'checkpoint-*.h5' -o -path '*/results/*.json' \) | sort
}

# whole_job OVERRIDE...
whole_job() {
  local checkpoint results
  require_variables DATA OUTPUT MACHINE
  [[ ${EXPORT:-last} =~ ^(last|best)$ ]] || die "EXPORT=$EXPORT must be last or best."
  prepare_output
  locate_data
  locate_test_sets "${sources[0]:-}"
  load_machine
  read_deck "$@"
  watch_time_limit job_progress
  say "Job $SLURM_JOB_ID, attempt $((${SLURM_RESTART_COUNT:-0} + 1)), on $(task_count) ranks"

  stage find_device
  stage pack_captions
  if ! is_packed; then
    stage plan_ahead
    resumable_stage pack_progress pack "${pack_options[@]}"
    describe_sources >"$PACKED.source"
  fi
  stage plan
  resumable_stage checkpoint_name train

  choose_checkpoint
  results=$OUTPUT/results/${checkpoint%.h5}
  stage export_model "$OUTPUT/$checkpoint" "$results"
  stage evaluate "$OUTPUT/$checkpoint" "$results"
  has_test_sets || say "No test set was named. To score the model, set PAIRS, IJB, RETRIEVAL, CAPTIONS or ZERO_SHOT and submit again."
  say "Done: $results"
}
