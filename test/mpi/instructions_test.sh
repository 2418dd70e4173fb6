#!/usr/bin/env bash
# Holds the 8-byte path to a budget of instructions, which noise cannot move as it does a time.
# Usage: instructions_test.sh MPI_TESTS
set -euo pipefail
# shellcheck source=test/mpi/launch.sh
source "$(dirname "$0")/launch.sh"

# For GCC 12. The allreduce has room for the kernels of other instruction sets.
declare -A budgets=([allreduce]=911 [barrier]=624)

job 2 "$SHARP_RUN" --strict "$1" instructions
for call in "${!budgets[@]}"; do
  count=$(sed -n "s/^$call: //p" out)
  echo "$call: $count instructions, of ${budgets[$call]}"
  ((count > 0 && count <= budgets[$call]))
done
