#!/usr/bin/env bash
# Jobs between network namespaces that have misleading interfaces: a late rank, a death and partitions.
# Under MPICH, whose launcher reaches its ranks without a network. It needs root.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
[[ ${1:-} == --inside ]] || exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" --inside
here=$(realpath "$(dirname "$0")")
mount -t tmpfs none /run
# shellcheck source=test/mpi/launch.sh
source "$here/launch.sh"
read -ra link <<<"${FFLAGS:-}"
mpicc.mpich "${link[@]}" -o network "$here/network.c"
unset FI_SHARP_IFACE
export FI_SHARP_CUTOFF=4s MPIR_CVAR_NOLOCAL=1 UCX_TLS=self,tcp UCX_NET_DEVICES=eth0
# UCX 1.13 can fail an assertion of its own when a peer dies during a PUT on TCP.
export UCX_TCP_PUT_ENABLE=n

# Before its real interface, each host has a container bridge with an address that all have, and
# one with its own address in a subnet that leads nowhere.
ip link set lo up
ip link add switch up type bridge
for host in {1..8}; do
  ip netns add "h$host"
  ip -n "h$host" -batch - <<END
link set lo up
link add docker0 up type veth peer name inside
link set inside up
address add 198.51.100.1/24 dev docker0
link add dead0 up type veth peer name end
link set end up
address add 203.0.113.$host/24 dev dead0
END
  ip link add "port$host" master switch up type veth peer eth0 netns "h$host"
  ip -n "h$host" -batch - <<<"address add 192.0.2.$host/24 dev eth0
link set eth0 up"
done
for host in {1..8}; do
  until [[ $(ip -n "h$host" link show eth0) == *'state UP'* ]]; do sleep 0.1; done
done

# start NAME FIRST_HOST ARGUMENTS...: a job on that host and the next, which writes to the file NAME.
declare -A jobs
start() {
  # The shell keeps a death from the launcher, which would end the job.
  local rank=(sh -c 'trap : USR1; "$@"; true' sh "$SHARP_RUN" --strict --report ./network "${@:3}")
  timeout -k 5 60 "${mpirun[@]}" -disable-auto-cleanup -n 1 ip netns exec "h$2" "${rank[@]}" : \
    -n 1 ip netns exec "h$(($2 + 1))" "${rank[@]}" >"$1" 2>&1 </dev/null &
  jobs[$1]=$!
}

# await NAME PATTERN
await() {
  while ! grep -qE "$2" "$1" && kill -0 "${jobs[$1]}" 2>/dev/null; do sleep 0.1; done
  expect 0 "$2" cat "$1"
}

# They mostly wait, so they run side by side.
start late 1 late
start death 3 endless 1048576 return
start short 5 endless 1 return
start long 7 endless 1048576
for name in death short long; do await "$name" '^rank 0 is' && await "$name" '^rank 1 is'; done
ip link set port6 nomaster
ip link set port8 nomaster
victim=$(sed -n 's/^rank 1 is process //p' death)
kill -KILL "$victim"

await death 'rank 1 has died|lane to rank 1'
await death '^returned an error'
await short 'rank . is cut off'
await short '^returned an error'
await long '^sharp: .*rank . is cut off'

wait "${jobs[late]}" || { cat late && exit 1; }
expect 0 '^2$' grep -c '^right$' late
expect 0 '^  Allreduce +204 ' cat late
