#!/usr/bin/env bash
# Random programs, untraced and at the default settings. Usage: differential_test.sh MPI_TESTS
# SHARP_TEST_SEEDS lists the seeds.
set -euo pipefail
# shellcheck source=test/mpi/launch.sh
source "$(dirname "$0")/launch.sh"
tests=$1

for seed in ${SHARP_TEST_SEEDS:-1}; do
  echo "Seed $seed"
  export SHARP_TEST_SEED=$seed
  SHARP_TEST_STEPS=1000 on_hosts 2 "$tests" random-program
  # Intel MPI's own shared-memory transport hangs in one run of five of this, with or without sharp.
  I_MPI_FABRICS=ofi SHARP_TEST_STEPS=150 on_hosts 2 "$tests" threads-with-random-programs
  # The others do not give up a crowded core, and take minutes.
  [[ $abi == openmpi || $SHARP_TEST_MPI == mpich-5 ]] || continue
  SHARP_TEST_STEPS=400 on_hosts '2 1' "$tests" random-program
  [[ $abi == openmpi ]] || continue
  SHARP_TEST_STEPS=150 on_hosts '3 1 1' "$tests" threads-with-random-programs
  SHARP_TEST_STEPS=200 on_hosts $((5 + seed % 8)) "$tests" random-program
  SHARP_TEST_STEPS=100 on_hosts '9 5 1 2' "$tests" random-program
done
