# Starts real aggregators on loopback. Sourced, not run.
# shellcheck shell=bash

aggregators=() # Their process IDs, which the caller must end.

# start_aggregators SHARP_AGGREGATOR COUNT FOLDER: exports the settings that a job needs to use them.
start_aggregators() {
  local index
  export FI_SHARP_SECRET_FILE=$3/secret
  (umask 077 && head -c 32 /dev/urandom | base64 >"$FI_SHARP_SECRET_FILE")
  : >"$3/aggregators"
  for ((index = 0; index < $2; ++index)); do
    "$1" --listen 127.0.0.1:0 --list "$3/aggregators" --threads 2 --transport tcp >"$3/aggregator-$index.log" 2>&1 &
    aggregators+=($!)
    disown # Or the shell would report its death.
  done
  until (($(wc -l <"$3/aggregators") == $2)); do
    for index in "${!aggregators[@]}"; do
      kill -0 "${aggregators[index]}" || { cat "$3/aggregator-$index.log" && exit 1; }
    done
    sleep 0.02
  done
  export FI_SHARP_AGGREGATORS=$3/aggregators
}

# await_diagnosis SHARP_TRACE FOLDER PATTERN: for a job that is still running. It needs expect.sh.
await_diagnosis() {
  local deadline=$((SECONDS + 60))
  while ((SECONDS < deadline)); do
    if grep -qE "$3" <("$1" diagnose "$2" 2>/dev/null); then return; fi
    sleep 0.05
  done
  expect 0 "$3" "$1" diagnose "$2"
}
