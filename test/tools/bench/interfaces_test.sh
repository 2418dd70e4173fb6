#!/usr/bin/env bash
# The choice of an interface, on two hosts that are network namespaces with much else besides.
# Usage: interfaces_test.sh SHARP_BENCH, with the mock providers in FI_PROVIDER_PATH. It needs root,
# and leaves nothing outside its own namespaces.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
[[ ${2:-} == --inside ]] || exec unshare --net --mount "$0" "$1" --inside
bench=$1
mount -t tmpfs none /run
unset FI_SHARP_IFACE FI_PROVIDER
export FI_SHARP_CUTOFF=4s ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0
trap 'jobs -p | xargs -r kill -KILL 2>/dev/null || true' EXIT

fail() {
  echo "FAILED: $*"
  tail -n 5 /run/*.log
  exit 1
}

# on HOST: runs the ip commands on standard input.
on() { ip -n "$1" -batch -; }

# plug HOST INTERFACE
ip link add switch up type bridge
plug() { ip link add "$1$2" master switch up type veth peer "$2" netns "$1"; }

# bridge HOST NAME ADDRESS [NAMESPACE]: one with a running port, as for a container.
bridge() {
  on "$1" <<<"link add $2 up type bridge
link add v$2 master $2 up type veth peer c$1$2 netns ${4:-$1}
address add $3 dev $2"
  ip -n "${4:-$1}" link set "c$1$2" up
}

# The kernel reports a carrier up to a second after it has come.
await_carrier() {
  until ip -n "$1" link show "$2" | grep -q 'state UP'; do sleep 0.05; done
}

# first HOST [VARIABLE=VALUE...]: the interface of the provider's first entry.
first() {
  ip netns exec "$1" env "${@:2}" fi_info -p sharp -c FI_COLLECTIVE 2>/run/info.log |
    awk '$1 == "domain:" && !seen++ {print $2}'
}

expect_first() {
  [[ $(first "${@:2}") == "$1" ]] || fail "with ${*:2}, the first is $(first "${@:2}") and not $1"
}

ip netns add containers
for number in 1 2; do
  host=h$number
  ip netns add "$host"
  # These have the same address on both hosts, and come first in the kernel's order.
  bridge "$host" docker0 198.51.100.1/24
  bridge "$host" eth9 198.51.101.1/24
  bridge "$host" ib0 198.51.102.1/24 containers
  ip link add "$host"bmc up type veth peer usb0 netns "$host"
  ip link add "$host"dark type veth peer eno1 netns "$host"
  ip link add "$host"other up type veth peer eth0 netns "$host"
  plug "$host" docker1
  on "$host" <<<"link set lo up
link set usb0 up
address add 169.254.3.1/24 dev usb0
link set eno1 up
address add 203.0.113.$number/24 dev eno1
link set eth0 up
link set docker1 up
address add 192.0.2.$number/24 dev docker1"
done

# A host whose uplink is a bridge.
ip netns add h3
bridge h3 br0 198.51.100.1/24
plug h3 port
on h3 <<<"link set lo up
link add docker0 up type bridge
link set port master docker0 up
address add 192.0.2.3/24 dev docker0"
for link in h{1,2}:{docker0,eth9,ib0,usb0,eth0,docker1} h3:{br0,docker0}; do
  await_carrier "${link%:*}" "${link#*:}"
done

expect_first docker1 h1
expect_first docker0 h3
expect_first ib0 h1 FI_SHARP_IFACE=^docker1
expect_first usb0 h1 FI_SHARP_IFACE=eth9,usb0,eno1
expect_first eth9 h1 FI_SHARP_IFACE=198.51.101.1
expect_first docker0 h1 'FI_SHARP_IFACE=198.51.100.0/22,^ib*'
expect_first '' h1 FI_SHARP_IFACE=10.0.0.0/8
grep -q 'one of these: docker1 (192.0.2.1/24), ib0 (198.51.102.1/24), ' /run/info.log ||
  fail "the error does not list the interfaces"

# A bridge to other namespaces is the uplink if it has the default route.
bridge h3 cni0 198.51.102.1/24 containers
await_carrier h3 cni0
ip -n h3 route add default via 198.51.102.2
expect_first cni0 h3

# From here on the default leads nowhere, and only the route to the other rank tells.
for number in 1 2; do ip -n "h$number" address add "10.$number.0.1/24" dev eth0; done
expect_first eth0 h1

# start NAME PORT ARGUMENTS...: a rank on each host. Rank 0 listens on all its addresses.
declare -A pids
start() {
  for rank in 0 1; do
    SHARP_MOCK_ADDRESS=192.0.2.$((rank + 1)) ip netns exec "h$((rank + 1))" "$bench" "${@:3}" -n 2 \
      --rank "$rank" --rendezvous "$( ((rank == 0)) && echo 0.0.0.0 || echo 192.0.2.1):$2" \
      >"/run/$1$rank.out" 2>"/run/$1$rank.log" &
    pids[$1$rank]=$!
  done
}

# expect_error NAME PATTERN: of rank 0.
expect_error() {
  if wait "${pids[${1}0]}" || ! grep -qE -- "$2" "/run/${1}0.log"; then fail "$1 lacks /$2/"; fi
}

start routed 7400 allreduce -s 8,1m --batches 1 -i 2 --timeout 60
for rank in 0 1; do wait "${pids[routed$rank]}" || fail "the route was not taken"; done

FI_SHARP_IFACE=eth0 start unrouted 7401 allreduce -s 8 --timeout 2

# cxi's addresses are not IP. A stopped rank is late, and one that is then killed is reported.
SHARP_MOCK_DEVICES=cxi start killed 7402 allreduce -s 8 --batches 1 -i 1000000 --timeout 60
received() { ip -stats -json link show h2docker1 | jq '.[0].stats64.rx.packets'; }
enough=$(($(received) + 300))
until (($(received) > enough)); do
  kill -0 "${pids[killed0]}" || fail "the sums do not start"
  sleep 0.05
done
# Once rank 0 has connected to the liveness socket it only waits, so no failed send can tell it.
is_probed() { ip netns exec h2 ss -Hltn | awk '$2 > 0 {found = 1} END {exit !found}'; }
while is_probed; do sleep 0.05; done
kill -STOP "${pids[killed1]}"
until is_probed; do
  kill -0 "${pids[killed0]}" || fail "the stopped rank is not probed"
  sleep 0.05
done
disown "${pids[killed1]}"
kill -KILL "${pids[killed1]}"

expect_error unrouted '10\.1\.0\.1 on eth0.*10\.2\.0\.1|10\.2\.0\.1.*10\.1\.0\.1 on eth0'
expect_error killed 'rank 1 \(on 192\.0\.2\.2\) has died .*seen from 192\.0\.2\.1 on docker1\)'
