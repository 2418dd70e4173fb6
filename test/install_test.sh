#!/usr/bin/env bash
# Installs sharp into a scratch folder, and uses it from there. Usage: install_test.sh COMMAND...
# The command installs into the folder that is appended to its arguments.
set -euo pipefail
shopt -s nullglob
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
"$@" "$root"
provider=$(find "$root" -path '*/libfabric/libsharp-fi.so')
bench=$(find "$root" -name sharp-bench)
trace=$(find "$root" -name sharp-trace)
header=$(find "$root" -path '*/sharp/ext.h')
pc=$(find "$root" -name sharp.pc)

set -x
[[ $(nm --dynamic --defined-only --format=just-symbols "$provider") == fi_prov_ini ]]
engine=${provider%/*}/../libsharp-engine.so
needed=$(readelf --dynamic "$engine")
[[ $needed != *@(ibverbs|libuc|libfabric.so)* ]] # They are loaded at run time, or by another.

# sharp.pc names the prefix that was configured, which is now below the scratch folder.
sed --in-place "s|^prefix=|&$root|" "$pc"
[[ $(pkg-config --variable=providerdir "$pc") == "${provider%/*}" ]]
read -ra flags <<<"$(pkg-config --cflags --libs "$pc")"
cc -std=c99 -Wall -Werror -fsyntax-only "${flags[@]}" -x c "$header" "${header%/*}/owner.h"
cc -Wall -Werror -o "$root/subscriber" "$(dirname "$0")/../examples/subscriber.c" "${flags[@]}"

FI_SHARP_TRACE=$root/traces env -u FI_PROVIDER -u FI_PROVIDER_PATH ASAN_OPTIONS=detect_leaks=0 timeout -k 5 120 "$bench" allreduce -n 2 -s 8 -i 10 | grep -E '^8 .* shm'
"$trace" summary "$root/traces" | grep -E '^ +allreduce'

# The unit starts the daemon that was installed, and nothing enables it.
unit=$(find "$root" -name sharp-aggregator.service -o -path '*.wants/*')
[[ $unit == */lib/systemd/system/sharp-aggregator.service && -f $unit ]]
aggregator=$root$(sed -n 's/^ExecStart=.* \([^ ]*\) .OPTIONS$/\1/p' "$unit")
[[ $("$aggregator" --version) == 'sharp-aggregator '* ]]

# The other libraries export only their entry points, and the interposers bring none with them.
exports_only() {
  local symbols
  symbols=$(nm --dynamic --defined-only --format=just-symbols "$1")
  [[ -n $symbols && $(grep -cvE "$2" <<<"$symbols") == 0 ]]
}
exports_only "$engine" '^sharp_(owner_|private_provider$)'
exports_only "${provider%/*}/../libsharp-client.so" '^sharp_client_'
[[ -f ${provider%/*}/../sharp/python/sharp_torch/__init__.py ]]
for plugin in "${provider%/*}"/../libnccl-net-sharp.s[o]; do
  exports_only "$plugin" '^nccl(Coll)?NetPlugin_v(8|9|1[012])$'
done
for interposer in "${provider%/*}"/../libsharp-mpi-*.so; do
  exports_only "$interposer" '^(P?MPIX?|mpix?)_'
  needed=$(readelf --dynamic "$interposer")
  [[ $needed != *@(libmpi|libfabric|libstdc++|libfmt)*.so* ]]
done
