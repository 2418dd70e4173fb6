#!/usr/bin/env bash
# Unpacks the Debian package in a scratch folder, and uses it from there. Usage: check-package.sh DEB
set -euo pipefail
deb=$(realpath "$1")
tests=$(realpath "$(dirname "$0")/../test")
"$tests/install_test.sh" dpkg-deb --extract "$deb"

# This enters a scratch folder, and defines `job`.
SHARP_TEST_MPI=openmpi-4
# shellcheck source=test/mpi/launch.sh
source "$tests/mpi/launch.sh"
dpkg-deb --extract "$deb" root
export PATH=$PWD/root/usr/bin:$PATH FI_SHARP_IFACE=lo
set -x

apt-get install --simulate --no-install-recommends "$deb" >/dev/null
[[ $(dpkg-deb --field "$deb" Depends) != *mpi* ]]
[[ $(dpkg-deb --field "$deb" Version) == $(pkg-config --modversion root/usr/lib/*/pkgconfig/sharp.pc) ]]

# Once the package is installed, libfabric finds the provider in this folder with no setting.
providers=$(pkg-config --variable=libdir libfabric)/libfabric
FI_PROVIDER_PATH=$PWD/root$providers timeout -k 5 60 fi_info -p sharp >out
grep --max-count=1 'provider: sharp' out

timeout -k 5 120 sharp-bench allreduce -n 4 -s 8,64k,1m -i 5 --batches 3

mpicc.openmpi -o sums "$tests/mpi/sums.c"
job 4 sharp-run --strict --report ./sums
[[ $(grep -cx right out) == 4 ]]
grep -E '^ +Allreduce +16 +0 ' err

# Each page formats without a warning, and has no table that was left as Markdown or as tbl's input.
for page in fi_sharp root/usr/bin/*; do
  LC_ALL=C.UTF-8 MANWIDTH=80 man --warnings --manpath=root/usr/share/man "${page##*/}" >out 2>err
  grep -E "^ +${page##*/} - " out
  if grep . err || grep -E '\|---|T\{' out; then exit 1; fi
done
