#!/usr/bin/env bash
# The interposer beside other tools, under limits, and where it does not belong. Under Open MPI.
# Usage: guest_test.sh MPI_TESTS INTERPOSER
set -euo pipefail
here=$(realpath "$(dirname "$0")")
# shellcheck source=test/mpi/launch.sh
source "$here/launch.sh"
tests=$1 interposer=$2
mpicc.openmpi -g -o sums "$here/sums.c"

expect_sums_taken() {
  expect 0 '^2$' grep -c '^right$' out
  expect_row Allreduce 8 0
}

echo "Address space"
mapped() { sed -n 's/^mapped: //p' out; }
job 15 "$tests" address-space
alone=$(mapped)
for limit in unlimited 4194304; do
  # shellcheck disable=SC2016
  job 15 sh -c 'ulimit -v "$0" && exec "$@"' "$limit" "$SHARP_RUN" --report "$tests" address-space
  expect_reported
  echo "with ulimit -v $limit: $(mapped) MiB, and $alone MiB without sharp"
  (($(mapped) - alone <= 512))
  expect 1 '^0$' grep -c warn err
done
job 8 prlimit --as=$((4 << 30)) "$SHARP_RUN" --report "$tests" no-address-space-left
expect_reported

echo "Descriptors"
job 6 "$SHARP_RUN" --report "$tests" no-descriptors-left
expect_reported

echo "valgrind and ASan"
job 2 "$SHARP_RUN" --report valgrind --quiet ./sums
expect_sums_taken
expect 1 '^0$' grep -cE '^==.* at 0x.*libsharp' err
mpicc.openmpi -fsanitize=address -o sanitized "$here/sums.c"
ASAN_OPTIONS=detect_leaks=0 job 2 "$SHARP_RUN" --report ./sanitized
expect_sums_taken

echo "A tool on one rank only"
sed '/PMPI_Barrier/d' "$here/counting_tool.c" | mpicc.openmpi -shared -fPIC -o quiet-tool.so -x c -
job 1 "$SHARP_RUN" ./sums : -n 1 env "LD_PRELOAD=$PWD/quiet-tool.so" "$SHARP_RUN" ./sums
expect 0 "^sharp: using MPI's own collectives, since ranks 0 and 1 differ in their PMPI tools" cat err

echo "MPI does not reach the interposer"
for option in --report --strict; do
  job 2 "$SHARP_RUN" "$option" env -u LD_PRELOAD ./sums
  expect 0 '^1$' grep -c '^sharp: env has ended, and MPI_Init never reached the interposer' err
done
mpicc.openmpi -o profiled "$here/sums.c" "$here/counting_tool.c"
job 2 "$SHARP_RUN" --report ./profiled
expect 0 '^sharp: ./profiled has ended, and MPI_Init never reached' cat err
TMPDIR=$PWD job 2 "$SHARP_RUN" --strict sh -c './sums; true'
expect 0 '^0 err$' wc -c err
expect 2 'No such file' ls sharp-run-*

echo "A rank without the interposer"
timeout -k 5 60 "${mpirun[@]}" -n 1 ./sums : -n 2 "$SHARP_RUN" ./sums >out 2>err </dev/null &
launcher=$!
until grep -q '^sharp: ' err || ! kill -0 "$launcher"; do sleep 0.2; done
sleep 1
kill "$launcher"
wait "$launcher" && exit 1
expect 0 '^1$' grep -c '^sharp: after 10 s, .* must be started through sharp-run' err

echo "One warning for each cause"
FI_SHARP_TIMOUT=1 FI_SHARP_TRACE=/dev/null/x job 4 "$SHARP_RUN" ./sums
expect 0 '^2 err$' wc -l err
expect 0 'FI_SHARP_TIMOUT is not a setting' cat err
# shellcheck disable=SC2016
job 4 env "LD_PRELOAD=$interposer" sh -c 'FI_SHARP_HOST_ID=$OMPI_COMM_WORLD_RANK exec "$0" "$1"' "$tests" disagreement-on-world
expect 0 '^1$' grep -c '<warn>' err
