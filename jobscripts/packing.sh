# shellcheck shell=bash
# From DATA to the packed data set in $PACKED. A pipe: command may hold a password, so nothing here prints or stores one.
# Sourced after common.sh.

# Sets `sources`, the paths in DATA, and `pipe_source`. A command may hold colons, so it takes the rest of DATA.
read_sources() {
  local before=$DATA source
  pipe_source=''
  if [ ! -e "$DATA" ] && [[ :$DATA == *:pipe:* ]]; then
    before=:$DATA
    pipe_source=pipe:${before#*:pipe:}
    before=${before%%:pipe:*}
    before=${before#:}
  fi
  split_paths DATA "$before" sources
  for source in "${sources[@]}"; do
    [[ $source == *\{*\}* ]] || require_path DATA "$source" # throng expands braces, and checks what they stand for
  done
  [ -n "${sources[*]}$pipe_source" ] || die "DATA=$DATA names nothing. Set it to $(meaning_of DATA)."
}

# The value is not shown, in case it is the password and not its file.
read_password_file() {
  [ -n "${PASSWORD_FILE:-}" ] || return 0
  PASSWORD_FILE=$(expand_path "$PASSWORD_FILE" PASSWORD_FILE 2>/dev/null) && [ -f "$PASSWORD_FILE" ] && [ -r "$PASSWORD_FILE" ] ||
    die "PASSWORD_FILE names no file that $(hostname) can read. Set it to the path of a file that holds the password."
}

# Prints a line for each source. A command's checksum has 12 bits: enough to tell it from another, and too few to confirm
# a guess at a password in it.
describe_sources() {
  [ ${#sources[@]} = 0 ] || realpath -m -- "${sources[@]}"
  [ -z "$pipe_source" ] || printf 'a pipe: command (checksum %.3s)\n' "$(printf %s "$pipe_source" | sha256sum)"
}

# Sets `training_sets`, the packed data sets that are or will be, and PACKED, the first of them.
locate_data() {
  local source
  read_sources
  training_sets=()
  for source in "${sources[@]}"; do
    if is_packed "$source"; then training_sets+=("$source"); fi
  done
  if [ ${#training_sets[@]} != 0 ]; then
    [[ ${#training_sets[@]} = "${#sources[@]}" && -z $pipe_source ]] ||
      die "DATA has the packed data set ${training_sets[0]} beside images that are not packed. Pack those with jobscripts/pack.sh, and list the packed sets."
    PACKED=${training_sets[0]}
    return
  fi
  read_path PACKED
  PACKED=${PACKED:-$OUTPUT/packed}
  PACKED=${PACKED%/}
  training_sets=("$PACKED")
  if ! is_packed; then
    read_password_file
  elif [ -e "$PACKED.source" ] && [ "$(cat "$PACKED.source")" != "$(describe_sources)" ]; then
    die "$PACKED was packed from $(cat "$PACKED.source"), not from $(describe_sources). Set DATA to $PACKED to use it, or choose another OUTPUT."
  fi
}

# pack [OPTION...]: goes on from where an earlier attempt stopped.
pack() {
  local command=(throng pack "${sources[@]}" "$@" --out "$PACKED")
  command+=(${ON_BAD:+--on-bad "$ON_BAD"} ${PASSWORD_FILE:+--password-file "$PASSWORD_FILE"})
  # Slurm's accounting keeps srun's arguments, so a pipe: command travels in the environment, and each task appends it.
  # shellcheck disable=SC2016
  [ -z "$pipe_source" ] || command=(sh -c 'exec "$@" "$THRONG_PIPE_SOURCE"' sh "${command[@]}")
  say "Packing $(describe_sources | paste -sd' ') into $PACKED"
  mkdir -p -- "$PACKED" || return # so that the unfinished work lies inside it, where pack_progress looks
  THRONG_PIPE_SOURCE=$pipe_source on_all "${command[@]}"
}

# Prints something else whenever a pack has saved more of its work.
pack_progress() {
  [ ! -d "$PACKED" ] || find -H "$PACKED" -maxdepth 3 -name .pack-progress -exec cat {} + | cksum
}
