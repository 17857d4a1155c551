! A module procedure with an OpenMP loop. With an argument, it crashes.
module heat
  implicit none
contains
  subroutine smooth(a, b)
    real, intent(in) :: a(:)
    real, intent(out) :: b(:)
    integer :: i
    !$omp parallel do
    do i = 2, size(a) - 1
      b(i) = (a(i - 1) + a(i + 1)) / (2.0 + a(i)) ! LINE smooth
    end do
  end subroutine
end module

program solver
  use heat
  implicit none
  real, allocatable :: a(:), b(:)
  real, pointer, volatile :: nowhere => null()
  real :: used
  allocate (a(1000000), b(1000000), source=1.0)
  if (command_argument_count() > 0) nowhere = 1 ! LINE crash
  do
    call smooth(a, b) ! LINE call
    call cpu_time(used)
    if (used > 0.6) exit
  end do
  print *, b(2)
end program
