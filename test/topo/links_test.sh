#!/usr/bin/env bash
# Plans between hosts whose links are limited by traffic control. Usage: links_test.sh SHARP_BENCH. It needs root.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
[[ -v CLUSTER_SSH ]] || CLUSTER_RATES=3=400mbit exec "$(dirname "$0")/../../scripts/cluster.sh" 4 none "$0" "$@"
export ASAN_OPTIONS=detect_leaks=0
unset FI_SHARP_IFACE
# shellcheck source=test/support/expect.sh
source "$(dirname "$0")/../support/expect.sh"
broadcast=(/run/each "$1" broadcast --sizes 1m --batches 1 --iterations 1 --rendezvous 192.0.2.1:7400)

# One slow host is enough. A mebibyte takes 20,972 us at its rate.
expect_json '.results[0] | .algorithm == "chain" and .transfers_per_call >= 32 and
  .estimate_us > 20972 and .estimate_us < 23000' "${broadcast[@]}"

# A veth states a rate that it does not have, and that is not believed.
tc -n h3 qdisc delete dev eth0 root
expect_json '.results[0] | .estimate_us < 1000' "${broadcast[@]}"
FI_SHARP_LINK_RATE='400 Mb/s' expect_json '.results[0].estimate_us > 20972' "${broadcast[@]}"
