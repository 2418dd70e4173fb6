#!/usr/bin/env bash
# Random programs, untraced and at the default settings. Usage: differential_test.sh MPI_TESTS
# SHARP_TEST_SEEDS lists the seeds.
set -euo pipefail
# shellcheck source=test/mpi/launch.sh
source "$(dirname "$0")/launch.sh"
tests=$1

# on_hosts SCENARIO STEPS RANKS...: with so many ranks on each host.
on_hosts() {
  local scenario=$1 steps=$2 ranks host=0 parts=()
  echo "at $SECONDS s: seed $SHARP_TEST_SEED, $*"
  for ranks in "${@:3}"; do
    parts+=(: -n "$ranks" env "FI_SHARP_HOST_ID=$((host++))" "$SHARP_RUN" --report "$tests" "$scenario")
  done
  SHARP_TEST_STEPS=$steps job "${parts[@]:2}"
  expect_reported
}

for seed in ${SHARP_TEST_SEEDS:-1}; do
  export SHARP_TEST_SEED=$seed
  on_hosts random-program 600 2
  # Intel MPI's own shared-memory transport hangs in one run of five of this, with or without sharp.
  I_MPI_FABRICS=ofi on_hosts threads-with-random-programs 150 2
  # The others do not give up a crowded core, and take minutes.
  [[ $abi == openmpi ]] || continue
  on_hosts random-program 300 2 1
  on_hosts threads-with-random-programs 150 3 1 1
  on_hosts random-program 150 $((5 + seed % 8))
  on_hosts random-program 100 9 5 1 2
done
