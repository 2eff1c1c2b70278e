# shellcheck shell=bash
# Paths, from a job's variables to throng's command line. common.sh sources this.

# expand_path TEXT WHAT: prints TEXT with a leading ~ and each ${VARIABLE} replaced, as throng itself reads a path.
expand_path() {
  local rest=$1 path='' value
  [[ $rest != \~ && $rest != \~/* ]] || rest=\$\{HOME\}${rest#\~}
  while [[ $rest =~ ^(.*)\$\{([^}]*)\}(.*)$ ]]; do
    rest=${BASH_REMATCH[1]} path=${BASH_REMATCH[3]}$path
    value=$(printenv -- "${BASH_REMATCH[2]}") || true
    [ -n "$value" ] || die "$2 uses \${${BASH_REMATCH[2]}}, which is not set. Export it, or write the path out."
    path=$value$path
  done
  path=$rest$path
  [[ $path != *\$\{* ]] || die "$2 stands for $path, where throng would take \"\${\" for a variable. Choose another name."
  [[ $path != -* ]] || path=./$path # or commands would take it for an option
  printf '%s\n' "$path"
}

# read_path NAME: expands the path in variable NAME, if that is set.
read_path() {
  local -n variable=$1
  [ -z "${variable:-}" ] || variable=$(expand_path "$variable" "$1")
}

# require_path NAME PATH
require_path() { [ -e "$2" ] || die "$1 names $2, which does not exist on $(hostname). Check the path."; }

# split_paths NAME TEXT ARRAY: the expanded paths in TEXT, which colons separate as in PATH.
split_paths() {
  local -n found=$3
  local part parts
  found=()
  part=$(expand_path "$2" "$1")
  if [ -e "$part" ]; then parts=("$2"); else IFS=: read -ra parts <<<"$2"; fi
  for part in "${parts[@]}"; do
    [ -z "$part" ] || found+=("$(expand_path "$part" "$1")")
  done
}

# read_paths NAME ARRAY: the paths in variable NAME. Each must exist.
read_paths() {
  local -n paths=$2
  local path
  split_paths "$1" "${!1:-}" "$2"
  for path in "${paths[@]}"; do require_path "$1" "$path"; done
}

# is_packed [FOLDER]
is_packed() { [ -e "${1:-$PACKED}/dataset.h5" ]; }

# toml_string TEXT
toml_string() {
  local text=${1//\\/\\\\}
  text=${text//\"/\\\"}
  printf '"%s"' "${text//$'\n'/\\n}"
}

# path_override KEY PATH: prints the deck override. throng takes it literally, but for quotes or spaces at its ends.
path_override() {
  if [[ $2 =~ ^[[:space:]\"\']|[[:space:]]$ ]]; then echo "$1=$(toml_string "$2")"; else echo "$1=$2"; fi
}

# list_override KEY PATH...
list_override() {
  local path items=''
  for path in "${@:2}"; do items+=${items:+, }$(toml_string "$path"); done
  echo "$1=[$items]"
}

# Makes $OUTPUT, and proves that it can be written.
prepare_output() {
  read_path OUTPUT
  { mkdir -p -- "$OUTPUT" && rm "$(mktemp -p "$OUTPUT")"; } ||
    die "OUTPUT=$OUTPUT cannot be written. Choose another folder, or mend its permissions."
}
