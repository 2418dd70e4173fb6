#!/usr/bin/env bash
# Runs a command on real libibverbs without RDMA hardware. Usage: run-in-guest.sh COMMAND [ARGUMENTS]
#
# QEMU emulates a machine that boots Debian's kernel, sees this one's files read-only, and has no
# network card. It has two Soft-RoCE devices at the ends of one cable: rxe0 on veth0, rxe1 on veth1.
# Variables that start with FI_, UCX_ or SHARP_ are passed in. The exit status is the command's, or
# 125 if the guest fails. It has 2 cores, or with SHARP_GUEST_NUMA=1, 2 sockets of 2 cores and a NUMA node each.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
here=$(dirname "$(readlink -f "$0")")
kernel=$(readlink -m "$here/../../.cache/guest-kernel")
run=$(mktemp -d)
trap 'rm -rf "$run"' EXIT

# The kernel is unpacked, never installed. `run-in-guest.sh --prepare` does only this.
if [[ ! -d $kernel ]]; then
  package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2}')
  echo "Downloading with apt-get: ${package:?run apt-get update first}" >&2
  chmod 777 "$run"
  (cd "$run" && apt-get download -qq "$package")
  mkdir -p "$kernel.part"
  dpkg --extract "$run"/*.deb "$kernel.part"
  depmod --basedir "$kernel.part" "${package#linux-image-}"
  mv "$kernel.part" "$kernel"
fi
[[ $1 != --prepare ]] || exit 0
release=$(ls "$kernel/lib/modules")

mkdir -p "$run"/{shared,initrd/{bin,modules}}
cp /bin/busybox "$run/initrd/bin/"
cp "$here/init.sh" "$run/initrd/init"
modprobe --config /dev/null --dirname "$kernel" --set-version "$release" --all --show-depends \
  virtio_pci 9pnet_virtio 9p overlay crc32_generic rdma_rxe rdma_ucm veth sch_netem |
  awk '$1 == "insmod" && !seen[$2]++ {printf "%03d %s\n", ++n, $2}' |
  while read -r number file; do cp "$file" "$run/initrd/modules/$number.ko"; done
(cd "$run/initrd" && find . | cpio --quiet --create --format=newc) >"$run/initrd.cpio"

cp "$here/devices.sh" "$run/shared/"
{
  for name in PATH "${!FI_@}" "${!UCX_@}" "${!SHARP_@}"; do printf 'export %s=%q\n' "$name" "${!name}"; done
  printf 'cd %q &&' "$PWD"
  printf ' %q' "$@"
} >"$run/shared/command.sh"

cores=(-smp 2)
if [[ -n ${SHARP_GUEST_NUMA:-} ]]; then
  cores=(-smp "4,sockets=2,cores=2")
  for node in 0 1; do
    cores+=(-object "memory-backend-ram,id=m$node,size=1536M" -numa "node,memdev=m$node,cpus=$((2 * node))-$((2 * node + 1))")
  done
fi

share() { echo "local,mount_tag=$1,path=$2,security_model=none,multidevs=remap"; }
timeout -k 5 "${SHARP_GUEST_TIMEOUT:-500}" qemu-system-x86_64 -nodefaults -no-user-config -display none \
  -no-reboot -nic none -accel tcg,thread=multi -cpu max "${cores[@]}" -m 3G \
  -kernel "$kernel/boot/vmlinuz-$release" -initrd "$run/initrd.cpio" -serial "file:$run/console" \
  -append "console=ttyS0 loglevel=4 panic=-1 mitigations=off no_timer_check tsc=reliable cryptomgr.notests" \
  -virtfs "$(share root /),readonly=on" -virtfs "$(share shared "$run/shared")" </dev/null || true

cat "$run/shared/output" || true
[[ ! -s $run/shared/status ]] || exit "$(<"$run/shared/status")"
tail -n 40 "$run/console" >&2
echo "run-in-guest.sh: the guest has crashed or timed out" >&2
exit 125
