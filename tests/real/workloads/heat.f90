program heat
  implicit none
  real(8), allocatable :: old(:, :), new(:, :)
  integer :: step, j
  allocate (old(400, 400), new(400, 400), source=0d0)
  old(200, 200) = 1d6
  do step = 1, 200
    !$omp parallel do
    do j = 2, 399
      new(2:399, j) = (old(1:398, j) + old(3:400, j) + old(2:399, j - 1) + old(2:399, j + 1))/4
    end do
    old = new
  end do
  print '(f12.4)', maxval(old)
end program
