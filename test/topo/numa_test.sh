#!/usr/bin/env bash
# For a machine of 4 cores on 2 sockets, each with a NUMA node: ranks that are really pinned find
# their domains, and each one's shared memory lies on its own node. Usage: numa_test.sh SHARP_BENCH
set -euo pipefail
scratch=$(mktemp -d)
FI_SHARP_IFACE=lo FI_SHARP_LANES=shm FI_LOG_LEVEL=info FI_LOG_PROV=sharp \
  "$1" allreduce -n 4 -s 256k,1m --batches 100000 -i 1 >"$scratch/out" 2>&1 &
job=$!
trap 'kill "$job"; rm -rf "$scratch"' EXIT

# nodes_of PID: the NUMA nodes of the pages of its own segment, once it has slots in use.
nodes_of() {
  local file inode
  for file in "/proc/$1/fd/"*; do
    [[ $(readlink "$file") != "/memfd:sharp (deleted)" ]] || inode=$(stat -L -c %i "$file")
  done
  awk -v inode="${inode:-none}" '
    NR == FNR { if ($5 == inode) own[substr($1, 1, index($1, "-") - 1)] = 1; next }
    $1 in own { for (i = 2; i <= NF; ++i) if (split($i, part, "=") == 2 && part[1] ~ /^N[0-9]+$/) pages[part[1]] += part[2] }
    END { for (node in pages) { all = all node; total += pages[node] } if (total >= 16) print all }
  ' "/proc/$1/maps" "/proc/$1/numa_maps"
}

until grep -q 'are pinned to\|equally near' "$scratch/out"; do
  kill -0 "$job" || { cat "$scratch/out" && exit 1; }
  sleep 0.2
done
grep 'the 4 members on the host of rank 3 are pinned to .*2 NUMA nodes, 2 sockets' "$scratch/out"

read -ra ranks <<<"$(<"/proc/$job/task/$job/children")"
((${#ranks[@]} == 4))
ticks_of() { awk '{ print $14 + $15 }' "/proc/$1/stat"; }
# Automatic NUMA balancing looks at a process once in each second that it runs.
enough=$(($(ticks_of "${ranks[0]}") + 300))
while (($(ticks_of "${ranks[0]}") < enough)); do
  kill -0 "${ranks[0]}"
  sleep 0.5
done

for pid in "${ranks[@]}"; do
  until nodes=$(nodes_of "$pid") && [[ -n $nodes ]]; do
    kill -0 "$pid"
    sleep 0.2
  done
  core=$(sed -n 's/^Cpus_allowed_list:\s*//p' "/proc/$pid/status")
  echo "the rank on core $core has its pages on $nodes"
  [[ $nodes == "N$((core / 2))" ]]
done
