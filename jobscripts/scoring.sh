# shellcheck shell=bash
# The test sets in PAIRS, IJB and RETRIEVAL, and a model's scores on them in EVAL_PRECISION. Sourced after common.sh.
: "${root:?}"
. "$root/jobscripts/text_scoring.sh"

# locate_test_sets [FOLDER]: sets `pair_sets`, `pair_images`, `ijb_roots` and `retrieval_sets`. FOLDER stands in for an
# unset PAIRS if it holds a train.rec, since insightface ships its .bin sets beside the training data.
locate_test_sets() {
  local path listed
  [[ ${EVAL_PRECISION:-auto} =~ ^(auto|fp32|tf32|bf16|fp16)$ ]] ||
    die "EVAL_PRECISION=$EVAL_PRECISION must be auto, fp32, tf32, bf16 or fp16."
  ijb_roots=() retrieval_sets=()
  read_paths PAIRS listed
  read_paths IJB ijb_roots
  read_paths RETRIEVAL retrieval_sets
  [ -n "${PAIRS+set}" ] || [ ! -f "${1:-}/train.rec" ] || listed=("$1")
  pair_sets=()
  for path in "${listed[@]}"; do
    local known=${#pair_sets[@]}
    mapfile -t -d '' -O "$known" pair_sets < <(find -L "$path" -maxdepth 1 -type f \( -name '*.bin' -o -samefile "$path" \) -print0 | sort -z)
    [ -z "${PAIRS:-}" ] || [ ${#pair_sets[@]} -gt "$known" ] ||
      die "$path in PAIRS holds no .bin file. Name lfw.bin, its folder, or a pair list."
  done
  match_pair_images
  locate_text_sets
}

# Sets `pair_images`, which has an entry for each of `pair_sets`. That of a .bin set is empty: it holds its images.
match_pair_images() {
  local set given lists=0
  read_paths PAIR_IMAGES given
  pair_images=()
  for set in "${pair_sets[@]}"; do
    if [ ${#given[@]} = 0 ] && [[ ${set,,} =~ \.(txt|csv|tsv)$ ]]; then
      die "the pair list $set only names its images. Set PAIR_IMAGES to their folder, tar or zip."
    elif [[ $set == *.bin ]]; then
      pair_images+=('')
    else
      pair_images+=("${given[lists]:-${given[0]:-}}")
      lists=$((lists + 1))
    fi
  done
  [ ${#given[@]} = 0 ] || [ ${#given[@]} = $lists ] || [[ ${#given[@]} = 1 && $lists != 0 ]] ||
    die "PAIR_IMAGES has ${#given[@]} paths for the $lists pair lists in PAIRS. Give one for all lists or one for each, and none for a .bin."
}

has_test_sets() { [ -n "${pair_sets[*]}${ijb_roots[*]}${retrieval_sets[*]}${caption_sources[*]}${zero_shot_sets[*]}" ]; }

# record FILE COMMAND...: keeps what COMMAND prints as FILE, which appears only once it is whole.
record() {
  local file=$1
  shift
  [ ! -e "$file" ] || return 0
  "$@" --json >"$file.partial" || return
  mv -- "$file.partial" "$file" && say "$file: $(cat "$file")"
}

# result_name FOLDER KIND SET [IMAGES]: two sets of one name, one list with other images, or one set in another precision
# must not share a result.
result_name() {
  local precision=-${EVAL_PRECISION:-auto}
  printf '%s/%s-%s-%.6s%s' "$1" "$2" "$(basename -- "${3%.bin}")" "$(realpath -- "${@:3}" | sha256sum)" "${precision%-auto}"
}

# evaluate MODEL FOLDER. Under `auto` each command scores a sample of its own set in fp32 and in tf32, logs both, and takes
# tf32 only if they agree.
evaluate() {
  local set name index images with_model=(--model "$1" --precision "${EVAL_PRECISION:-auto}")
  mkdir -p -- "$2" || return
  if has_test_sets; then say "Scoring with --precision ${EVAL_PRECISION:-auto}. EVAL_PRECISION chooses auto, fp32, tf32, bf16 or fp16."; fi
  for index in "${!pair_sets[@]}"; do
    set=${pair_sets[index]} images=${pair_images[index]}
    name=$(result_name "$2" verify "$set" ${images:+"$images"})
    record "$name.json" on_all throng verify "${with_model[@]}" --pairs "$set" ${images:+--images "$images"} || return
  done
  for set in "${ijb_roots[@]}"; do
    record "$(result_name "$2" ijb "$set").json" on_all throng ijb "${with_model[@]}" --root "$set" || return
  done
  for set in "${retrieval_sets[@]}"; do
    name=$(result_name "$2" retrieve "$set")
    [ -e "$name.h5" ] || on_all throng embed "${with_model[@]}" --data "$set" --out "$name.h5" || return
    record "$name.json" on_all throng retrieve --queries "$name.h5" || return
  done
  evaluate_with_text "$2" "${with_model[@]}"
}
