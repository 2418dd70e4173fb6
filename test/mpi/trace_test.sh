#!/usr/bin/env bash
# What sharp-trace says of MPI jobs that finish and that hang.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
# shellcheck source=test/mpi/launch.sh
source "$here/launch.sh"
export SHARP_MPI_JOIN_AFTER=0

# The sanitizer's library must be linked by whatever loads the instrumented interposer.
read -ra link <<<"${FFLAGS:-}"
"mpicc.$abi" "${link[@]}" -g -pthread -o traced "$here/traced.c"

# expect_calls RANK EXPECTED: its point-to-point calls and waits, each as NAME:PEER:TAG.
expect_calls() {
  "$SHARP_TRACE" export --format csv trace |
    awk -F, -v rank="$1" 'NR == 1 { while ($++tag != "tag" && tag < NF); }
      $1 == "mpi" && $2 == rank && $21 ~ /[Ss]end|[Rr]ecv|[Pp]robe|Wait/ {
      printf "%s:%s:%s ", substr($21, 5), $7, $tag }' >calls
  expect 0 "^$2 \$" cat calls
}

echo "Each call is recorded once, with its peer in the job, though another tool watches too"
"mpicc.$abi" -shared -fPIC -o tool.so "$here/receive_tool.c"
with_tool=(env "LD_PRELOAD=$PWD/tool.so" "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0")
FI_SHARP_TRACE_STACKS=1 job 2 "${with_tool[@]}" "$SHARP_RUN" --trace trace ./traced each-call
expect 0 '^2$' grep -c '^tool: receive with tag 1$' out
large=
[[ $abi == openmpi ]] || large=' Send_c:1:7'
expect_calls 0 "Bsend:1:1 Probe:1:1 Recv:1:1 Mprobe:1:2 Mrecv:1:2 Sendrecv:1: Sendrecv_replace:1: Rsend:1:3 \
Wait:1:3 Ssend:1:5 Waitany:1:5 Send:1:5 Waitsome:1:5 Waitall:1:$large"
expect_trace '(.collectives | map_values(.calls)) == {allreduce: 40} and .mpi.MPI_Send.bytes == 16 and
  .mpi.MPI_Barrier.collective_calls == 2 and .mpi.MPI_Finalize.calls == 2 and all(.mpi[]; .unfinished + .failed == 0)'
expect_trace '[.callers[], .mpi.MPI_Recv.callers[] | .called_from | gsub(" at traced.c:[0-9]+"; "")] ==
  ["site_a < each_call < main", "site_b < each_call < main", "receive_from < each_call < main"]'
expect 0 '^Nothing is stuck' "$SHARP_TRACE" diagnose trace
job 2 "${with_tool[@]}" "$SHARP_RUN" ./traced each-call
expect 0 '^2$' grep -c '^tool: receive with tag 1$' out

echo "The split of time"
traced 2 ./traced split
# The pauses are 200 ms, and a busy machine can delay the rank that waits.
expect_trace '[.ranks[].time_ns | map_values(. / 1e6)] |
  (.[0] | .computation >= 200 and .collectives > 10 and .other_mpi > 10) and .[1].computation > 450'
expect_trace '.mpi.MPI_Wait.collective_calls == 2'

echo "Threads"
traced 2 ./traced threads
expect_trace '[.mpi.MPI_Send, .mpi.MPI_Wait, .collectives.allreduce | .calls - .unfinished] == [200, 200, 200]'

if [[ $SHARP_TEST_MPI != impi ]]; then # Its mpi_f08 is not for gfortran.
  echo "Fortran"
  "mpifort.$abi" -w "${link[@]}" -o fortran "$here/traced.f90"
  traced 2 ./fortran
  expect_calls 1 'Send:0:1 Wait:0:1 Send:0:2 Wait:0:2'
fi

if [[ $SHARP_TEST_MPI == openmpi-4 ]]; then
  echo "mpi4py"
  FI_SHARP_TRACE_STACKS=1 traced 2 /usr/bin/python3 -c 'from mpi4py import MPI
world = MPI.COMM_WORLD
world.Sendrecv_replace(bytearray(8), 1 - world.rank, source=1 - world.rank)'
  expect_calls 0 'Sendrecv_replace:1:'
  expect_trace '.mpi.MPI_Sendrecv_replace.callers | length > 0 and all(.called_from | test("MPI|mpi") | not)'
fi

[[ -z $prefix ]] || exit 0 # For jobs that hang, one library of each ABI is enough.

launcher=
# Kills the ranks of the hung job at once, as a batch system does.
end_job() {
  [[ -n $launcher ]] || return 0
  local file pids=()
  for file in trace/*.trace; do
    if [[ $file =~ -([0-9]+)-[0-9a-f]+\.trace$ ]]; then pids+=("${BASH_REMATCH[1]}"); fi
  done
  kill -KILL "${pids[@]:-$launcher}" 2>/dev/null || true
  wait "$launcher" || true
  launcher=
}
trap 'end_job; rm -rf "$scratch"' EXIT

# hangs RANKS SCENARIO PATTERN...: starts the job, and waits until its diagnosis has every pattern.
hangs() {
  end_job
  echo "at $SECONDS s: $2"
  rm -rf trace
  timeout --foreground -k 5 100 "${mpirun[@]}" -n "$1" "$SHARP_RUN" --trace trace ./traced "$2" >out 2>err </dev/null &
  launcher=$!
  local deadline=$((SECONDS + 60)) pattern
  for pattern in "${@:3}"; do
    until grep -qsE -- "$pattern" diagnosis; do
      if ((SECONDS > deadline)); then
        printf 'FAILED: %s: wanted /%s/, got:\n' "$2" "$pattern"
        cat diagnosis err
        exit 1
      fi
      sleep 0.2
      "$SHARP_TRACE" diagnose trace >diagnosis 2>&1 || true
    done
  done
  rm diagnosis
}

# expect_parts JSON: the ranks that have each of these parts, in any finding.
expect_parts() {
  # shellcheck disable=SC2016
  expect_json "$1"' as $wanted | [.findings[].statements[]] as $all | $wanted |
    with_entries(.key as $part | .value = ([$all[] | select(.part == $part).ranks[]] | unique)) |
    if . == $wanted then true else $all end' "$SHARP_TRACE" diagnose trace
}

hangs 2 late 'rank 1 (has not|never) entered' 'rank 1 .*silent'
SHARP_MPI_COLLECTIVES=none hangs 2 late 'rank 0: blocked in MPI_Allreduce of ranks 0, 1, which rank 1 has not entered'
expect_parts '{waiting: [0], silent: [1], deadlocked: []}'

hangs 3 cycle 'Deadlock for .*: rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0\.$' \
  'rank 0 is blocked in collective 0 of group .*, which ranks 1, 2 have not entered' \
  'rank 1 is blocked in MPI_Recv from rank 2 with tag 7' \
  'rank 2 is blocked in MPI_Wait to receive from rank 0 with tag 8'
sleep 0.2
end_job
expect_parts '{deadlocked: [0, 1, 2]}'

hangs 3 stopped 'rank 2 is stopped' 'rank 0: blocked in MPI_Recv from any source' 'rank 1: blocked in MPI_Recv'
expect_parts '{waiting: [0, 1], stopped: [2], deadlocked: []}'

hangs 2 unsent '^Deadlock' 'rank 1 is blocked in MPI_Finalize of ranks 0, 1, which rank 0 has not entered'
