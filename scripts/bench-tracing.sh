#!/usr/bin/env bash
# Measures what tracing costs, and how fast its files are read. Usage: bench-tracing.sh BUILD_DIR
# The files go under TMPDIR, whose file system is part of what is measured. It needs jq and GNU time.
set -euo pipefail
bench=$1/src/tools/sharp-bench
trace=$1/src/tools/sharp-trace
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Two endpoints in each rank, one of them traced, in alternating batches.
paired() {
  "$bench" "$@" -n 2 --json --against sharp --against-set "FI_SHARP_TRACE=$work/paired"
  rm -r "$work/paired"
}

FI_SHARP_TRACE_SIZE=16m paired allreduce -s 8 --batches 41 |
  jq -r '.results[0] | "8 B allreduce: \(.against.speedup * 1000 | round / 1000) times as long when traced"'
paired allreduce -s 1m --batches 101 |
  jq -r '.results[0] | "1 MiB allreduce: \(.against.speedup * 1000 | round / 1000) times as long when traced"'

# A barrier's records are its own and one for each transfer.
per_record() {
  FI_SHARP_TRACE_SIZE=$1 paired barrier --batches 41 | jq -r --arg state "$2" '.results[0] |
    "barrier, \($state): \((.against.speedup - 1) * .latency_us * 1000 / (.transfers_per_call + 1) | round) ns a record"'
}
per_record 4g "while the file grows"
per_record 16m "once it goes round"

for calls in 166667 1666667; do
  FI_SHARP_TRACE=$work/$calls FI_SHARP_TRACE_SIZE=1g "$bench" barrier -n 2 --batches 8 -i $((calls / 8 + 1)) >/dev/null
  /usr/bin/time -o "$work/time" -f '%e s, %M KiB of memory' "$trace" summary "$work/$calls" --json >"$work/json"
  echo "summary of $(jq .records "$work/json") records: $(cat "$work/time")"
done
