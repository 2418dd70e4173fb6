#!/usr/bin/env bash
# Runs collectives on stock ofi_rxm, with off_sharp under it.
# Usage: rxm_test.sh RUNFABTESTS SHARP_COLLECTIVES SHARP_TRACE
set -euo pipefail
# shellcheck source=test/support/expect.sh
source "$(dirname "$0")/../../support/expect.sh"
traces=$(mktemp -d)
trap 'rm -rf "$traces"' EXIT
unset FI_PROVIDER FI_SHARP_IFACE # It must keep to rxm's interface by itself.
export FI_OFFLOAD_COLL_PROVIDER=off_sharp

# rxm has no calls for four of the collectives, and drops the flags of completions.
run=("$1" -k '^(alltoall|reduce|reduce_scatter|gather)$' "$2" -- -p 'tcp;ofi_rxm' -X 'completion flags')
FI_SHARP_LANES=peer FI_PROVIDER='tcp;ofi_rxm,tcp,off_coll,off_sharp' "${run[@]}"
FI_SHARP_TRACE=$traces "${run[@]}"
expect_json '(.collectives | keys) == ["allgather", "allreduce", "barrier", "broadcast", "scatter"]' "$3" summary "$traces"

# Twelve calls on one group, with one bootstrap on each of the three ranks.
FI_SHARP_TRACE=$traces/one "${run[@]}" -T allreduce
expect_json '.joins.count == 3 and .collectives.allreduce.calls == 36' "$3" summary "$traces/one"
