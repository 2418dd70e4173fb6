! The body of a subroutine that makes each collective in each of its three forms, through one of
! Fortran's interfaces. It needs HANDLE(kind), the type of a handle, INIT(name), the persistent form,
! and APPEND, the user op.

#ifndef RUN
#define RUN(name) \
  if (form == 1) call MPI_/**/name(ARGUMENTS, error); \
  if (form == 2) call MPI_I/**/name(ARGUMENTS, request, error); \
  if (form == 3) call INIT(name)(ARGUMENTS, MPI_INFO_NULL, request, error); \
  call finish()
#define EXPECT(condition) if (.not. (condition)) call fail(__LINE__)
#endif

  integer :: form, error, rank, ranks, last, i
  integer, volatile :: own(0:0), got(0:63), order(0:63), ones(0:63), places(0:63), bytes(0:63)
  HANDLE(MPI_Comm) :: comm
  HANDLE(MPI_Request) :: request
  HANDLE(MPI_Datatype) :: types(0:63)
  HANDLE(MPI_Op) :: op

  call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
  call MPI_Comm_rank(comm, rank, error)
  call MPI_Comm_size(comm, ranks, error)
  call MPI_Op_create(APPEND, .false., op, error)
  last = ranks - 1
  own = rank + 1
  order = [(i + 1, i=0, 63)]
  ones = 1
  places = [(2*(last - i), i=0, 63)] ! Backwards, and with gaps.
  bytes = 4*places
  types = MPI_INTEGER

  do form = 1, 3
#define ARGUMENTS comm
    RUN(Barrier)
#undef ARGUMENTS
    got = rank
#define ARGUMENTS got, 2, MPI_INTEGER, 1, comm
    RUN(Bcast)
#undef ARGUMENTS
    EXPECT(got(1) == 1 .and. got(2) == rank)

#define ARGUMENTS own, 1, MPI_INTEGER, got, 1, MPI_INTEGER, comm
    RUN(Allgather)
#undef ARGUMENTS
    EXPECT(all(got(:last) == order(:last)))
#define ARGUMENTS order, 1, MPI_INTEGER, got, 1, MPI_INTEGER, comm
    RUN(Alltoall)
#undef ARGUMENTS
    EXPECT(all(got(:last) == rank + 1))
#define ARGUMENTS own, 1, MPI_INTEGER, got, 1, MPI_INTEGER, 0, comm
    RUN(Gather)
#undef ARGUMENTS
    EXPECT(rank /= 0 .or. all(got(:last) == order(:last)))
    got = 0
#define ARGUMENTS order, 1, MPI_INTEGER, got, 1, MPI_INTEGER, 0, comm
    RUN(Scatter)
#undef ARGUMENTS
    EXPECT(got(0) == rank + 1)

    got = 0
    got(places(rank)) = rank + 1
#define ARGUMENTS MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, got, ones, places, MPI_INTEGER, comm
    RUN(Allgatherv)
#undef ARGUMENTS
    EXPECT(all(got(places(:last)) == order(:last)) .and. got(1) == 0)
    got = 0
#define ARGUMENTS own, 1, MPI_INTEGER, got, ones, places, MPI_INTEGER, 1, comm
    RUN(Gatherv)
#undef ARGUMENTS
    EXPECT(rank /= 1 .or. all(got(places(:last)) == order(:last)))
#define ARGUMENTS order, ones, places, MPI_INTEGER, got, 1, MPI_INTEGER, 1, comm
    RUN(Scatterv)
#undef ARGUMENTS
    EXPECT(got(0) == places(rank) + 1)
    got = 0
#define ARGUMENTS order, ones, order, MPI_INTEGER, got, ones, places, MPI_INTEGER, comm
    RUN(Alltoallv)
#undef ARGUMENTS
    EXPECT(all(got(places(:last)) == rank + 2) .and. got(1) == 0)
#define ARGUMENTS order, ones, bytes, types, got, ones, bytes, types, comm
    RUN(Alltoallw)
#undef ARGUMENTS
    EXPECT(all(got(places(:last)) == places(rank) + 1) .and. got(1) == 0)

    got(0:1) = [-rank, rank]
#define ARGUMENTS MPI_IN_PLACE, got, 1, MPI_2INTEGER, MPI_MINLOC, comm
    RUN(Allreduce)
#undef ARGUMENTS
    EXPECT(got(1) == last)
#define ARGUMENTS own, got, 1, MPI_INTEGER, op, 1, comm
    RUN(Reduce)
#undef ARGUMENTS
    EXPECT(rank /= 1 .or. got(0) == digits_up_to(ranks))
#define ARGUMENTS order, got, 1, MPI_INTEGER, MPI_SUM, comm
    RUN(Reduce_scatter_block)
#undef ARGUMENTS
    EXPECT(got(0) == (rank + 1)*ranks)
#define ARGUMENTS order, got, order, MPI_INTEGER, MPI_MAX, comm
    RUN(Reduce_scatter)
#undef ARGUMENTS
    EXPECT(got(rank) == sum(order(:rank)))
#define ARGUMENTS own, got, 1, MPI_INTEGER, op, comm
    RUN(Scan)
    EXPECT(got(0) == digits_up_to(rank + 1))
    RUN(Exscan)
    EXPECT(rank == 0 .or. got(0) == digits_up_to(rank))
#undef ARGUMENTS
  end do
  call MPI_Op_free(op, error)
  call MPI_Comm_free(comm, error)

contains

  ! Completes the call, in a different way each time. A persistent one is started twice.
  subroutine finish()
    integer, save :: turn = 0
    HANDLE(MPI_Request) :: requests(2)
    integer :: start, which, indices(2)
    logical :: is_done

    EXPECT(error == MPI_SUCCESS)
    if (form == 1) return
    requests = [MPI_REQUEST_NULL, request]
    do start = 2, form
      if (form == 3 .and. start == 2) call MPI_Start(requests(2), error)
      if (start == 3) call MPI_Startall(1, requests(2:2), error)
      turn = turn + 1
      is_done = .false.
      select case (mod(turn, 5))
      case (0)
        call MPI_Wait(requests(2), MPI_STATUS_IGNORE, error)
      case (1)
        call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
      case (2)
        call MPI_Waitany(2, requests, which, MPI_STATUS_IGNORE, error)
        EXPECT(which == 2)
      case (3)
        do while (.not. is_done)
          call MPI_Test(requests(2), is_done, MPI_STATUS_IGNORE, error)
        end do
      case default
        call MPI_Waitsome(2, requests, which, indices, MPI_STATUSES_IGNORE, error)
        EXPECT(which == 1 .and. indices(1) == 2)
      end select
      EXPECT(error == MPI_SUCCESS)
    end do
    if (form == 3) call MPI_Request_free(requests(2), error)
    EXPECT(requests(2) == MPI_REQUEST_NULL)
  end subroutine
