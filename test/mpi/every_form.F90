! All the collectives, in all their forms, through mpif.h, the mpi module and mpi_f08.
! Usage: every_form INTERFACES, which takes the first so many of those.

#ifdef EXTENSION
#define INIT(name) MPIX_/**/name/**/_init
#else
#define INIT(name) MPI_/**/name/**/_init
#endif

module checks
  implicit none
contains
  subroutine fail(line)
    integer, intent(in) :: line
    print '(a, i0)', 'FAILED at every_form.inc:', line
    error stop
  end subroutine

  ! What the user op makes of 1, 2 and so on.
  integer function digits_up_to(last)
    integer, intent(in) :: last
    integer :: digit
    digits_up_to = 0
    do digit = 1, last
      digits_up_to = 10*digits_up_to + digit
    end do
  end function

  ! A user op that does not commute. It gets Fortran's handle of the datatype.
  subroutine append(left, right, count, datatype)
    use mpi, only: MPI_INTEGER
    integer :: count, datatype, left(count), right(count)
    if (datatype /= MPI_INTEGER) error stop 'the datatype of a user op'
    right = left*10**(1 + int(log10(right + 0.5))) + right
  end subroutine

  subroutine append_f08(left, right, count, datatype)
    use iso_c_binding, only: c_ptr, c_f_pointer
    use mpi_f08, only: MPI_Datatype
    type(c_ptr), value :: left, right
    integer :: count
    type(MPI_Datatype) :: datatype
    integer, pointer :: lefts(:), rights(:)
    call c_f_pointer(left, lefts, [count])
    call c_f_pointer(right, rights, [count])
    call append(lefts, rights, count, datatype%MPI_VAL)
  end subroutine
end module

#define HANDLE(kind) integer
#define APPEND append
subroutine through_header()
  use checks
  implicit none
  include 'mpif.h'
#include "every_form.inc"
end subroutine

subroutine through_module()
  use checks
  use mpi
  implicit none
#include "every_form.inc"
end subroutine

#undef HANDLE
#undef APPEND
#define HANDLE(kind) type(kind)
#define APPEND append_f08
subroutine through_f08()
  use checks
  use mpi_f08
#ifdef EXTENSION
  use mpi_f08_ext
#endif
  implicit none
#include "every_form.inc"
end subroutine

program every_form
  use mpi
  implicit none
  character :: argument
  integer :: interfaces, error

  call get_command_argument(1, argument)
  read (argument, *) interfaces
  call MPI_Init(error)
  call through_header()
  if (interfaces >= 2) call through_module()
  if (interfaces >= 3) call through_f08()
  call MPI_Finalize(error)
end program
