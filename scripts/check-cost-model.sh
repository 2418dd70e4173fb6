#!/usr/bin/env bash
# Prints what the cost model expects of each collective beside what sharp-bench measures, between the
# hosts of cluster.sh.
# Usage: check-cost-model.sh BUILD_DIR HOSTS RANKS_PER_HOST RATE SIZES [COLLECTIVE...]
set -euo pipefail
(($# >= 5)) || { sed -n 's/^# Usage/Usage/p' "$0" >&2 && exit 2; }
[[ -v CLUSTER_SSH ]] || exec "$(dirname "$0")/cluster.sh" "$2" "$4" "$0" "$@"
bench=$1/src/tools/sharp-bench sizes=$5
export CLUSTER_RANKS=$3
shift 5
(($# > 0)) || set -- allreduce broadcast reduce allgather reduce_scatter gather scatter alltoall

format='%-16s%10s  %-20s%14s%15s%8s\n'
# shellcheck disable=SC2059
printf "$format" Collective Size Algorithm 'Model (us)' 'Measured (us)' Ratio
for collective; do
  /run/each "$bench" "$collective" --sizes "$sizes" --batches 5 --json --rendezvous 192.0.2.1:7400 |
    jq --raw-output '.collective as $name | .results[] | $name, .size, .algorithm, (.estimate_us | round),
      (.slowest_us | round), (100 * .slowest_us / .estimate_us | round / 100)' | xargs printf "$format"
done
