#!/usr/bin/env bash
# Real jobs and aggregators in network namespaces: the bytes that hosts send, two jobs at once, and
# aggregators and ranks that are killed, stopped and cut off. Usage: cluster_test.sh BUILD_DIR. It needs root.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
here=$(dirname "$0")
[[ -v CLUSTER_SSH ]] || exec "$here/../../scripts/aggregated-cluster.sh" "$1" 4 4 none "$0" "$@"
# shellcheck source=test/support/expect.sh
source "$here/../support/expect.sh"
bench=$1/src/tools/sharp-bench aggregator=$1/src/tools/sharp-aggregator
export FI_SHARP_LINK_RATE=1gbit FI_SHARP_AGGREGATOR_TIMEOUT=100s ASAN_OPTIONS=detect_leaks=0

port=7400
# start NAME ARGUMENTS...: a job, which checks its results. Sets `job` to its process.
start() {
  timeout -k 5 200 /run/each "$bench" allreduce "${@:2}" --batches 1 --json --timeout 150 \
    --rendezvous "192.0.2.1:$port" >"/run/$1.json" 2>"/run/$1.log" &
  job=$!
  ((++port))
}
# finish PROCESS NAME FILTER: the job succeeds, and its first result passes.
finish() {
  wait "$1" || { cat "/run/$2.log" && exit 1; }
  expect 0 '^true$' jq ".results[0] | if $3 then true else . end" "/run/$2.json"
}
status() { "$aggregator" status "192.0.2.$1:7410" --json; }
# await HOST FILTER: until that aggregator's status passes.
await() {
  local deadline=$((SECONDS + 100))
  until status "$1" | jq --exit-status "$2" >/dev/null; do
    ((SECONDS < deadline)) || { echo "FAILED: aggregator $1 never has $2" && status "$1" && cat /run/*.log && exit 1; }
    sleep 0.02
  done
}
await_traffic() { await "$1" '[.jobs[].bytes_in] | add > 2000000'; }
signal() { ip netns pids "h$2" | xargs kill "-$1"; }

echo "Each host sends its data once"
sent=()
for host in 1 2 3 4; do sent[host]=$("$CLUSTER_SENT" $host); done
CLUSTER_RANKS=2 FI_SHARP_AGGREGATION=require start once --sizes 4m --iterations 8
finish $job once '.aggregation.share == 1 and .aggregation.in_use == 4'
reduced=$(for host in 5 6 7 8; do status $host; done | jq --slurp 'map(.bytes_in) | add / 4')
((reduced >= 8 * 4194304 && reduced % 4194304 == 0))
for host in 1 2 3 4; do
  bytes=$(($("$CLUSTER_SENT" $host) - sent[host]))
  echo "Host $host has sent $bytes bytes for vectors of $reduced"
  ((bytes >= reduced && bytes * 100 <= reduced * 105))
done
expect 1 '^0$' grep -c . /run/once.log

echo "Chunks with stripes, of which only the short first stays on the hosts"
CLUSTER_RANKS=2 FI_SHARP_ALGO=allreduce:aggregated-halving start stripes --sizes 8000004 --iterations 2 --in-place --type float
finish $job stripes '.aggregation.share > 0.999 and .aggregation.share < 1'
FI_SHARP_AGGREGATORS=192.0.2.5:7410,192.0.2.6:7410 FI_SHARP_ALGO=allreduce:aggregated-halving start halves --sizes 8000004 --iterations 2
finish $job halves '.aggregation.share > 0.5 and .aggregation.share < 0.7'

echo "Two jobs at once, of which one waits for a stopped rank and then dies"
FI_SHARP_AGGREGATORS=192.0.2.5:7410,192.0.2.6:7410 start doomed --sizes 4m --iterations 1000000
doomed=$job
await_traffic 5
victim=$(ip netns pids h3)
kill -STOP "$victim"
FI_SHARP_AGGREGATORS=192.0.2.5:7410,192.0.2.7:7410 start other --sizes 8m --iterations 4 --type double --op max --in-place
finish $job other '.aggregation.share > 0.5 and .aggregation.share < 0.7'
await 5 '.sessions > 0'
kill -KILL "$victim"
if wait $doomed; then exit 1; fi
await 5 '.sessions == 0 and .memory_used == 0'
expect 0 'rank 2 ' timeout 60 grep -m 1 'rank 2 ' <(tail -n +1 -f /run/doomed.log)
expect 1 '^0$' grep -c aggregator /run/doomed.log

# Links that are limited keep the job running until all of the faults have come.
echo "Aggregators that are killed, stopped and cut off from one host, during calls in place"
for host in 1 2 3 4; do tc -n "h$host" qdisc add dev eth0 root tbf rate 400mbit burst 128k limit 8m; done
FI_SHARP_ALGO=allreduce:aggregated-ring FI_SHARP_AGGREGATOR_TIMEOUT=3s start faults --sizes 8m --iterations 20 --in-place --type float
await_traffic 7
signal KILL 5
signal STOP 6
ip -n h7 route add blackhole 192.0.2.2
finish $job faults '.aggregation.in_use == 1 and .aggregation.share > 0.2'
cat /run/faults.log
expect 0 '^3$' grep -c . /run/faults.log
for host in 5 6 7; do expect 0 '^1$' grep -c "the aggregator at 192.0.2.$host:7410 " /run/faults.log; done

echo "An aggregator that is named by an interface with an IPv6 address, and is drained during a call"
ip -n h8 link add enP1 type veth peer name enP2
ip -n h8 link set enP1 up
ip -n h8 link set enP2 up
ip -n h8 address add 2001:db8:1::8/128 dev enP1 nodad
tc -n h8 qdisc add dev enP1 root tbf rate 400mbit burst 128k limit 8m
for host in 1 2 3 4 8; do ip -n "h$host" address add "2001:db8::$host/64" dev eth0 nodad; done
for host in 1 2 3 4; do ip -n "h$host" route add 2001:db8:1::8 via 2001:db8::8; done
env -u FI_SHARP_LINK_RATE ip netns exec h8 "$aggregator" --listen enP1:7411 --list /run/drained >/dev/null 2>&1 &
drained=$!
until [[ -s /run/drained ]]; do kill -0 $drained && sleep 0.02 || exit 1; done
status() { ip netns exec h1 "$aggregator" status "$(</run/drained)" --json; }
await 8 '.megabits == 400'
FI_LOG_LEVEL=info FI_LOG_PROV=sharp FI_SHARP_AGGREGATORS=/run/drained FI_SHARP_ALGO=allreduce:aggregated-ring \
  start drained --sizes 8m --iterations 10 --in-place
await_traffic 8
kill -TERM $drained
wait $drained
finish $job drained '.aggregation.in_use == 0'
expect 0 '% of an allreduce .* on 4 hosts goes through 1 of 1 aggregators, with 400 Mb/s .* times as fast' cat /run/drained.log
expect 0 '^1$' grep -c 'the aggregator at \[2001:db8:1::8\]:7411 ' /run/drained.log

echo "Aggregators that are gone from the start"
export FI_SHARP_AGGREGATORS=192.0.2.5:7410,192.0.2.5:7411
start without --sizes 4m --iterations 1
finish $job without '.aggregation.share == 0'
expect 0 '^1$' grep -c . /run/without.log
expect 0 '192.0.2.5:7410 .*refused.*192.0.2.5:7411' cat /run/without.log
FI_SHARP_AGGREGATION=require expect 1 'FI_SHARP_AGGREGATION is require, and the aggregator at 192.0.2.5:7410' \
  /run/each "$bench" allreduce --sizes 4m --rendezvous 192.0.2.1:7399
