#!/usr/bin/env bash
# Runs conformance programs with all their ranks on this host.
set -euo pipefail

usage() {
  cat <<'END'
Usage: runfabtests.sh [-n RANKS] [-k PATTERN] [-t SECONDS] PROGRAM... [-- OPTIONS]

  -n RANKS    copies of each program to start (default: 3)
  -k PATTERN  the cases that may be skipped; any other that is counts as failed
  -t SECONDS  time allowed for each program (default: 300)

OPTIONS go to the programs, as in `-- -p sharp -I 10`.
END
}

ranks=3 skippable='^$' seconds=300
while getopts n:k:t:h option; do
  case $option in
  n) ranks=$OPTARG ;;
  k) skippable=$OPTARG ;;
  t) seconds=$OPTARG ;;
  h) usage && exit 0 ;;
  *) usage >&2 && exit 2 ;;
  esac
done
shift $((OPTIND - 1))
programs=()
while (($# > 0)) && [[ $1 != -- ]]; do
  programs+=("$1")
  shift
done
shift || true
((${#programs[@]} > 0)) || { usage >&2 && exit 2; }

log=$(mktemp)
trap 'rm -f "$log"' EXIT
status=0
for program in "${programs[@]}"; do
  echo "== $(basename "$program") on $ranks ranks"
  : >"$log"
  copies=()
  for ((rank = 0; rank < ranks; ++rank)); do
    # Below the ports that the kernel hands out, and apart from those of other runs.
    timeout -k 5 "$seconds" "$program" -s 127.0.0.1 -B $((10000 + $$ % 20000)) -n "$ranks" "$@" >>"$log" &
    copies+=($!)
  done
  for copy in "${copies[@]}"; do wait "$copy" || status=1; done
  cat "$log"
  if sed -n 's/: skipped.*//p' "$log" | grep -vE -- "$skippable" | sed 's/$/: FAILED: it may not be skipped/' | grep .; then
    status=1
  fi
done
exit $status
