# shellcheck shell=bash
# shellcheck disable=SC2154 # split_paths and read_paths set the arrays
# The test sets of a model with two towers: CAPTIONS and ZERO_SHOT. Sourced by scoring.sh.

# Sets `caption_sources`, `zero_shot_sets` and `zero_shot_files`, the options that name the text files.
locate_text_sets() {
  local source
  split_paths CAPTIONS "${CAPTIONS:-}" caption_sources
  for source in "${caption_sources[@]}"; do
    [[ $source == *\{*\}* ]] || require_path CAPTIONS "$source"
  done
  read_paths ZERO_SHOT zero_shot_sets
  read_path TEMPLATES
  read_path CLASS_NAMES
  [ -z "${TEMPLATES:-}" ] || require_path TEMPLATES "$TEMPLATES"
  [ -z "${CLASS_NAMES:-}" ] || require_path CLASS_NAMES "$CLASS_NAMES"
  zero_shot_files=(${TEMPLATES:+--templates "$TEMPLATES"} ${CLASS_NAMES:+--class-names "$CLASS_NAMES"})
}

# packed_captions SOURCE: prints the packed set that SOURCE is, or is packed into. Its last part names the set's scores.
packed_captions() {
  local name=${1%/}
  if is_packed "$1"; then
    printf '%s\n' "$1"
  else
    name=${name##*/}
    name=${name%%[.\{]*}
    printf '%s/captions/%.6s/%s\n' "$OUTPUT" "$(realpath -m -- "$1" | sha256sum)" "${name:-captions}"
  fi
}

pack_captions() {
  local source packed
  for source in "${caption_sources[@]}"; do
    packed=$(packed_captions "$source")
    ! is_packed "$packed" || continue
    say "Packing $source into $packed"
    mkdir -p -- "$packed" && on_all throng pack "$source" --captions ${ON_BAD:+--on-bad "$ON_BAD"} --out "$packed" || return
  done
}

# evaluate_with_text FOLDER OPTION...: the options name the model.
evaluate_with_text() {
  local source set name side contents
  pack_captions || return
  for source in "${caption_sources[@]}"; do
    set=$(packed_captions "$source")
    name=$(result_name "$1" captions "$set")
    for side in image text; do
      [ -e "$name-$side.h5" ] || on_all throng embed "${@:2}" --data "$set" --side $side --out "$name-$side.h5" || return
    done
    record "$name.json" on_all throng retrieve --queries "$name-image.h5" --gallery "$name-text.h5" --paired || return
  done
  for set in "${zero_shot_sets[@]}"; do
    # Other templates or names give another result, also under the same file names.
    contents=$(cat -- "${TEMPLATES:-/dev/null}" "${CLASS_NAMES:-/dev/null}" | sha256sum)
    record "$(result_name "$1" classify "$set")-${contents:0:6}.json" \
      on_all throng classify "${@:2}" --data "$set" "${zero_shot_files[@]}" || return
  done
}
