#!/usr/bin/env bash
# Real processes that take themselves to be pinned to the cores of a large host.
# Usage: topologies_test.sh SHARP_BENCH SHARP_TRACE
set -euo pipefail
bench=$1 trace=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
port=$((20000 + $$ % 10000))

# job ARGUMENTS...: a rank for each of $cores. The benchmark checks every result.
job() {
  local rank pid pids=()
  port=$((port + 1))
  for rank in "${!cores[@]}"; do
    FI_SHARP_CORES=${cores[rank]} timeout -k 5 250 "$bench" "$@" -n "${#cores[@]}" --rank "$rank" \
      --rendezvous "127.0.0.1:$port" --timeout 200 >"$scratch/$rank.out" 2>&1 &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do
    wait "$pid" || { echo "FAILED: $*" && cat "$scratch"/*.out && kill "${pids[@]}" && exit 1; } || exit 1
  done
}

# crossings COLLECTIVE BYTES CORES_IN_A_DOMAIN: "MESSAGES BYTES" of the call that sent most across.
crossings() {
  awk -F , -v name="$1" -v size="$2" -v width="$3" -v list="${cores[*]}" '
    BEGIN { split(list, core, " ") }
    $1 == "collective" && $13 == name && $12 == size { wanted[$15] = 1 }
    $1 == "transfer" && $8 == "send" && int(core[$2 + 1] / width) != int(core[$7 + 1] / width) {
      ++messages[$15]; bytes[$15] += $12
    }
    END {
      for (call in wanted) {
        if (messages[call] > most) most = messages[call]
        if (bytes[call] > longest) longest = bytes[call]
      }
      print most + 0, longest + 0
    }' "$scratch/records.csv"
}

# traced ARGUMENTS...
traced() {
  rm -rf "$scratch/trace"
  FI_SHARP_TRACE=$scratch/trace job "$@" --batches 1 -i 1
  "$trace" export "$scratch/trace" -o "$scratch/records.csv"
}

# require WHAT COUNT WANTED
require() {
  echo "  $1: $2"
  [[ $2 == "$3" ]] || { echo "FAILED: it should be $3" && exit 1; }
}

# check TOPOLOGY CORES_IN_A_DOMAIN DOMAINS
check() {
  local long=262144 messages bytes
  echo "at $SECONDS s: ${#cores[@]} ranks on $1"
  export HWLOC_SYNTHETIC=$1
  LD_DEBUG=files job resources -s 8,4k
  require "ranks that load hwloc" "$(grep -l 'calling init: .*libhwloc' "$scratch"/*.out | wc -l)" 1
  rm "$scratch"/*.out

  traced allreduce -s "8,$long"
  read -r messages bytes < <(crossings barrier 0 "$2")
  require "messages of a barrier" "$messages" $((2 * ($3 - 1)))
  read -r messages bytes < <(crossings allreduce 8 "$2")
  require "messages of a short allreduce" "$messages" $((2 * ($3 - 1)))
  read -r messages bytes < <(crossings allreduce $long "$2")
  require "bytes of a long allreduce" "$bytes" $((2 * ($3 - 1) * long))
  traced broadcast -s $long
  read -r messages bytes < <(crossings broadcast $long "$2")
  require "bytes of a long broadcast" "$bytes" $((($3 - 1) * long))
}

# check_sections CORES_IN_A_DOMAIN DOMAINS: each rank's section enters or leaves each other domain once.
check_sections() {
  local section=32768 collective messages bytes
  for collective in allgather reduce_scatter; do
    traced "$collective" -s $section
    read -r messages bytes < <(crossings "$collective" $section "$1")
    require "bytes of a long $collective" "$bytes" $((${#cores[@]} * ($2 - 1) * section))
  done
}

two_sockets="pack:2 [numa] l3:12 core:8 pu:1"
mapfile -t cores < <(seq 0 191)
check "$two_sockets" 96 2

mapfile -t cores < <(seq 0 63)
check "pack:2 l3:1 group:2 [numa] core:16 pu:1" 16 4
check_sections 16 4

# Dealt to the sockets in turn, with a cache of one rank on each.
cores=()
for ((rank = 0; rank < 34; ++rank)); do cores+=($((rank % 2 * 96 + rank / 2))); done
check "$two_sockets" 96 2
check_sections 96 2
