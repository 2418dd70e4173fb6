#!/usr/bin/env bash
# An allreduce on three hosts through an aggregator, by RDMA on real devices.
# Usage: aggregator_test.sh SHARP_BENCH SHARP_AGGREGATOR
set -euo pipefail
scratch=$(mktemp -d)
export FI_SHARP_SECRET_FILE=$scratch/secret
(umask 077 && head -c 32 /dev/urandom | base64 >"$FI_SHARP_SECRET_FILE")

export FI_SHARP_AGGREGATOR_TIMEOUT=60 # Emulation is slow.
mkfifo "$scratch/output"
"$2" --listen 127.0.0.1:0 --threads 1 >"$scratch/output" &
daemon=$!
trap 'kill -KILL "$daemon" 2>/dev/null || true; rm -rf "$scratch"' EXIT
exec 3<"$scratch/output"
read -r _ _ address <&3

# sharp-bench fails on a wrong result.
bench=(env FI_SHARP_LANES="verbs,peer" FI_SHARP_AGGREGATORS="$address" FI_SHARP_AGGREGATION=require
  FI_SHARP_ALGO=aggregated-ring "$1" allreduce -n 3 -s 1m --batches 1 -i 1 --json --timeout 200
  --rendezvous "127.0.0.1:$((10000 + $$ % 10000))")
others=()
for rank in 1 2; do
  FI_SHARP_HOST_ID=$rank "${bench[@]}" --rank "$rank" &
  others+=($!)
done
FI_SHARP_HOST_ID=0 "${bench[@]}" --rank 0 | jq --exit-status '.results[0] | debug |
  .aggregation | .in_use == 1 and .share > 0 and .verbs_share == 1'
for other in "${others[@]}"; do wait "$other"; done

# A session that uses RDMA refuses a payload over TCP, so these bytes came through the device.
"$2" status "$address" --json | jq --exit-status 'debug | .bytes_in > 0 and .bytes_out > 0 and .refusals == 0'
kill -TERM "$daemon"
wait "$daemon"
