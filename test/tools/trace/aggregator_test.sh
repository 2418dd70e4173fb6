#!/usr/bin/env bash
# What sharp-bench and sharp-trace show of real aggregators, on loopback.
# Usage: aggregator_test.sh SHARP_AGGREGATOR SHARP_BENCH SHARP_TRACE
set -euo pipefail
# shellcheck source=test/support/expect.sh
source "$(dirname "$0")/../../support/expect.sh"
# shellcheck source=test/support/aggregators.sh
source "$(dirname "$0")/../../support/aggregators.sh"
bench=$2
trace=$3
work=$(mktemp -d)
ranks=()
trap 'kill -KILL "${ranks[@]}" "${aggregators[@]}" 2>/dev/null || true; rm -rf "$work"' EXIT
export FI_SHARP_IFACE=lo FI_SHARP_LANES=peer FI_SHARP_LINK_RATE=400Mb/s FI_SHARP_AGGREGATOR_TIMEOUT=100s
export ASAN_OPTIONS=detect_leaks=0 # The jobs run on 1.17's net, which leaks.

FI_SHARP_TRACE=$work/traces start_aggregators "$1" 4 "$work"

# start ARGUMENTS...: four hosts of one rank. Rank 0 prints to $work/0.out.
port=$((32000 + $$ % 90 * 8))
start() {
  ranks=()
  port=$((port + 1))
  for rank in 0 1 2 3; do
    FI_SHARP_HOST_ID=$rank "$bench" "$@" -n 4 --rank $rank --rendezvous "127.0.0.1:$port" >"$work/$rank.out" &
    ranks+=($!)
  done
}

# expect_job FILTER ARGUMENTS...
expect_job() {
  start "${@:2}" --json
  for pid in "${ranks[@]}"; do wait "$pid"; done
  ranks=()
  expect 0 '^true$' jq "if $1 then true else . end" "$work/0.out"
}

echo "With an aggregator for each host, each sends the vector once, and short calls stay on the hosts"
expect_job '(.results[0].aggregation | .listed == 4 and .share == 0 and .expected_gain == 1) and (.results[1] |
  .against.correct and .sent_bytes_per_call >= .size and .sent_bytes_per_call < 1.01 * .size and
  (.aggregation | .in_use == 4 and .share == 1 and .verbs_share == 0 and .expected_gain > 1 and .expected_gain <= 1.5))' \
  allreduce -s 8,1m -i 1 --batches 1 --against sharp --against-set FI_SHARP_AGGREGATION=off

echo "The traces have those jobs' sessions too, and show this job's alone"
FI_SHARP_TRACE=$work/traces expect_job '.results[0].calls == 2' allreduce -s 1m -i 2 --batches 1
expect_json '.size == 4 and .notes == [] and (.aggregators | length == 4 and (map(.sent.bytes) | add) == 16 * 1048576 and
  all(.pid and .share > 0.2 and .share < 0.3 and .received == .sent))' "$trace" summary "$work/traces"
expect 0 'Nothing is stuck' "$trace" diagnose "$work/traces"
"$trace" export "$work/traces" -o "$work/timeline.json"
expect 0 '^true$' jq '[.traceEvents[] | select(.cat == "fragment" or .cat == "result")] | group_by(.pid) |
  length == 8 and all(map(.args.bytes) | add == 8 * 1048576)' "$work/timeline.json"

echo "Ranks wait for a stopped aggregator, which is then killed"
FI_SHARP_TRACE=$work/traces start allreduce -s 1m -i 100000
disown "${ranks[@]}"
until "$trace" summary "$work/traces" --json 2>/dev/null |
  jq -e '.collectives.allreduce.bytes > 20 * 1048576' >/dev/null; do
  kill -0 "${ranks[@]}"
  sleep 0.05
done
kill -STOP "${aggregators[0]}"
await_diagnosis "$trace" "$work/traces" 'waiting for .*results from the aggregator at 127.0.0.1:[0-9]+\.$'
kill -KILL "${aggregators[0]}"
await_diagnosis "$trace" "$work/traces" '^The aggregator at 127.0.0.1:[0-9]+ .* died with sessions open'
await_diagnosis "$trace" "$work/traces" ' with 127.0.0.1:[0-9]+: fragments ended with UCS_ERR_UNREACHABLE'
kill -KILL "${ranks[@]}"

echo "The doctor lists them, and tries the secret"
expect 0 "^aggregators +4 listed +$(head -n 1 "$FI_SHARP_AGGREGATORS")," "$bench" doctor
chmod 644 "$FI_SHARP_SECRET_FILE"
expect 1 '^PROBLEM: .*chmod' "$bench" doctor
