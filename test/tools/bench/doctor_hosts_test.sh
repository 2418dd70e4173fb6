#!/usr/bin/env bash
# sharp-bench doctor on four hosts that are network namespaces. Usage: doctor_hosts_test.sh SHARP_BENCH. It needs root.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
[[ -v CLUSTER_SSH ]] || exec "$(dirname "$0")/../../../scripts/cluster.sh" 4 200mbit "$0" "$@"
bench=$1
export FI_SHARP_IFACE=eth0 ASAN_OPTIONS=detect_leaks=0

# As mpirun would, with rank 0's output and status. The third host has a lower memlock limit.
if [[ ${2:-} == --launch ]]; then
  for host in 4 3 2 1; do
    "$CLUSTER_SSH" "192.0.2.$host" ulimit -S -l $((host == 3 ? 32 : 64)) '&&' PMI_RANK=$((host - 1)) PMI_SIZE=4 \
      "$bench" doctor --rendezvous 192.0.2.1:7400 "${@:3}" &
  done
  status=0
  wait $! || status=$?
  wait
  exit "$status"
fi
doctor=("$0" "$bench" --launch)
# shellcheck source=test/support/expect.sh
source "$(dirname "$0")/../../support/expect.sh"

# The hosts cannot see a limit that only the switch has.
for host in h{1..4}; do tc -n "$host" qdisc delete dev eth0 root; done

# No load on this machine can make a link faster than its limit, of which the first 128 KiB are free.
before=$("$CLUSTER_SENT" 2)
expect_json '.ok and [.hosts[].name] == ["h1", "h2", "h3", "h4"] and
  ([.rails[].hosts] | sort) == [["h1", "h2"], ["h2", "h3"], ["h3", "h4"], ["h4", "h1"]] and
  all(.rails[]; .lane == "peer" and .ok and .latency_us > 0 and .bits_per_second > 0 and .bits_per_second < 420e6) and
  .link.lane == "peer" and .link.assumed.bits_per_second > 1e9 and
  ((.advice.FI_SHARP_LINK_RATE | rtrimstr("mbit") | tonumber) * 1e6 / .link.measured.bits_per_second | . > 0.6 and . < 1.4)' \
  "${doctor[@]}"
(($("$CLUSTER_SENT" 2) - before > 2 * 3 * 256 * 1024))

# The third host still reaches the rendezvous, but neither of its neighbours.
for host in 2 4; do ip -n h3 route add blackhole "192.0.2.$host"; done
status=0
text=$(timeout -k 5 120 "${doctor[@]}" --timeout 2) || status=$?
for line in 'interface +all +eth0.*192\.0\.2\.\*' 'memlock limit +all but h3 +64 KiB' 'memlock limit +h3 +32 KiB' \
  'inner provider +2 of 4 ' 'PROBLEM on h3: the inner provider does not reach h[24] or h[24]: .'; do
  expect 0 "^$line" echo "$text"
done
expect 0 '^1 1$' echo "$status" "$(grep -c PROBLEM <<<"$text")"
