# shellcheck shell=bash
# The points of scaling.sh: what each one runs, and whether it can. Sourced after common.sh, by a script that defines
# `ask_throng`, `ask_node` and `ranks_on_node`.

# deck_value SECTION KEY: from $resolved_deck, which has every key on a line of its own.
deck_value() { sed -n "/^\[$1\]/,/^\$/s/^$2 = //p" <<<"$resolved_deck"; }

# Generated images are square, so they get the area of data.size, which is a side or [height, width].
generated_side() { deck_value data size | tr -d '[],' | awk '{ print int(sqrt($1 * $NF) + 0.5) }'; }

# read_deck ARGUMENT...: sets `deck` and `train_options`, and the variables that default to the deck's values.
read_deck() {
  local argument
  deck=("${DECK:-$root/inputs/webface42m.toml}") train_options=()
  for argument in "$@"; do
    case $argument in
      -*) train_options+=("$argument") ;;
      *) deck+=("$argument") ;;
    esac
  done
  deck+=(data.train="${DATA:-generated}" 'data.weights=[]' layout.head_nodes=0 layout.head_ranks=0)
  deck+=('validation.pairs=[]' 'validation.images=[]' 'validation.retrieval=[]' 'validation.classification=[]')
  deck+=('validation.queries=[]' 'validation.gallery=[]' 'validation.cameras=[]')
  resolved_deck=$(ask_throng keys "${deck[@]}") || exit
  # The report costs a campaign only if the points ran this, the deck without the overrides, which may make a toy of it.
  source_deck=$(ask_throng keys "${deck[0]}" data.train="${DATA:-generated}" 'data.weights=[]' 2>/dev/null) || source_deck=$resolved_deck

  strong_batch=$(deck_value train batch)
  : "${MICRO_BATCH:=$(deck_value train micro_batch)}" "${SIZE:=$(generated_side)}"
  : "${CLASSES:=$(deck_value data classes)}"
  [ "$CLASSES" != 0 ] || CLASSES=2059906
  : "${CLASSES_PER_RANK:=$((CLASSES < 16 ? 2 : CLASSES / 8))}"
}

# The points of one OUTPUT are drawn as one series, so they must be of one job.
require_same_job() {
  local file=$OUTPUT/settings.txt settings changed
  settings=$(printf '%s\n' "$resolved_deck" "MICRO_BATCH=$MICRO_BATCH" "CLASSES=$CLASSES" \
    "CLASSES_PER_RANK=$CLASSES_PER_RANK" "SIZE=$SIZE" | grep -v '^output = ')
  if [ -e "$file" ]; then
    changed=$(grep -vxFf "$file" <<<"$settings" | paste -sd, -) || true
    [ -n "$changed" ] || return 0
    [ -z "$(find -H "$OUTPUT" -maxdepth 2 -name series)" ] ||
      die "$OUTPUT holds points that were measured without $changed. Choose another OUTPUT, or the settings in $file."
  fi
  printf '%s\n' "$settings" >"$file"
}

# points_on RANKS: their names, as SERIES-LAYOUT-RANKS.
points_on() {
  local series
  for series in strong weak classes; do
    echo "$series-shared-$1"
    [ "$1" = 1 ] || echo "$series-split-$1"
  done
}

is_measured() { [ -e "$OUTPUT/$1/series" ]; }
is_left_out() { [ -e "$OUTPUT/left-out/$1.txt" ]; }

# describe_point NAME: sets `point`, the arguments that plan and train share, and its `series`, `ranks`, `heads`,
# `batch`, `classes`, `images` and `data`. `classes` and `images` are those to generate, and 0 if DATA serves.
describe_point() {
  local layout
  IFS=- read -r series layout ranks <<<"$1"
  heads=0 batch=$strong_batch classes=0 images=0 data=${DATA:-}
  [ "$layout" = shared ] || heads=$((ranks < 4 ? 1 : ranks / 4))
  [ "$series" = strong ] || batch=$((2 * MICRO_BATCH * (ranks - heads)))
  if [ "$series" = classes ] || [ -z "$data" ]; then
    data=$OUTPUT/$1/generated images=$((batch * STEPS)) classes=$CLASSES
    [ "$series" != classes ] || classes=$((CLASSES_PER_RANK * ranks))
  fi
  point=("${deck[@]}" data.train="$data" data.classes="$classes" data.images="$images" output="$OUTPUT/$1"
    train.batch="$batch" train.micro_batch="$MICRO_BATCH" train.max_steps="$STEPS" layout.head_ranks="$heads")
}

