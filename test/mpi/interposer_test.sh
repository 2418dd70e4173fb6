#!/usr/bin/env bash
# What must hold under every MPI. Usage: interposer_test.sh MPI_TESTS
set -euo pipefail
here=$(realpath "$(dirname "$0")")
# shellcheck source=test/mpi/launch.sh
source "$here/launch.sh"
tests=$1

scenarios=(reduction-twins layout-twins handed-back keeps-mpi-moving awkward-buffers first-call-joins disagreement calls-in-finalize)
[[ $abi == openmpi ]] || scenarios+=(large-counts)
taken 3 --report "$tests" "${scenarios[@]}"
expect_trace '(.lanes | keys) == ["shm"]'
for reason in 'user-defined op' 'datatype that' intercommunicator 'no data' 'one rank' 'invalid arguments'; do
  expect 0 "^  .* [0-9]+  .*$reason" cat err
done
expect 0 'sharp: MPI_Allreduce: .* on rank . of 3 failed' cat err
expect 0 '^  Scatter +[1-9][0-9]+ +0$' cat err

echo "Every communicator has a group from its first call, and only MPI_COMM_WORLD joins"
scenarios=(every-constructor merged-communicator handle-reused-after-callback disagreement-on-duplicate)
taken 3 "$tests" "${scenarios[@]}"
expect_trace '.joins.count == 3'
job 3 "$SHARP_RUN" "$tests" "${scenarios[@]}" # Untraced, groups are made only at the first call.

taken 2 "$tests" threads cached-calls shared-buffers many-communicators
expect 0 zcopy "$SHARP_TRACE" export --format csv --run all trace
# Short collectives take another path when nothing is traced.
job 2 "$SHARP_RUN" --report "$tests" cached-calls layout-twins disagreement
expect 0 '^  Allreduce +[1-9][0-9]{3} ' cat err
if [[ $SHARP_TEST_MPI != openmpi-4 ]]; then
  taken 2 --report "$tests" sessions
  expect 0 '^  Barrier +1 +0$' cat err
fi
[[ $SHARP_TEST_MPI != *-5 ]] || taken 2 "$tests" sessions sessions-left-open sessions # These can start again.

warnings=(-Wall -Wextra -Werror)
[[ $abi == openmpi ]] || warnings=(-w) # MPICH's module declares no interface for calls with buffers.
for source in communicators.f90 collectives.f90; do
  "mpifort.$abi" "${warnings[@]}" ${FFLAGS:+"$FFLAGS"} -o fortran "$here/$source"
  if [[ $SHARP_TEST_MPI == impi ]]; then taken 2 ./fortran older; else taken 2 ./fortran; fi
done

echo "Collectives in delete callbacks, and many buffers"
job 2 "$SHARP_RUN" --report "$tests" collectives-in-callbacks many-buffers
expect_reported

# The sanitizer's library must be linked by whatever loads the instrumented interposer.
read -ra link <<<"${FFLAGS:-}"
"mpicc.$abi" "${link[@]}" -o sums "$here/sums.c"
echo "Another PMPI tool sees every call, and the provider still runs them"
"mpicc.$abi" -shared -fPIC -o tool.so "$here/counting_tool.c"
# The tool is preloaded into sharp-run too, which may itself be built with ASan.
with_tool=(env "LD_PRELOAD=$PWD/tool.so" "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0")
job 2 "${with_tool[@]}" "$SHARP_RUN" --report ./sums
expect 0 '^2$' grep -c '^tool: 1 init, 4 allreduces, 1 free$' out
expect 0 '^  Allreduce +8 +0$' cat err
expect 1 '^0$' grep -c Barrier err
if [[ $abi == openmpi ]]; then
  job 2 "${with_tool[@]}" "$SHARP_RUN" --report ./fortran older
  expect_reported
  expect 0 '^2$' grep -c "^tool: Fortran's init" out
  expect 0 "^tool: Fortran's allreduce" cat out
fi

if [[ $SHARP_TEST_MPI == openmpi-5 ]]; then
  for scenario in revocation death; do
    echo "ULFM: $scenario"
    job 4 --with-ft ulfm "$SHARP_RUN" --report "$tests" "$scenario"
    expect 0 "^  Barrier +$(grep -c '^{' out) +0$" cat err
  done
  echo "sharp on FI_PROVIDER_PATH is left alone by MPI's own choice of transport"
  (
    unset OMPI_MCA_pml OMPI_MCA_btl
    UCX_NET_DEVICES=lo FI_PROVIDER_PATH=$SHARP_PROVIDERS FI_SHARP_TRACE=unasked job 2 ./sums
  )
  [[ ! -e unasked ]]
  expect 1 '^0$' grep -c sharp err
fi

# Intel MPI has one too, but no header for it.
if [[ $abi == mpich && -e $prefix/../mpich-5/include/mpi_abi.h ]]; then
  echo "A library of the standard ABI runs the job itself"
  cc -include "$prefix/../mpich-5/include/mpi_abi.h" -o standard \
    -x c <(sed '/<mpi.h>/d' "$here/sums.c") -x none "$prefix/lib/libmpi_abi.so.1" -Wl,-rpath,"$prefix/lib"
  job 2 "$SHARP_RUN" ./standard
  expect 0 '^2$' grep -c '^right$' out
  expect 0 '^1$' grep -c "^sharp: using MPI's own collectives, since .* does not fit" err
  expect 3 'does not fit' "$SHARP_RUN" --strict ./standard
fi

# MPI's own traffic over the provider, with the twins to make some.
case $SHARP_TEST_MPI in
openmpi-4) export OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi OMPI_MCA_mtl_ofi_provider_include=sharp OMPI_MCA_btl=self ;;
openmpi-5) export OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi OMPI_MCA_btl=self ;;
mpich-5) export MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 ;;
impi)
  I_MPI_OFI_LIBRARY=$(pkg-config --variable=libdir libfabric)/libfabric.so.1
  export I_MPI_FABRICS=ofi I_MPI_OFI_LIBRARY_INTERNAL=0 I_MPI_OFI_LIBRARY FI_PROVIDER_PATH=
  ;;
*) exit 0 ;; # Debian builds its MPICH on UCX.
esac
FI_PROVIDER=sharp taken 2 "$tests" layout-twins keeps-mpi-moving
expect_trace '.point_to_point | .sent.bytes > 1000000 and .received.bytes > 1000000'
