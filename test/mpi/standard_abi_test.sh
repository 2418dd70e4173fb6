#!/usr/bin/env bash
# A program that links MPI 5's libmpi_abi. Usage: standard_abi_test.sh MPI_TESTS
set -euo pipefail
# shellcheck source=test/mpi/launch.sh
source "$(dirname "$0")/launch.sh"
tests=$1

scenarios=(reduction-twins pair-twins user-op-twins layout-twins vector-twins request-twins mixed-requests no-data large-counts)
taken 2 --strict --report "$tests" "${scenarios[@]}"
expect_reported
# Intel MPI's library ends the job on an error, even with MPI_ERRORS_RETURN.
[[ $SHARP_TEST_MPI == impi ]] || taken 2 --strict "$tests" handed-back disagreement
SHARP_TEST_SEED=1 SHARP_TEST_STEPS=300 on_hosts '1 1' "$tests" random-program
job 1 "$SHARP_RUN" --abi standard printenv LD_PRELOAD
expect 0 '/libsharp-mpi-standard.so$' cat out

echo "The interposer of another ABI leaves the job to MPI"
job 2 "$SHARP_RUN" --abi mpich "$tests" sums-without-provider
expect 0 '^1$' grep -c "^sharp: using MPI's own collectives, since .* does not fit" err
