#!/usr/bin/env bash
# Checks sharp on one GPU, under real NCCL and under MPI. Usage: run [FOLDER FOR LOGS AND TRACES]
#
# scripts/gpu-bundle.sh copies this into a bundle, from which it runs. All traffic stays on loopback.
set -euo pipefail
bundle=$(dirname "$(readlink -f "$0")")
readonly LIMIT=120            # Seconds for one job.
readonly LONGEST=$((4 << 20)) # Bytes. gpu-nccl makes a longer call of each kind.

# NCCL is too large to travel. After the caller's folders come those of PyTorch's wheel and of CUDA.
wheel=$(python3 -c 'import nvidia.nccl as n; print(list(n.__path__)[0] + "/lib")' 2>/dev/null || true)
export LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}${wheel:+:$wheel}
LD_LIBRARY_PATH+=:/usr/local/cuda/lib64:/usr/local/cuda/lib:/usr/local/nvidia/lib64
export PATH=$bundle/bin:$PATH

gpu-nccl # It fails if there is no GPU or no NCCL.
mkdir -p "${1:-/tmp}"
results=$(mktemp -d "$(readlink -f "${1:-/tmp}")/sharp-gpu-XXXXXX")
empty=$results/empty
mkdir "$empty"

# Neither the caller's settings nor an installed sharp may take part.
unset "${!NCCL_@}" "${!FI_@}" "${!SHARP_@}" "${!OMPI_@}" "${!OPAL_@}" "${!PMIX_@}"
export FI_PROVIDER_PATH=$empty FI_SHARP_IFACE=lo FI_SHARP_LANES=shm,peer

# nccl_job FOLDER [SETTING...]: runs gpu-nccl as two nodes, with the manual's settings and those.
nccl_job() (
  local folder=$1 rank ranks=()
  shift
  # shellcheck source=/dev/null
  source "$bundle/share/nccl-settings.sh"
  # With host names of their own the ranks are two nodes, which may have the same GPU. They must not
  # find that they share an NVLink fabric. NCCL's host memory from cuMem needs NUMA, which containers lack.
  export NCCL_SOCKET_IFNAME=lo NCCL_MNNVL_ENABLE=0 NCCL_NVLS_ENABLE=0 NCCL_CUMEM_HOST_ENABLE=0 \
    NCCL_RAS_ENABLE=0 NCCL_IB_DISABLE=1 NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,NET,ENV,GRAPH,TUNING
  for rank in 0 1; do
    env {NCCL_HOSTID,FI_SHARP_HOST_ID}"=node$rank" "PMI_RANK=$rank" PMI_SIZE=2 \
      "FI_SHARP_TRACE=$folder/trace" "NCCL_DEBUG_FILE=$folder/nccl$rank.txt" "$@" \
      timeout -k 5 "$LIMIT" gpu-nccl "$rank" "$folder" >"$folder/node$rank.log" 2>&1 &
    ranks+=($!)
  done
  trap 'kill "${ranks[@]}" 2>/dev/null || true; wait' EXIT
  wait "${ranks[0]}" && wait "${ranks[1]}"
)

with_manual() {
  nccl_job "$1" "NCCL_TOPO_DUMP_FILE=$results/topology.xml" && check-trace.sh "$1/trace" "net=$LONGEST"
}

# With no ring to fall back on, NCCL has to use CollNet.
with_chain() {
  nccl_job "$1" NCCL_ALGO=allreduce:collnetchain && check-trace.sh "$1/trace" {allreduce,net}"=$LONGEST"
}

# Only CollnetDirect has an allgather and a reduce-scatter, and NCCL allows it only with an NVSwitch. A node
# of one GPU sends nothing through that, so it is enough to add one to the topology that NCCL has found.
with_direct() {
  sed -e '/<nvlink /d' -e 's|\(<gpu .*\)/>|\1></gpu>|' \
    -e 's|<gpu [^>]*>|&<nvlink target="ffff:ff:ff.0" count="1" tclass="0x068000"/>|' \
    "$results/topology.xml" >"$1/topology.xml" &&
    nccl_job "$1" "NCCL_TOPO_FILE=$1/topology.xml" 'NCCL_ALGO=collnetdirect;broadcast:ring' &&
    check-trace.sh "$1/trace" {allreduce,allgather,reduce_scatter,net}"=$LONGEST"
}

# The bundle's Open MPI starts no other host, and so needs no ssh. hwloc and PMIx are kept from the
# machine's plugins, which are for other releases.
with_mpi() {
  OPAL_PREFIX=$bundle OPAL_PKGDATADIR=$bundle/share/openmpi OMPI_MCA_mca_base_component_path=$bundle/lib/openmpi \
    OPAL_SYSCONFDIR=$empty HWLOC_PLUGINS_PATH=$empty PMIX_MCA_mca_base_component_path=$empty \
    PMIX_MCA_pcompress_base_silence_warning=1 \
    timeout -k 5 "$LIMIT" orterun --allow-run-as-root --oversubscribe --bind-to none --host localhost:2 -n 2 \
    --mca plm isolated --mca oob_tcp_if_include lo --mca btl_vader_single_copy_mechanism none \
    sharp-run --strict --trace "$1/trace" gpu-mpi-buffers >"$1/mpi.log" 2>&1 </dev/null
}

failures=0
# check FUNCTION DESCRIPTION
check() {
  local folder=$results/${1#with_} status=0
  mkdir "$folder"
  "$1" "$folder" || status=$?
  if ((status == 0)); then
    echo "passed: $2"
    return
  fi
  ((++failures))
  echo "FAILED: $2$( ((status != 124)) || echo ", which did not end in $LIMIT s")"
  grep --no-messages --no-filename --max-count=5 'NCCL WARN' "$folder"/nccl?.txt || true
  find "$folder" -name '*.log' -size +0 -exec tail --verbose --lines=20 {} +
}

check with_manual "NCCL with the manual's settings"
check with_chain "NCCL with allreduce on CollNet"
check with_direct "NCCL with allreduce, allgather and reduce-scatter on CollNet"
check with_mpi "MPI on device and host buffers"
echo "The logs and traces are in $results."
((failures == 0))
