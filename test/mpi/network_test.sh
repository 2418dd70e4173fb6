#!/usr/bin/env bash
# Transfers between hosts go on MPI's own calls, and no other network stack is loaded.
# Usage: network_test.sh MPI_TESTS
set -euo pipefail
here=$(realpath "$(dirname "$0")")
# shellcheck source=test/mpi/launch.sh
source "$here/launch.sh"
read -ra link <<<"${FFLAGS:-}"
"mpicc.$abi" "${link[@]}" -o network "$here/network.c"
"mpicc.$abi" -shared -fPIC -o counter.so "$here/request_counter.c"
# MPI then uses its network code too.
export OMPI_MCA_btl=self,tcp UCX_NET_DEVICES=lo
[[ $SHARP_TEST_MPI != mpich-* ]] || export MPIR_CVAR_NOLOCAL=1

# on_two_hosts [SETTING...] SCENARIO
on_two_hosts() {
  local rank=(env "LD_PRELOAD=$PWD/counter.so" "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0" "${@:1:$#-1}")
  local program=("$SHARP_RUN" --strict ./network "${@: -1}")
  job 1 "${rank[@]}" FI_SHARP_HOST_ID=a "${program[@]}" : -n 1 "${rank[@]}" FI_SHARP_HOST_ID=b "${program[@]}"
  expect 0 '^2$' grep -c '^right$' out
}

# 100 short sums take a message each, and the 4 MiB go whole in pieces longer than a frame.
expect_on_mpi() {
  expect 0 '^true$' jq --slurp 'if length == 2 and all(.sends > 100 and .sends < 150 and .bytes > 4194304 and
    .bytes < 4400000 and .longest > 200000 and .pending == 0) then true else . end' <(grep '^{' out)
  expect 1 '^0$' grep -ciE 'warn|sharp' <(cat out err)
}

job 2 ./network sums
alone=$(grep --max-count=1 '^loaded:' out)
on_two_hosts sums
expect_on_mpi
expect 0 '^2$' grep -cxF "$alone" out

echo "On one host, MPI carries only the join"
job 2 env "LD_PRELOAD=$PWD/counter.so" "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0" FI_LOG_LEVEL=info FI_LOG_PROV=sharp \
  "$SHARP_RUN" --strict ./network sums
expect 0 '^true$' jq --slurp 'length == 2 and all(.sends < 10 and .pending == 0)' <(grep '^{' out)
expect 0 'the verbs lane is off' cat err

echo "A named inner provider carries them instead"
on_two_hosts FI_SHARP_PEER_PROVIDER=tcp sums
expect 0 '^2$' grep -c '^loaded: libfabric.so.1 .* libsharp-fi.so$' out
expect 1 '^0$' grep -c '^{' out

echo "Threads, and ranks that disagree, with everything on MPI"
export FI_SHARP_LANES=peer SHARP_MPI_JOIN_AFTER=0
taken 2 "$1" threads keeps-mpi-moving disagreement calls-in-finalize
expect_trace '(.lanes | keys) == ["peer"]'
expect 0 ',mpi$|,mpi,' "$SHARP_TRACE" export --format csv --run all trace
if [[ $SHARP_TEST_MPI == openmpi-5 ]]; then
  job 3 "${with_ulfm[@]}" "$SHARP_RUN" --report "$1" death
  expect 0 '^  Barrier +2 ' cat err
fi
unset FI_SHARP_LANES

[[ $SHARP_TEST_MPI != openmpi-4 ]] || exit 0
scenarios=(sessions)
[[ $SHARP_TEST_MPI == impi ]] || scenarios+=(sessions-and-world) # It refuses MPI_Init in a session.
for scenario in "${scenarios[@]}"; do
  echo "$scenario"
  on_two_hosts "$scenario"
  expect_on_mpi
done
