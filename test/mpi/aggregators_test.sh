#!/usr/bin/env bash
# MPI's allreduces take real aggregators, the report says so, and their traces name a late rank.
# Usage: aggregators_test.sh SHARP_AGGREGATOR
set -euo pipefail
here=$(realpath "$(dirname "$0")")
aggregator=$(realpath "$1")
# shellcheck source=test/mpi/launch.sh
source "$here/launch.sh"
# shellcheck source=test/support/aggregators.sh
source "$here/../support/aggregators.sh"
trap 'touch go; wait; kill -KILL "${aggregators[@]}" 2>/dev/null || true; rm -rf "$scratch"' EXIT
read -ra link <<<"${FFLAGS:-}"
"mpicc.$abi" "${link[@]}" -o late "$here/late.c"
export FI_SHARP_LINK_RATE=400Mb/s FI_SHARP_AGGREGATOR_TIMEOUT=100s

FI_SHARP_TRACE=trace start_aggregators "$aggregator" 4 "$scratch"
parts=()
for host in a b c d; do
  parts+=(: -n 1 env "FI_SHARP_HOST_ID=$host" "$SHARP_RUN" --strict --report --trace trace ./late)
done
job "${parts[@]:2}" &
launcher=$!
await_diagnosis "$SHARP_TRACE" trace "^  rank 3 has not sent its host's operand"
touch go
wait "$launcher"
expect 0 '^4$' grep -c '^right$' out
expect 0 "Aggregators: 100.0% of the long allreduces' bytes .* 4 of 4 in use" cat err
expect 0 'expects those calls to be 1\.[0-5][0-9] times as fast' cat err

job 2 "$SHARP_RUN" --report ./late
expect 0 'Aggregators: 4 listed, and none was used: no allreduce between hosts' cat err
FI_SHARP_AGGREGATION=off job 2 "$SHARP_RUN" --report ./late
expect 1 '^0$' grep -ci aggregator err
