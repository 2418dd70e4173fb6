#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process: lays a scratch layer over the host's files, and moves there.
set -e
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module" || echo "cannot load $module"; done

nine=trans=virtio,version=9p2000.L,msize=512000
mkdir /host /scratch /new
mount -t 9p -o "$nine,cache=loose,ro" root /host
mount -t tmpfs tmpfs /scratch
mkdir /scratch/files /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/files,workdir=/scratch/work overlay /new
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs devtmpfs /new/dev
mount --bind /new/dev/null /new/proc/kallsyms # libfabric would read it for seconds in every process.
mount -t tmpfs tmpfs /new/run
mkdir /new/run/shared /new/dev/shm
ln -s /proc/self/fd /new/dev/fd
mount -t 9p -o "$nine" shared /new/run/shared

# shellcheck disable=SC2016
exec switch_root /new /bin/bash -c 'cd /run/shared
  (ulimit -l unlimited && bash devices.sh && bash command.sh) </dev/null >output 2>&1
  echo $? >status
  busybox poweroff -f'
