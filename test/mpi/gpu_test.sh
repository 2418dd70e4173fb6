#!/usr/bin/env bash
# Buffers in CUDA's memory, on the stand-in for its driver. `taken` shows that there were no other votes
# than the scenarios expect. Usage: gpu_test.sh MPI_TESTS STAND_IN [GPU_MPI_BUFFERS]
set -euo pipefail
# shellcheck source=test/mpi/launch.sh
source "$(dirname "$0")/launch.sh"
tests=$1 stand_in=$2 program=${3:-}
# MPI itself must not take the stand-in for a driver.
export SHARP_TEST_CUDA=$stand_in OMPI_MCA_accelerator=null UCX_MODULES=^cuda UCX_WARN_UNUSED_ENV_VARS=n
# The stand-in is preloaded into sharp-run too, which may itself be built with ASan.
with_driver=(env "LD_PRELOAD=$stand_in" "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0")

# expect_note CALL COUNT TEXT
expect_note() {
  expect 0 "^    $1: $2 $3" cat err
}

# The libraries without a hook do not give up a crowded core either.
ranks=2
if has_progress_hook; then ranks=3; fi

echo "A driver that some ranks load after MPI_Init"
taken "$ranks" --report "$tests" gpu-twins
expect_note Alltoallw '[1-9][0-9]*' 'staged a short device buffer'
expect_note '[A-Za-z_]+' '[1-9][0-9]*' 'staged a long device buffer'
expect_row All '[1-9][0-9]+' 0
# AddressSanitizer would move local variables off the stack.
ASAN_OPTIONS+=:detect_stack_use_after_return=0 taken 2 "$tests" threads-with-gpu-queries threads-with-gpu-contexts
# Without a report, repeated calls take the inline path.
taken 2 "$tests" gpu-reused-address gpu-pinning gpu-datatypes
job 2 "$SHARP_RUN" "$tests" gpu-reused-address

echo "A driver that one rank has in MPI_Init"
rm -rf trace
run=("$SHARP_RUN" --report --trace trace "$tests" gpu-votes)
job 1 "${with_driver[@]}" "${run[@]}" : -n $((ranks - 1)) "${run[@]}"
expect_trace "(.collectives | map_values(.calls)) == $(expected_calls)"
expect_row Allreduce $((15 * ranks)) $((6 * ranks)) 'long buffer in device memory'
expect_note Allreduce 6 'staged a short device buffer'
expect_note Allreduce $((12 * ranks)) 'voted on their buffers'
expect_note Gatherv 1 'staged a long device buffer'
if has_progress_hook; then
  expect_row Iallreduce 6 6 'non-blocking call that may have a long buffer'
  expect_note Allreduce_init 2 'staged a short device buffer'
fi

echo "Copies that fail"
job 2 "$SHARP_RUN" "$tests" gpu-failures gpu-out-of-memory

if [[ $SHARP_TEST_MPI == openmpi-4 ]]; then
  # Without Open MPI's own message, on which its mpirun can crash.
  status=0
  OMPI_MCA_orte_execute_quiet=1 timeout -k 5 120 "${mpirun[@]}" -n 2 "$SHARP_RUN" "$tests" gpu-fatal-failure >out 2>&1 </dev/null || status=$?
  ((status != 0 && status != 124 && status != 137))
  expect 0 'MPI_Allreduce: rank 1 cannot stage its buffer: cuMemcpyAsync returned CUDA_ERROR_ILLEGAL_ADDRESS' cat out

  on_hosts '1 2' "$tests" gpu-twins

  echo "A driver that is announced, and loaded later"
  SHARP_MPI_DEVICE_MEMORY=CUDA taken 2 "$tests" gpu-votes

  echo "The other values of the setting"
  SHARP_MPI_DEVICE_MEMORY=no job 2 "${with_driver[@]}" "$SHARP_RUN" --report "$tests" shared-buffers gpu-ignored
  expect 1 '^0$' grep -c voted err
  SHARP_MPI_DEVICE_MEMORY=yes job 2 "$SHARP_RUN" --report "$tests" cached-calls
  expect_note Allreduce 4000 'voted on their buffers'
fi

if [[ -n $program ]]; then
  echo "The program for a real GPU, which finds the driver by its name"
  mkdir driver
  ln -s "$stand_in" driver/libcuda.so.1
  # shellcheck disable=SC2016
  job 2 sh -c 'unset SHARP_TEST_CUDA; LD_LIBRARY_PATH=$PWD/driver:$LD_LIBRARY_PATH exec "$@"' sh "$SHARP_RUN" --strict "$program"
  expect 0 '^sharp staged the device buffers' cat out
fi
