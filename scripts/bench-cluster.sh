#!/usr/bin/env bash
# Runs sharp-mpi-bench against Open MPI 5 on TCP, between the hosts of cluster.sh. With a rate, it adds
# the least time that the links allow, and sharp's time over that.
# Usage: bench-cluster.sh BUILD_DIR HOSTS RANKS_PER_HOST RATE [ARGUMENTS OF THE BENCHMARK]
#
# RATE is a number of mbit or gbit, such as 400mbit, or none.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
if (($# < 4)) || [[ ! $4 =~ ^(none|([0-9]+)([mg])bit)$ ]]; then
  sed -n 's/^# //p' "$0" | sed -n 3,4p >&2
  exit 2
fi
megabits=$((${BASH_REMATCH[2]:-0} * $([[ ${BASH_REMATCH[3]} == g ]] && echo 1000 || echo 1)))
build=$(realpath "$1") hosts=$2 per_host=$3
if [[ ! -v CLUSTER_SSH ]]; then
  # shellcheck source=scripts/dependencies.sh
  source "$here/dependencies.sh"
  OPEN_MPI=$(cd "$here/.." && conda_prefix openmpi-5) exec "$here/cluster.sh" "$hosts" "$4" "$0" "$@"
fi
shift 4

crowded=$((hosts * per_host > $(nproc)))
cores=$(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status | tr , '\n' | awk -F - '{ for (i = $1; i <= $NF; ++i) printf "%d ", i }')
((!crowded)) || cores=
list=$(seq --format "192.0.2.%g:$per_host" --separator , "$hosts")
export LD_LIBRARY_PATH=$OPEN_MPI/lib
# Without crowding each rank gets a core. The hosts share this machine's, so mpirun cannot bind them.
# shellcheck disable=SC2016
timeout -k 5 3600 "$OPEN_MPI/bin/mpirun" --allow-run-as-root --host "$list" --bind-to none \
  --prtemca plm_ssh_agent "$CLUSTER_SSH" --prtemca plm_ssh_no_tree_spawn 1 -x LD_LIBRARY_PATH \
  --mca pml ob1 --mca btl self,sm,tcp --mca mpi_yield_when_idle "$crowded" \
  bash -c 'read -ra cores <<<"$0"; exec ${0:+taskset -c "${cores[OMPI_COMM_WORLD_RANK]}"} "$@"' "$cores" \
  "$build/src/tools/sharp-run" "$build/src/mpi/sharp-mpi-bench-openmpi" --json "$@" </dev/null |
  jq --raw-output --unbuffered --argjson hosts "$hosts" --argjson each "$per_host" --argjson megabits "$megabits" '
    # What the busiest host must send or receive, in units of the size.
    (($hosts - 1) * $each) as $others
    | {allreduce: (2 * ($hosts - 1) / $hosts), bcast: 1, reduce: 1, allgather: $others, gather: $others,
       scatter: $others, reduce_scatter_block: $others, alltoall: ($others * $each)}[.case] as $factor
    | (if $factor and $megabits > 0 and $hosts > 1 then $factor * .size * 8 / $megabits else null end) as $bound
    | [.case, .size, .sharp_us, .mpi_us, .speedup, $bound // empty, .sharp_us / ($bound // empty)] | @tsv' |
  awk 'BEGIN { printf "%-22s%10s%14s%14s%10s%14s%12s\n", "Case", "Size", "sharp (us)", "MPI (us)", "Speed-up", "Bound (us)", "Over bound" }
    { printf "%-22s%10d%14.1f%14.1f%10.2f", $1, $2, $3, $4, $5; if (NF > 5) printf "%14.1f%12.2f", $6, $7; print ""; fflush() }'
