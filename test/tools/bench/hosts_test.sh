#!/usr/bin/env bash
# 16 hosts as network namespaces on one bridge, with packet loss, a stop, a death and a partition.
# Usage: hosts_test.sh SHARP_BENCH. It needs root, and leaves nothing outside its own namespaces.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
[[ ${2:-} == --inside ]] || exec unshare --net --mount "$0" "$1" --inside
bench=$1
hosts=16
mount -t tmpfs none /run
export FI_SHARP_IFACE=net0 FI_SHARP_CUTOFF=4s ASAN_OPTIONS=detect_leaks=0
pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true' EXIT

ip link add switch up type bridge
for ((host = 0; host < hosts; ++host)); do
  ip netns add "h$host"
  ip link add "port$host" master switch up type veth peer net0 netns "h$host"
  ip -n "h$host" -batch - <<<"address add 192.0.2.$((host + 1))/24 dev net0
link set net0 up
link set lo up"
done

# filter RULE...: replaces what the switch drops.
filter() {
  nft flush ruleset
  nft add table bridge faults
  nft add chain bridge faults forward '{ type filter hook forward priority 0; }'
  for rule; do nft "add rule bridge faults forward $rule counter drop"; done
}

# start ARGUMENTS...: a rank on each host.
port=7400
start() {
  pids=()
  port=$((port + 1))
  for ((host = 0; host < hosts; ++host)); do
    timeout -k 5 200 ip netns exec "h$host" "$bench" "$@" -n "$hosts" --rank "$host" --timeout 100 \
      --rendezvous "192.0.2.1:$port" >"/run/$host.out" 2>"/run/$host.log" &
    pids+=($!)
  done
}

# expect_error HOST PATTERN
expect_error() {
  local status=0
  wait "${pids[$1]}" || status=$?
  if [[ $status != 1 ]] || ! tail -n 1 "/run/$1.log" | grep -qE -- "$2"; then
    echo "FAILED: host $1 should end with status 1 and /$2/, and has $status and:"
    cat "/run/$1.log"
    exit 1
  fi
}

sent_by_host_5() { ip -stats -json link show port5 | jq '.[0].stats64.rx.bytes'; }

# Starts long sums without end, and returns once they are well under way.
start_endless() {
  local enough=$(($(sent_by_host_5) + 40000000)) deadline=$((SECONDS + 100))
  start allreduce -s 4m --batches 1 -i 1000000
  until (($(sent_by_host_5) > enough)); do
    ((SECONDS < deadline)) || { echo "FAILED: the sums do not start" && exit 1; }
    sleep 0.1
  done
}

filter 'meta protocol ip numgen random mod 100 < 1'
FI_SHARP_CUTOFF=30s start allreduce -s 8,64k,1m --batches 1 -i 2 --json
for pid in "${pids[@]}"; do wait "$pid" || { cat /run/*.log && exit 1; }; done
jq --exit-status '[.results[].lane] == ["peer", "peer", "peer"]' /run/0.out
nft --json list ruleset | jq --exit-status '[.. | .packets? | numbers] | add > 0'

filter
start_endless
# Stopped for longer than the cut-off, it is still only late.
ip netns pids h5 | xargs kill -STOP
sleep 6
if grep . /run/*.log; then exit 1; fi
ip netns pids h5 | xargs kill -KILL
for ((host = 0; host < hosts; ++host)); do ((host == 5)) || expect_error "$host" 'rank 5 '; done

start_endless
filter 'ip saddr 192.0.2.1-192.0.2.12 ip daddr 192.0.2.13-192.0.2.16' \
  'ip daddr 192.0.2.1-192.0.2.12 ip saddr 192.0.2.13-192.0.2.16'
since=$SECONDS
for ((host = 0; host < hosts; ++host)); do
  other_side=$( ((host < 12)) && echo '1[2-5]' || echo '([0-9]|1[01])')
  expect_error "$host" "rank $other_side \(on 192\.0\.2\.[0-9]+\) is cut off"
done
echo "With FI_SHARP_CUTOFF=$FI_SHARP_CUTOFF, all had reported the partition after $((SECONDS - since)) s"
