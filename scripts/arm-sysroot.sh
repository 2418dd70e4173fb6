#!/usr/bin/env bash
# Unpacks Debian's arm64 packages, with all that they depend on, and writes FOLDER/cross.ini for Meson.
# apt is given lists of its own, so the system's packages and architectures stay as they are.
# Usage: arm-sysroot.sh FOLDER PACKAGE...
set -euo pipefail
sysroot=$(readlink -m "$1")
shift
[[ ! -e $sysroot/cross.ini || $(head -n 1 "$sysroot/cross.ini") != "# $*" ]] || exit 0

echo "Downloading for arm64 with apt-get: $*" >&2
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
chmod 755 "$state"
mkdir -p "$state"/{lists,archives}/partial "$sysroot"
touch "$state/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
  -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends --yes "$@"
for package in "$state"/archives/*.deb; do dpkg --extract "$package" "$sysroot"; done

cat >"$sysroot/cross.ini" <<END
# $*
[constants]
sysroot = '$sysroot'

[binaries]
c = ['aarch64-linux-gnu-gcc', '--sysroot=' + sysroot]
cpp = ['aarch64-linux-gnu-g++', '--sysroot=' + sysroot]
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
pkgconfig = 'pkg-config'
exe_wrapper = ['qemu-aarch64', '-L', sysroot]

[properties]
sys_root = sysroot
pkg_config_libdir = [sysroot / 'usr/lib/aarch64-linux-gnu/pkgconfig', sysroot / 'usr/share/pkgconfig']

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
END
