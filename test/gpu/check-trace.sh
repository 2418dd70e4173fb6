#!/usr/bin/env bash
# Proves from the trace of two NCCL nodes what sharp carried. Usage: check-trace.sh FOLDER KIND=BYTES...
#
# A kind is CollNet's allreduce, allgather or reduce_scatter, or net for the messages of the net
# plugin. The nodes must have had that many bytes of it each. SHARP_TRACE may name sharp-trace.
set -euo pipefail
summary=$("${SHARP_TRACE:-sharp-trace}" summary "$1" --run all --json)
shift

# CollNet runs part of an allgather as broadcasts, and part of a reduce-scatter as reductions.
problems=$(jq --raw-output '
  def carried($kind):
    if $kind == "net" then .point_to_point.received.bytes
    else .collectives[$kind].bytes + .collectives[{allgather: "broadcast", reduce_scatter: "reduce"}[$kind] // ""].bytes
    end // 0;
  (select(.lanes.shm) | "the nodes shared memory, as one host"),
  (.collectives // {} | to_entries[] | select(.value.failed + .value.unfinished > 0) | "a call of \(.key) did not succeed"),
  (($ARGS.positional[] / "=") as [$kind, $bytes] | carried($kind) as $carried | (2 * ($bytes | tonumber)) as $least |
    select($carried < $least) | "sharp carried \($carried) bytes of \($kind), and not \($least) or more")
' --args "$@" <<<"$summary")

[[ -n $problems ]] || exit 0
echo "The trace shows that ${problems//$'\n'/; and that }." >&2
exit 1
