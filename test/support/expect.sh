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

# expect_json FILTER COMMAND...: it succeeds with --json, and prints one document that passes.
expect_json() {
  local filter=$1 status=0 output
  shift
  output=$(timeout -k 5 120 "$@" --json) || status=$?
  if [[ $status != 0 ]]; then
    printf 'FAILED: %s\nit has status %s, and printed:\n%s\n' "$*" "$status" "$output"
    exit 1
  fi
  expect 0 '^true$' jq --slurp "if length == 1 then .[0] | $filter else . end" <(printf %s "$output")
}
