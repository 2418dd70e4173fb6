#!/usr/bin/env bash
# When the interposer takes calls and when it stands aside, and sharp-run. Under Open MPI.
# Usage: decisions_test.sh MPI_TESTS INTERPOSER INTERPOSER_OF_THE_OTHER_ABI BENCH BUILD_DIR
set -euo pipefail
# shellcheck source=test/mpi/launch.sh
source "$(dirname "$0")/launch.sh"
tests=$1 interposer=$2 other_interposer=$3 bench=$4

# with_odd_rank SETTING SCENARIO...: the arguments for a job of three, of which the last has that.
with_odd_rank() {
  job=(2 "$SHARP_RUN" --trace trace "$tests" "${@:2}" : -n 1 env "$1" "$SHARP_RUN" --trace trace "$tests" "${@:2}")
  rm -rf trace
}

echo "A bare LD_PRELOAD is enough, whatever libfabric has been told"
FI_PROVIDER=shm FI_SHARP_TRACE=trace job 2 env "LD_PRELOAD=$interposer" "$tests" one-sum
expect_trace '.collectives.allreduce.calls == 2'
expect 0 '^0 err$' wc -c err

echo "Between hosts, over a layered provider, with MPI's calls in between"
FI_SHARP_PEER_PROVIDER='tcp;ofi_rxm' FI_SHARP_LANES=peer taken 3 "$tests" layout-twins keeps-mpi-moving
expect_trace '(.lanes | keys) == ["peer"]'

echo "SHARP_MPI_JOIN_AFTER leaves the first calls to MPI, but not in reproducible mode"
SHARP_MPI_JOIN_AFTER=10 taken 2 --report "$tests" short-lived-communicators
expect_trace '.joins.count == 2'
expect_row Allreduce 6 62 'has not joined'
SHARP_MPI_JOIN_AFTER=10 FI_SHARP_REPRODUCIBLE=1 taken 2 "$tests" first-call-joins
SHARP_MPI_COLLECTIVES='Barrier, MPI_Bcast,broadcast,fi_reduce_scatter' taken 2 --report "$tests" sums-without-provider
expect_row Allreduce 0 4 'not in SHARP_MPI_COLLECTIVES'

echo "What one rank alone can see"
taken 2 --report "$tests" other-job huge-buffers
expect 0 'processes of another job' cat err
expect 0 'over 2 GiB with gaps' cat err
# A driver that lacks the functions for staging is treated as those of other vendors are.
cc -shared -Wl,-soname,libcuda.so.1 -o libcuda.so.1 -x c /dev/null
with_odd_rank "LD_PRELOAD=$PWD/libcuda.so.1" device-memory
SHARP_MPI_REPORT=1 job "${job[@]}"
expect_row Allreduce 3 3 'device memory'
expect_trace '.collectives.allreduce.calls == 9'

echo "A provider that does not work on one rank"
while read -r setting reason; do
  with_odd_rank "$setting" sums-without-provider
  job "${job[@]}"
  expect 0 '^1$' grep -c '^sharp: ' err
  expect 0 "^sharp: using MPI's own collectives, since .*$reason" cat err
  expect_trace '.collectives == {}'
done <<'END'
FI_SHARP_IFACE=nonesuch cannot start on rank 2
SHARP_MPI_JOIN_AFTER=soon SHARP_MPI_JOIN_AFTER="soon" is not valid: it takes a number
SHARP_MPI_JOIN_AFTER=7 ranks 0 and 2 differ
FI_SHARP_LANES=peer cannot join a group of 3: .*FI_SHARP_LANES
END
with_odd_rank FI_SHARP_IFACE=nonesuch sums-without-provider
# Without Open MPI's own message, on which its mpirun can crash.
status=0
SHARP_MPI_STRICT=yes OMPI_MCA_orte_execute_quiet=1 timeout -k 5 120 "${mpirun[@]}" -n "${job[@]}" >out 2>&1 </dev/null || status=$?
((status != 0 && status != 124 && status != 137)) # It has failed, and not hung.
expect 0 '^sharp: the provider cannot start on rank 2' cat out
SHARP_MPI_STRCT=1 job 2 "$SHARP_RUN" "$tests" one-sum
expect 0 '^sharp: SHARP_MPI_STRCT is not a setting.* SHARP_MPI_STRICT$' cat err

echo "The interposer of another ABI"
job 2 env "LD_PRELOAD=$other_interposer" "$tests" layout-twins shared-buffers
expect 0 '^1$' grep -c "^sharp: using MPI's own collectives, since .* preload libsharp-mpi-openmpi.so" err
expect 1 'does not fit' env SHARP_MPI_STRICT=1 "LD_PRELOAD=$other_interposer" "$tests" one-sum

echo "sharp-run"
expect 0 "^LD_PRELOAD=$interposer:$PWD/libcuda.so.1$" env "LD_PRELOAD=$PWD/libcuda.so.1" "$SHARP_RUN" --abi openmpi env
expect 0 "^LD_PRELOAD=$other_interposer$" env MPI_LOCALRANKID=0 "$SHARP_RUN" env
expect 0 '^--report a b$' "$SHARP_RUN" --abi mpich echo --report 'a b'
expect 7 '' "$SHARP_RUN" --abi mpich sh -c 'exit 7'
expect 2 'give --abi' "$SHARP_RUN" true
expect 2 'takes openmpi' "$SHARP_RUN" --abi lam true
expect 2 'takes a folder' "$SHARP_RUN" --trace --report true
expect 2 'no program' "$SHARP_RUN" --report
expect 127 'no such program' "$SHARP_RUN" nonesuch
expect 126 'Permission denied' "$SHARP_RUN" ./err

echo "An installed copy, which has been moved"
meson install -C "$5" --no-rebuild --quiet --destdir "$PWD/moved"
SHARP_RUN=$(find "$PWD/moved" -name sharp-run) taken 2 --strict "$tests" one-sum

echo "The benchmark"
traced 2 "$bench" all --sizes 8,64k --batches 1 --json
expect 0 '^true$' jq --slurp 'length == 17 and all(.sharp_us > 0 and .mpi_us > 0)' out
expect_trace '.collectives | length == 9'
job 2 "$SHARP_RUN" "$bench" broadcast alloc-mem --sizes 64k --batches 1 --json
expect 0 '^true$' jq --slurp 'map(.case) == ["bcast", "alloc-mem"]' out
job 2 "$SHARP_RUN" "$bench" barrier allreduce --sizes 8,64k --batches 1 --alloc-mem --floor --json
expect 0 '^true$' jq --slurp 'length == 3 and all(.floor_us > 0)' out
expect 2 'not loaded' "${mpirun[@]}" -n 1 "$bench"
