#!/usr/bin/env bash
# Holds the 8-byte path to a budget of instructions, which noise cannot move as it does a time.
# Usage: instructions_test.sh MPI_TESTS STAND_IN
set -euo pipefail
# shellcheck source=test/mpi/launch.sh
source "$(dirname "$0")/launch.sh"

# For GCC 12. The allreduce has room for the kernels of other instruction sets.
declare -A budgets=([allreduce]=600 [barrier]=450)

# hold TITLE COMMAND...
hold() {
  echo "$1"
  job 2 "${@:2}"
  local call count counts
  for call in "${!budgets[@]}"; do
    counts=$(grep "^$call: " out | cut -d ' ' -f 2)
    for count in $counts; do
      echo "  $call: $count instructions, of ${budgets[$call]}"
      ((count > 0 && count <= budgets[$call]))
    done
  done
}

hold "With no driver" "$SHARP_RUN" --strict "$1" instructions
# Each call must then show that its buffers are not on a device.
budgets[allreduce]=640
hold "After a dlopen" "$SHARP_RUN" --strict "$1" load-library instructions
hold "With CUDA's driver" env "LD_PRELOAD=$2" "$SHARP_RUN" --strict "$1" instructions
