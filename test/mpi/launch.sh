# Starts MPI jobs, on loopback only. Sourced, not run.
# shellcheck shell=bash disable=SC2034
#
# SHARP_TEST_MPI is openmpi-4, openmpi-5, mpich-4, mpich-5 or impi. SHARP_TEST_MPI_PREFIX is where
# it is installed, unless it is the system's. Programs are built against the system's, of that ABI.

# shellcheck source=test/support/expect.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/expect.sh"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
unset FI_PROVIDER FI_PROVIDER_PATH # The interposer must manage without.
export ASAN_OPTIONS=detect_leaks=0 # MPI leaks.
prefix=${SHARP_TEST_MPI_PREFIX:-}

case $SHARP_TEST_MPI in
openmpi-*)
  abi=openmpi
  mpirun=(mpirun.openmpi)
  [[ -z $prefix ]] || mpirun=("$prefix/bin/mpirun")
  mpirun+=(--allow-run-as-root --oversubscribe --bind-to none)
  export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader,tcp OMPI_MCA_mpi_yield_when_idle=1 \
    OMPI_MCA_{btl,oob}_tcp_if_include=lo PRTE_MCA_prte_if_include=lo
  [[ $SHARP_TEST_MPI == openmpi-4 ]] || OMPI_MCA_btl=self,sm,tcp
  ;;
*)
  abi=mpich
  mpirun=(mpiexec.mpich)
  [[ -z $prefix ]] || mpirun=("$prefix/bin/mpiexec")
  mpirun+=(-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1)
  export UCX_TLS=self,sm,tcp FI_TCP_IFACE=lo FI_SOCKETS_IFACE=lo MPIR_CVAR_ENABLE_HEAVY_YIELD=1 I_MPI_PIN=0
  ;;
esac

if [[ -n $prefix ]]; then
  # Debian has its own names for MPICH's libraries.
  ln -s "$prefix/lib/libmpi.so.12" libmpich.so.12
  ln -s "$prefix/lib/libmpifort.so.12" libmpichfort.so.12
  mpirun=(env "LD_LIBRARY_PATH=$scratch:$prefix/lib" "${mpirun[@]}")
fi
# The default algorithms of these fail some twins by themselves: a reduce in place at a root other
# than 0, and an allgather whose ranks have different datatypes. MPICH 5's never give up a crowded core.
case $SHARP_TEST_MPI in
mpich-*) export MPIR_CVAR_DEVICE_COLLECTIVES=none ;;
impi) export I_MPI_ADJUST_ALLGATHER=3 I_MPI_ROOT=$prefix FI_PROVIDER_PATH=$prefix/lib FI_PROVIDER=tcp ;;
esac
# On Intel's processors, Intel MPI's tuned algorithms hang in some twins and write to padding in others.
export I_MPI_TUNING_BIN=
# Others choose an allgatherv's algorithm, or cut up its parts, by a datatype that ranks need not share.
export OMPI_MCA_coll_tuned_use_dynamic_rules=1 OMPI_MCA_coll_tuned_allgatherv_algorithm=ring \
  MPIR_CVAR_ALLGATHERV_PIPELINE_MSG_SIZE=1000000000 I_MPI_ADJUST_ALLGATHERV=3

# After a death, the fence in Open MPI 5's MPI_Finalize hangs in one run of eight, with or without sharp.
with_ulfm=(--with-ft ulfm --mca async_mpi_finalize 1)

# Whether the interposer takes non-blocking and persistent calls.
has_progress_hook() {
  [[ $SHARP_TEST_MPI != mpich-4 && $SHARP_TEST_MPI != impi ]]
}

# job RANKS COMMAND...: leaves what it prints in $scratch/out and $scratch/err.
job() {
  if ! timeout --foreground -k 5 200 "${mpirun[@]}" -n "$@" >out 2>err </dev/null; then
    printf 'FAILED: %s\n' "$*"
    cat out err
    exit 1
  fi
}

# traced RANKS ARGUMENTS OF SHARP-RUN...: the same, and leaves the trace in $scratch/trace.
traced() {
  rm -rf trace
  job "$1" "$SHARP_RUN" --trace trace "${@:2}"
}

# expect_trace FILTER
expect_trace() {
  expect_json "$1" "$SHARP_TRACE" summary --run all trace
}

# Adds up JSON objects of counts.
sum_counts() {
  # shellcheck disable=SC2016
  jq --slurp --compact-output 'reduce (.[] | to_entries[]) as $e ({}; .[$e.key] += $e.value)'
}

# The calls that the ranks of the last job expected the provider to run, summed.
expected_calls() {
  grep '^{' out | sum_counts
}

# expect_row CALL TAKEN HANDED_BACK [WHY]: patterns for a row of the last job's report.
expect_row() {
  expect 0 "^  $1 +$2 +$3 +[0-9.]+ +[0-9.]+%${4:+ +.*$4}" cat err
}

# on_hosts "RANKS..." ARGUMENTS OF SHARP-RUN...: so many ranks on each simulated host. The report has just
# the expected calls as taken.
on_hosts() {
  local ranks host=0 parts=()
  echo "at $SECONDS s: hosts of ${*##*/}"
  for ranks in $1; do
    parts+=(: -n "$ranks" env "FI_SHARP_HOST_ID=$((host++))" "$SHARP_RUN" --report "${@:2}")
  done
  job "${parts[@]:2}"
  expect_reported
}

# The report of the last job, which need not have been traced, has just those as taken.
expect_reported() {
  local expected reported
  expected=$(expected_calls)
  reported=$(sed -nE 's/^  ([A-Z][a-z_]+) +([1-9][0-9]*) .*/{"\L\1": \2}/p' err |
    sed 's/"i/"/; s/_init//; s/bcast/broadcast/; s/alltoallw/alltoallv/; s/_scatter"/_scatterv"/; s/_block//' |
    sum_counts | jq 'del(.all)')
  expect 0 '^true$' jq --null-input "[$expected, $reported] | if .[0] != {} and .[0] == .[1] then true else . end"
}

# taken RANKS ARGUMENTS OF SHARP-RUN...: the provider ran just the calls that the program expected.
taken() {
  echo "at $SECONDS s: ${*##*/}"
  traced "$@"
  local expected
  expected=$(expected_calls)
  expect_trace "(.collectives | map_values(.calls)) as \$calls | if \$calls == $expected then true else \$calls end"
}
