#!/usr/bin/env bash
# Makes the guest's two Soft-RoCE devices.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
cd /proc/sys/net
echo 0 >ipv6/conf/default/accept_dad
echo 20000 >core/netdev_max_backlog # Long writes overflow the default.
# Both addresses are local, so each end must accept the other's and answer only for its own.
echo 1 >ipv4/conf/all/accept_local
echo 1 >ipv4/conf/all/arp_ignore

ip link set lo up
ip link add veth0 type veth peer name veth1
for end in 0 1; do
  ip address add "198.51.100.$((end + 1))/24" dev "veth$end"
  ip link set "veth$end" mtu 9000 up
  rdma link add "rxe$end" type rxe netdev "veth$end"
done