# Sets `limits`, the options that tell `throng plan` of the machine, and `room`, the same in words.
read_limits() {
  local plan mib
  limits=()
  [ -z "${MEMORY:-}" ] || limits+=(--memory "$MEMORY")
  [ -z "${HOST_MEMORY:-}" ] || limits+=(--host-memory "$HOST_MEMORY")
  # A trial tells what this build computes on. It also ends the script on a wrong MEMORY, which is no fault of a point.
  plan=$(ask_throng plan "${deck[@]}" data.classes=2 --ranks 1 "${limits[@]}") || exit
  if [[ $plan != *" on GPUs."* ]]; then
    room="CPU ranks${MEMORY:+ of $MEMORY}"
    [ ${#limits[@]} != 0 ] || room+=" that share the memory of $(hostname), since HOST_MEMORY is not set"
  elif [ -n "${MEMORY:-}" ]; then
    room="GPUs of $MEMORY"
  elif mib=$(ask_node nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits 2>/dev/null | sort -n | sed 1q) &&
    [[ $mib =~ ^[0-9]+$ ]]; then
    limits+=(--memory "${mib}MiB") room="GPUs of ${mib}MiB, as nvidia-smi says"
  else
    limits+=(--memory 40GiB) room="GPUs of 40GiB, which is assumed since MEMORY is not set"
  fi
  room+=${HOST_MEMORY:+ in nodes of $HOST_MEMORY}
}

# why_left_out NAME: prints nothing if the point can run.
why_left_out() {
  local said status=0 advice='"advice":"(([^"\]|\\.)*)"'
  describe_point "$1"
  said=$(ask_throng plan "${point[@]}" --ranks "$ranks" --ranks-per-node "$(ranks_on_node "$ranks")" "${limits[@]}" \
    --json 2>&1) || status=$?
  if [ $status = 2 ] && [ $((batch / MICRO_BATCH)) -lt $((ranks - heads)) ]; then
    echo "The deck's batch of $batch is $((batch / MICRO_BATCH)) micro-batches of $MICRO_BATCH, and each backbone" \
      "rank needs one. Choose a DECK with a larger batch, or a smaller MICRO_BATCH."
  elif [ $status = 2 ]; then
    sed -n 's/^error: //p' <<<"$said" | grep . || echo "$said"
  elif [ $status != 0 ]; then
    printf '%s\n' "$said" >&2
    return $status
  elif [[ $said != *'"fits":true'* && " ${train_options[*]} " != *" --ignore-plan "* ]]; then
    [[ $said =~ $advice ]] || true
    echo "It does not fit on $room. ${BASH_REMATCH[1]:-}"
  fi
}

# plan_points RANKS...: each point that is not measured and cannot run gets its reason in OUTPUT/left-out/.
plan_points() {
  local count name reason
  read_limits
  say "Planning for $room, with up to $(ranks_on_node "${@: -1}") a node. The strong series has a batch of" \
    "$strong_batch, and all have micro-batches of $MICRO_BATCH."
  mkdir -p -- "$OUTPUT/left-out"
  for count in "$@"; do
    for name in $(points_on "$count"); do
      rm -f -- "$OUTPUT/left-out/$name.txt"
      ! is_measured "$name" || continue
      reason=$(why_left_out "$name") || exit
      [ -n "$reason" ] || continue
      say "Left out $name. $reason"
      printf '%s\n' "$reason" >"$OUTPUT/left-out/$name.txt"
    done
  done
}

# points_to_run RANKS
points_to_run() {
  local name
  for name in $(points_on "$1"); do is_measured "$name" || is_left_out "$name" || echo "$name"; done
}

# has_point RANKS: one that is measured, or will be.
has_point() {
  local name
  for name in $(points_on "$1"); do is_left_out "$name" || return 0; done
  return 1
}

# record_point NAME: marks a run as a finished point, for this script and for throng-report.
record_point() {
  printf '%s\n' "$source_deck" >"$OUTPUT/$1/source.toml" && echo "${1%%-*}" >"$OUTPUT/$1/series"
}
