#!/usr/bin/env bash
# What must hold under every MPI. Usage: interposer_test.sh MPI_TESTS BENCH
set -euo pipefail
here=$(realpath "$(dirname "$0")")
# shellcheck source=test/mpi/launch.sh
source "$here/launch.sh"
tests=$1 bench=$2

scenarios=(reduction-twins layout-twins handed-back no-data keeps-mpi-moving awkward-buffers first-call-joins disagreement calls-in-finalize)
[[ $abi == openmpi ]] || scenarios+=(large-counts)
taken 3 --report "$tests" "${scenarios[@]}"
expect_trace '(.lanes | keys) == ["shm"]'
for reason in 'datatype that' intercommunicator 'communicator of one rank' 'invalid arguments'; do
  expect 0 "^  .* [0-9]+ .*$reason" cat err
done
expect 0 'sharp: MPI_Allreduce: .* on rank . of 3 failed' cat err
expect_row Scatter '[1-9][0-9]+' 0
expect_row Ibarrier 0 3
expect_row Neighbor_allgather 0 3
expect_row All '[1-9][0-9]+' '[1-9][0-9]+'

twins=(pair-twins user-op-twins vector-twins request-twins)
requests=(mixed-requests many-requests progress-in-other-calls requests-never-wait freed-while-pending persistent-in-any-order)
if has_progress_hook; then
  taken 3 --report "$tests" "${twins[@]}" "${requests[@]}" rank-order-twins
  expect_row Ialltoallw '[1-9][0-9]+' 0
  expect_row Barrier_init '[1-9][0-9]+' 0
  on_hosts 2 "$tests" threads-with-requests "${twins[@]}" "${requests[@]}"
  on_hosts '1 1' "$tests" vector-twins "${requests[@]}"
else
  # These libraries do not give up a crowded core, so most of it runs on two ranks.
  taken 2 --report "$tests" "${twins[@]}" "${requests[@]}"
  expect_row Ialltoallw 0 '[1-9][0-9]*' 'no progress hook'
  expect_row Barrier_init 0 '[1-9][0-9]*' 'no progress hook'
  on_hosts '2 1' "$tests" rank-order-twins
fi
if [[ $abi == openmpi ]]; then
  on_hosts 5 "$tests" rank-order-twins vector-twins
  on_hosts '3 1 2' "$tests" rank-order-twins "${twins[@]}" persistent-in-any-order
fi

if has_progress_hook; then
  echo "The benchmark, whose calls are taken"
  job 2 "$SHARP_RUN" --report "$bench" extended iallreduce ialltoallw scan_init --sizes 4k --batches 1 --json
  expect 0 '^true$' jq --slurp 'length == 13 and all(.sharp_us > 0 and .mpi_us > 0)' out
  for call in Alltoallw Exscan Allreduce Iallreduce Ialltoallw Scan_init; do expect_row "$call" '[1-9][0-9]*' 0; done
fi

echo "Ranks that disagree on the parts of a vector collective, and on requests"
job 2 "$SHARP_RUN" "$tests" mismatches
[[ $SHARP_TEST_MPI != openmpi-4 ]] || job 3 "$SHARP_RUN" "$tests" mismatched-parts # Each takes 0.5 s.

echo "Every communicator has a group from its first call, and only MPI_COMM_WORLD joins"
scenarios=(every-constructor merged-communicator handle-reused-after-callback disagreement-on-duplicate)
taken 3 "$tests" "${scenarios[@]}"
expect_trace '.joins.count == 3'
job 3 "$SHARP_RUN" "$tests" "${scenarios[@]}" # Untraced, groups are made only at the first call.

taken 2 "$tests" threads cached-calls shared-buffers many-communicators
expect 0 zcopy "$SHARP_TRACE" export --format csv --run all trace
# Short collectives take another path when nothing is traced.
job 2 "$SHARP_RUN" --report "$tests" cached-calls layout-twins disagreement
expect_row Allreduce '[1-9][0-9]{3}' 0
if [[ $SHARP_TEST_MPI != openmpi-4 ]]; then
  taken 2 --report "$tests" sessions
  expect_row Barrier 1 0
fi
[[ $SHARP_TEST_MPI != *-5 ]] || taken 2 "$tests" sessions sessions-left-open sessions # These can start again.

warnings=(-Wall -Wextra -Werror)
[[ $abi == openmpi ]] || warnings=(-w) # MPICH's module declares no interface for calls with buffers.
for source in communicators.f90 collectives.f90; do
  "mpifort.$abi" "${warnings[@]}" ${FFLAGS:+"$FFLAGS"} -o fortran "$here/$source"
  if [[ $SHARP_TEST_MPI == impi ]]; then taken 2 ./fortran older; else taken 2 ./fortran; fi
done

echo "Every call in every form, through each of Fortran's interfaces"
# Open MPI 4 has the persistent calls only as an extension, and Open MPI 5 only without it.
case $SHARP_TEST_MPI in
openmpi-4) compile=(mpifort.openmpi -DEXTENSION) libraries=() ;;
openmpi-5) compile=(gfortran "-I$prefix/include") libraries=("-L$prefix/lib" -lmpi_{usempif08,usempi_ignore_tkr,mpifh}) ;;
*) compile=(mpifort.mpich) libraries=() ;;
esac
# mpif.h declares no interfaces, so a buffer's type differs from call to call.
"${compile[@]}" -w -fallow-argument-mismatch -ffree-line-length-none ${FFLAGS:+"$FFLAGS"} -o every_form \
  "$here/every_form.F90" "${libraries[@]}"
# Intel MPI's mpi_f08 has another ABI, and MPICH 4.0's counts the requests of an array from 0.
interfaces=$(has_progress_hook && echo 3 || echo 2)
job 2 "$SHARP_RUN" --report ./every_form "$interfaces"
for call in Barrier Bcast {Allgather,Gather,Scatter,Alltoall}{,v} Alltoallw Allreduce Reduce{,_scatter,_scatter_block} Scan Exscan; do
  expect_row "$call" $((2 * interfaces)) 0
  if has_progress_hook; then
    expect_row "I${call,}" $((2 * interfaces)) 0
    expect_row "${call}_init" $((4 * interfaces)) 0
  else
    expect_row "I${call,}" 0 $((2 * interfaces)) 'no progress hook'
  fi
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
expect_row Allreduce 8 0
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
    job 4 "${with_ulfm[@]}" "$SHARP_RUN" --report "$tests" "$scenario"
    expect_row Barrier "$(grep -c '^{' out)" 0
  done
  echo "sharp on FI_PROVIDER_PATH is left alone by MPI's own choice of transport"
  (
    unset OMPI_MCA_pml OMPI_MCA_btl
    UCX_NET_DEVICES=lo FI_PROVIDER_PATH=$SHARP_PROVIDERS FI_SHARP_TRACE=unasked job 2 ./sums
  )
  [[ ! -e unasked ]]
  expect 1 '^0$' grep -c sharp err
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
