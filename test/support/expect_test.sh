#!/usr/bin/env bash
# The checks of expect.sh can fail.
set -euo pipefail
# shellcheck source=test/support/expect.sh
source "$(dirname "$0")/expect.sh"

fails() { ! ("$@") >/dev/null; }
expect_json '.a == 1' sh -c 'echo "{\"a\": 1}"'
fails expect_json '.a == 2' sh -c 'echo "{\"a\": 1}"'
fails expect_json '.a == 1' sh -c 'echo "{\"a\": 1}"; exit 3'
fails expect_json '.a == 1' sh -c 'echo "{\"a\": 1} {\"a\": 2}"'
fails expect_json true true
fails expect 0 yes sh -c 'echo yes; exit 1'
fails expect 0 yes echo no
