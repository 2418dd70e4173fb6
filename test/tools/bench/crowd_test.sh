#!/usr/bin/env bash
# Many ranks on one host. Usage: crowd_test.sh SHARP_BENCH SHARP_SOAK
set -euo pipefail
# shellcheck source=test/support/expect.sh
source "$(dirname "$0")/../../support/expect.sh"

# It checks the result of every collective. A first join votes twice, since its links are new.
expect_json '.first_join_rounds == 3 * 6 and .later_join_rounds == 2 * 6 and .memory_bytes[1] > 0' \
  "$1" resources -n 64 -s 8,256k
# Only the peers that a rank uses are mapped.
expect_json '.address_space_bytes < 256 * 1024 * 1024' "$1" startup -n 256
expect 0 ' [1-9][0-9]* errors named the victim' env FI_SHARP_LANES=shm "$2" 64 1
