#!/usr/bin/env bash
# An allreduce on three hosts through an aggregator, by RDMA on real devices, and one that loses it.
# Usage: aggregator_test.sh SHARP_BENCH SHARP_AGGREGATOR [--guest]
set -euo pipefail
scratch=$(mktemp -d)
export FI_SHARP_SECRET_FILE=$scratch/secret
(umask 077 && head -c 32 /dev/urandom | base64 >"$FI_SHARP_SECRET_FILE")

export FI_SHARP_AGGREGATOR_TIMEOUT=60 # Emulation is slow.
mkfifo "$scratch/output"
"$2" --listen 127.0.0.1:0 --threads 1 >"$scratch/output" 2>"$scratch/log" &
daemon=$!
trap 'kill -KILL "$daemon" 2>/dev/null || true; rm -rf "$scratch"' EXIT
exec 3<"$scratch/output"
read -r _ _ address <&3

# sharp-bench fails on a wrong result.
bench=(env FI_SHARP_LANES="verbs,peer" FI_SHARP_AGGREGATORS="$address" FI_SHARP_ALGO=aggregated-ring
  "$1" allreduce -n 3 -s 1m --batches 1 --json --timeout 200 --rendezvous "127.0.0.1:$((10000 + $$ % 10000))")
# run_job FILTER ARGUMENTS...
run_job() {
  local rank others=()
  for rank in 1 2; do
    FI_SHARP_HOST_ID=$rank "${bench[@]}" "${@:2}" --rank "$rank" &
    others+=($!)
  done
  FI_SHARP_HOST_ID=0 "${bench[@]}" "${@:2}" --rank 0 | jq --exit-status ".results[0] | debug | .aggregation | $1"
  for rank in "${others[@]}"; do wait "$rank"; done
}
FI_SHARP_AGGREGATION=require run_job '.in_use == 1 and .share > 0 and .verbs_share == 1' -i 1

# A session that uses RDMA refuses a payload over TCP, so these bytes came through the device.
"$2" status "$address" --json | jq --exit-status 'debug | .bytes_in > 0 and .bytes_out > 0 and .refusals == 0'

[[ ${3:-} == --guest ]] && iterations=12 || iterations=5000
opened=$(grep -c 'opened for 3 hosts over verbs' "$scratch/log")
run_job '.in_use == 0' -i "$iterations" --in-place 2>"$scratch/warnings" &
job=$!
while (($(grep -c 'opened for 3 hosts over verbs' "$scratch/log") == opened)) && kill -0 $job; do sleep 0.1; done
sleep 0.2
kill -KILL "$daemon"
wait $job || { cat "$scratch/warnings" && exit 1; }
grep "the aggregator at $address " "$scratch/warnings"
