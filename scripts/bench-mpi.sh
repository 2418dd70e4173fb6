#!/usr/bin/env bash
# Runs sharp-mpi-bench against one MPI, on this host and on loopback only.
# Usage: bench-mpi.sh BUILD_DIR PEER RANKS [ARGUMENTS OF THE BENCHMARK]
#
# PEER is openmpi-4, openmpi-5, ucc, mpich-5, impi, or mpich-5-tcp, which puts both sides on
# libfabric's tcp. `./dev mpis` installs them. Two ranks get a core each.
set -euo pipefail
build=$(realpath "$1") peer=$2 ranks=$3
cache=$(realpath "$(dirname "$0")/../.cache")
shift 3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export FI_SHARP_IFACE=lo FI_TCP_IFACE=lo UCX_NET_DEVICES=lo UCX_TLS=self,sm,tcp
binding=$( ((ranks <= $(nproc))) && echo core || echo none)

case $peer in
openmpi-4) abi=openmpi mpirun=(mpirun.openmpi) ;;
openmpi-5 | ucc) abi=openmpi prefix=$cache/openmpi-5 mpirun=("$cache/openmpi-5/bin/mpirun") ;;
mpich-5 | mpich-5-tcp | impi) abi=mpich prefix=$cache/${peer%-tcp} mpirun=("$prefix/bin/mpiexec") ;;
*) echo "bench-mpi.sh: there is no peer $peer" >&2 && exit 2 ;;
esac
if [[ $abi == openmpi ]]; then
  mpirun+=(--allow-run-as-root --oversubscribe --bind-to "$binding")
  export OMPI_MCA_osc=^ucx OMPI_MCA_{btl,oob}_tcp_if_include=lo PRTE_MCA_prte_if_include=lo
else
  mpirun+=(-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1)
  [[ $peer == impi ]] || mpirun+=(-bind-to "$binding") # Intel's binds by itself.
  ln -s "$prefix/lib/libmpi.so.12" "$scratch/libmpich.so.12" # Debian's name for it.
fi
[[ ! -v prefix ]] || export LD_LIBRARY_PATH=$scratch:$prefix/lib
case $peer in
ucc) mpirun+=(--mca coll_ucc_enable 1 --mca coll_ucc_priority 100) ;;
impi) export I_MPI_ROOT=$prefix FI_PROVIDER_PATH=$prefix/lib FI_PROVIDER=tcp ;;
mpich-5-tcp)
  export MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 FI_PROVIDER=tcp FI_SHARP_PEER_PROVIDER=tcp FI_SHARP_LANES=peer
  ;;
esac
timeout -k 5 1200 "${mpirun[@]}" -n "$ranks" "$build/src/tools/sharp-run" "$build/src/mpi/sharp-mpi-bench-$abi" "$@" </dev/null
