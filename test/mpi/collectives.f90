! Each of the nine collectives through both of Fortran's interfaces. It prints what main.cpp does.
module older
  use mpi
  implicit none
  private
  public :: run_older
contains
  subroutine run_older()
    integer :: error, rank, ranks, one, i, absolute
    integer :: order(0:63), many(0:63)
    integer, volatile :: far
    integer(MPI_ADDRESS_KIND) :: address(1)
    double precision :: real_sum
    logical :: truth

    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    order = [(i, i=0, 63)]
    error = -1
    call MPI_Barrier(MPI_COMM_WORLD, error)
    if (error /= MPI_SUCCESS) error stop 'barrier'

    real_sum = 0.5d0
    call MPI_Allreduce(MPI_IN_PLACE, real_sum, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    if (nint(2*real_sum) /= ranks) error stop 'allreduce'
    call MPI_Reduce(rank == 1, truth, 1, MPI_LOGICAL, MPI_LOR, 0, MPI_COMM_WORLD, error)
    if (rank == 0 .and. .not. truth) error stop 'reduce'
    call MPI_Reduce_scatter_block(order, one, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    if (one /= rank*ranks) error stop 'reduce_scatter_block'
    call MPI_Allgather(rank, 1, MPI_INTEGER, many, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
    if (any(many(:ranks - 1) /= order(:ranks - 1))) error stop 'allgather'
    call MPI_Alltoall(order, 1, MPI_INTEGER, many, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
    if (any(many(:ranks - 1) /= rank)) error stop 'alltoall'
    call MPI_Gather(rank, 1, MPI_INTEGER, many, 1, MPI_INTEGER, 1, MPI_COMM_WORLD, error)
    if (rank == 1 .and. any(many(:ranks - 1) /= order(:ranks - 1))) error stop 'gather'
    call MPI_Scatter(order, 1, MPI_INTEGER, one, 1, MPI_INTEGER, 1, MPI_COMM_WORLD, error)
    if (one /= rank) error stop 'scatter'

    far = rank
    call MPI_Get_address(far, address(1), error)
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, error)
    call MPI_Type_commit(absolute, error)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, MPI_COMM_WORLD, error)
    if (far /= 1) error stop 'bcast'
    call MPI_Type_free(absolute, error)

    many(0:1) = [-rank, rank]
    call MPI_Allreduce(MPI_IN_PLACE, many, 1, MPI_2INTEGER, MPI_MINLOC, MPI_COMM_WORLD, error)
    if (many(1) /= ranks - 1) error stop 'minloc'
  end subroutine
end module

module newer
  use mpi_f08
  implicit none
  private
  public :: run_newer
contains
  subroutine run_newer()
    integer :: rank, ranks, one, i
    integer :: order(0:63), many(0:63)
    complex :: product_of_all

    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    order = [(i, i=0, 63)]
    call MPI_Barrier(MPI_COMM_WORLD)
    product_of_all = (0, 1)
    call MPI_Allreduce(MPI_IN_PLACE, product_of_all, 1, MPI_COMPLEX, MPI_PROD, MPI_COMM_WORLD)
    if (abs(product_of_all - (0, 1)**ranks) > 1e-6) error stop 'f08 allreduce'
    call MPI_Reduce(rank, one, 1, MPI_INTEGER, MPI_MAX, 1, MPI_COMM_WORLD)
    if (rank == 1 .and. one /= ranks - 1) error stop 'f08 reduce'
    call MPI_Reduce_scatter_block(order, one, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    if (one /= rank*ranks) error stop 'f08 reduce_scatter_block'
    many(rank) = rank
    call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, many, 1, MPI_INTEGER, MPI_COMM_WORLD)
    if (any(many(:ranks - 1) /= order(:ranks - 1))) error stop 'f08 allgather'
    call MPI_Alltoall(order, 1, MPI_INTEGER, many, 1, MPI_INTEGER, MPI_COMM_WORLD)
    if (any(many(:ranks - 1) /= rank)) error stop 'f08 alltoall'
    call MPI_Gather(rank, 1, MPI_INTEGER, many, 1, MPI_INTEGER, 0, MPI_COMM_WORLD)
    if (rank == 0 .and. any(many(:ranks - 1) /= order(:ranks - 1))) error stop 'f08 gather'
    call MPI_Scatter(order, 1, MPI_INTEGER, one, 1, MPI_INTEGER, 0, MPI_COMM_WORLD)
    if (one /= rank) error stop 'f08 scatter'
    many = rank
    call MPI_Bcast(many(0:8:2), 5, MPI_INTEGER, 1, MPI_COMM_WORLD)
    if (many(8) /= 1 .or. many(7) /= rank) error stop 'f08 bcast'
  end subroutine
end module

! With an argument it passes no buffer through mpi_f08, for which MPICH's ABI makes no promise.
program collectives
  use mpi_f08
  use older
  use newer
  implicit none
  integer :: calls

  calls = 2 - command_argument_count()
  call MPI_Init()
  call run_older()
  if (calls == 2) call run_newer()
  call MPI_Finalize()

  print '(9(a, i0), a)', '{"barrier": ', calls, ', "broadcast": ', calls, ', "allreduce": ', calls + 1, &
    ', "reduce": ', calls, ', "reduce_scatter": ', calls, ', "allgather": ', calls, &
    ', "alltoall": ', calls, ', "gather": ', calls, ', "scatter": ', calls, '}'
end program
