#!/usr/bin/env bash
# Installs a build into a scratch folder, and uses it from there. Usage: install_test.sh MESON BUILD_DIR
set -euo pipefail
shopt -s nullglob
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
"$1" install -C "$2" --no-rebuild --quiet --destdir "$root"
provider=$(find "$root" -path '*/libfabric/libsharp-fi.so')
bench=$(find "$root" -name sharp-bench)
trace=$(find "$root" -name sharp-trace)
header=$(find "$root" -path '*/sharp/ext.h')

set -x
[[ $(nm --dynamic --defined-only --format=just-symbols "$provider") == fi_prov_ini ]]
needed=$(readelf --dynamic "$provider")
[[ $needed != *@(ibverbs|libuc)* ]] # Both are loaded at run time.
read -ra flags <<<"$(pkg-config --cflags libfabric)"
cc -std=c99 -Wall -Werror -fsyntax-only "${flags[@]}" -x c "$header"
FI_SHARP_TRACE=$root/traces env -u FI_PROVIDER -u FI_PROVIDER_PATH ASAN_OPTIONS=detect_leaks=0 timeout -k 5 120 "$bench" allreduce -n 2 -s 8 -i 10 | grep -E '^8 .* shm'
"$trace" summary "$root/traces" | grep -E '^ +allreduce'

# The other libraries export only their entry points, and the interposers bring none with them.
exports_only() {
  local symbols
  symbols=$(nm --dynamic --defined-only --format=just-symbols "$1")
  [[ -n $symbols && $(grep -cvE "$2" <<<"$symbols") == 0 ]]
}
for plugin in "${provider%/*}"/../libnccl-net-sharp.s[o]; do
  exports_only "$plugin" '^nccl(Coll)?NetPlugin_v(8|9|1[012])$'
done
for interposer in "${provider%/*}"/../libsharp-mpi-*.so; do
  exports_only "$interposer" '^(P?MPI|mpi)_'
  needed=$(readelf --dynamic "$interposer")
  [[ $needed != *@(libmpi|libfabric|libstdc++|libfmt)*.so* ]]
done
