! Point-to-point calls through two of MPI's Fortran bindings, on 2 ranks.
subroutine older(peer)
  use mpi
  implicit none
  integer :: peer, error, request, got
  call MPI_Irecv(got, 1, MPI_INTEGER, peer, 1, MPI_COMM_WORLD, request, error)
  call MPI_Send(peer, 1, MPI_INTEGER, peer, 1, MPI_COMM_WORLD, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
end subroutine

program traced
  use mpi_f08
  implicit none
  integer :: rank
  integer, asynchronous :: got
  type(MPI_Request) :: request
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call older(1 - rank)
  call MPI_Irecv(got, 1, MPI_INTEGER, 1 - rank, 2, MPI_COMM_WORLD, request)
  call MPI_Send(rank, 1, MPI_INTEGER, 1 - rank, 2, MPI_COMM_WORLD)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  if (got /= 1 - rank) error stop "the message is wrong"
  call MPI_Finalize()
end program
