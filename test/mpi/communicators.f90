! Communicators that each of Fortran's interfaces has made. It prints what main.cpp does.
!
! Each root broadcasts before a barrier and the others after it, so this ends only if the members
! get their groups with no exchange.
module made_by_older
  use mpi
  implicit none
contains
  subroutine make_with_older(comms)
    integer, intent(out) :: comms(4)
    integer :: error, rank, ranks, request
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    call MPI_Comm_dup(MPI_COMM_WORLD, comms(1), error)
    call MPI_Comm_split(comms(1), 0, -rank, comms(2), error)
    call MPI_Cart_create(comms(2), 1, [ranks], [.false.], .false., comms(3), error)
    call MPI_Comm_idup(comms(2), comms(4), request, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  end subroutine
end module

module made_by_newer
  use mpi_f08
  implicit none
contains
  subroutine make_with_newer(handles)
    integer, intent(out) :: handles(4)
    type(MPI_Comm) :: comms(4)
    type(MPI_Group) :: group
    integer :: rank
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_dup(MPI_COMM_WORLD, comms(1))
    call MPI_Comm_split(comms(1), 0, -rank, comms(2))
    call MPI_Comm_group(comms(2), group)
    call MPI_Comm_create(comms(1), group, comms(3))
    call MPI_Comm_split_type(comms(1), MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, comms(4))
    call MPI_Group_free(group)
    handles = comms%MPI_VAL
  end subroutine
end module

program communicators
  use made_by_older
  use made_by_newer, only: make_with_newer
  implicit none
  integer :: comms(8), count, error, i, turn, rank, value

  call MPI_Init(error)
  call make_with_older(comms(1:4))
  count = 4
  if (command_argument_count() == 0) then
    call make_with_newer(comms(5:8))
    count = 8
  end if
  do turn = 0, 1
    do i = 1, count
      call MPI_Comm_rank(comms(i), rank, error)
      if (min(rank, 1) /= turn) cycle
      value = merge(i, 0, rank == 0)
      call MPI_Bcast(value, 1, MPI_INTEGER, 0, comms(i), error)
      if (value /= i) error stop 'bcast'
    end do
    call MPI_Barrier(MPI_COMM_WORLD, error)
  end do
  do i = 1, count
    call MPI_Comm_free(comms(i), error)
  end do
  call MPI_Finalize(error)
  print '(a, i0, a)', '{"barrier": 2, "broadcast": ', count, '}'
end program
