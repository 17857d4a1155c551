! An allocatable array that OpenMP threads walk along its last index, and a module's array.
module fields
  real(8) :: weights(100000)
end module

program accesses
  use fields
  implicit none
  real(8), allocatable :: heights(:, :)
  real(8) :: total
  integer :: i, j, n
  n = 1500 + command_argument_count()
  allocate(heights(n, n)) ! LINE allocate
  heights = 1
  call random_number(weights)
  total = sum(weights)
  !$omp parallel do reduction(+:total)
  do i = 1, n
    do j = 1, n
      total = total + heights(i, j) ! LINE walk
    end do
  end do
  print *, total > 0
end program
