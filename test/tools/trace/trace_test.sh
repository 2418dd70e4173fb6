#!/usr/bin/env bash
# Traces a job and reads it, as users do. Usage: trace_test.sh SHARP_TRACE SHARP_BENCH EXAMPLE
set -euo pipefail
# shellcheck source=test/support/expect.sh
source "$(dirname "$0")/../../support/expect.sh"
trace=$1
bench=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
folder=$work/traces

export ASAN_OPTIONS=detect_leaks=0 # The jobs run on 1.17's net, which leaks.
expect 0 'collective of 32 bytes by .*: UCS_OK' "$3"

expect 1 'No such file' "$trace" summary "$folder"
FI_SHARP_TRACE=$folder expect 0 shm "$bench" allreduce -n 3 -s 1k -i 8 --batches 1
expect_json '.collectives.allreduce == (.collectives.allreduce + {calls: 30, bytes: 30720}) and .lanes.shm.bytes > 0 and
  .point_to_point.transfers == 0 and .dropped == 0' "$trace" summary "$folder"
expect 0 '^ +allreduce +1 KiB +30 ' "$trace" summary "$folder"
expect 0 'Nothing is stuck' "$trace" diagnose "$folder"
expect_json '.findings == []' "$trace" diagnose "$folder"
"$trace" export "$folder" >"$work/all.json"
expect 0 '^MXfs$' jq -r '[.traceEvents[].ph] | unique | add' "$work/all.json"
expect 0 '^transfer,2,.*,UCS_OK,0,receive,shm,' "$trace" export "$folder" --format csv
"$trace" export "$folder" -o "$work/all.csv"
expect 0 '^type,rank,' cat "$work/all.csv"
"$trace" report "$folder" -o "$work/report.html"
expect 0 'Traffic matrix' cat "$work/report.html"

# Only the contender that is given the setting is traced. That makes a second run.
expect_json '.results[0].against.correct' "$bench" allreduce -n 2 -s 8 -i 8 --batches 1 \
  --against sharp --against-set "FI_SHARP_TRACE=$folder"
expect 0 'holds 2 runs' "$trace" summary "$folder"
expect_json '.collectives.allreduce.calls == 20' "$trace" summary "$folder" --run 2
expect_json '.collectives.allreduce.calls == 50' "$trace" summary "$folder" --run all

expect 2 'number from 1, or all' "$trace" summary "$folder" --run 0
expect 2 'subcommand is required' "$trace"
expect 1 'would overwrite a trace' "$trace" report "$folder" -o "$folder/a.trace"
expect 1 'cannot write /dev/full: No space' "$trace" export "$folder" -o /dev/full
