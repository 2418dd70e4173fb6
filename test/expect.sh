# Checks for the tests of commands. Sourced, not run.
# shellcheck shell=bash

# expect STATUS PATTERN COMMAND...
expect() {
  local want=$1 pattern=$2 status=0 output
  shift 2
  output=$(timeout -k 5 120 "$@" 2>&1) || status=$?
  if [[ $status != "$want" ]] || ! grep -qE -- "$pattern" <<<"$output"; then
    printf 'FAILED: %s\nwanted status %s and /%s/, got %s and:\n%s\n' "$*" "$want" "$pattern" "$status" "$output"
    exit 1
  fi
}

# expect_json FILTER COMMAND...
expect_json() {
  local filter=$1
  shift
  expect 0 '^true$' jq "$filter" <(timeout -k 5 120 "$@" --json)
}
