#!/usr/bin/env bash
# Times a checked allreduce with aggregators and without, in alternating batches, between the hosts of
# cluster.sh. Every link has 400 Mb/s, so that the links set the pace and not this machine's cores.
# Usage: bench-aggregation.sh BUILD_DIR [HOSTS RANKS_PER_HOST AGGREGATORS [SIZES]]
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
if (($# != 1 && $# != 4 && $# != 5)); then
  sed -n 's/^# Usage/Usage/p' "$0" >&2
  exit 2
fi
build=$1

# measure HOSTS RANKS_PER_HOST AGGREGATORS [SIZES]
measure() {
  CLUSTER_RANKS=$2 FI_SHARP_AGGREGATION=require timeout -k 5 600 "$here/aggregated-cluster.sh" "$build" "$1" "$3" 400mbit \
    /run/each "$build/src/tools/sharp-bench" allreduce --sizes "${4:-16m}" --batches 5 --iterations 1 --json \
    --against sharp --against-set FI_SHARP_AGGREGATION=off --rendezvous 192.0.2.1:7400 |
    jq --raw-output --argjson p "$1" --argjson each "$2" --argjson k "$3" '.results[]
      | [$p, $each, $k, .size, 100 * .aggregation.share, .against.latency_us / 1000, .latency_us / 1000,
         .against.speedup, 1 + ([$k, $p] | min) * ($p - 2) / $p / $p] | @tsv' |
    awk '{ printf "%5d%12d%13d%10d%8.0f%%%14.1f%11.1f%10.2f%10.2f\n", $1, $2, $3, $4, $5, $6, $7, $8, $9 }'
}

echo "Hosts  Ranks each  Aggregators     Bytes    Share  Without (ms)  With (ms)  Speed-up  At most"
if (($# > 1)); then
  measure "${@:2}"
else
  for aggregators in 8 4 1; do measure 8 1 "$aggregators"; done
  measure 4 3 4
fi
