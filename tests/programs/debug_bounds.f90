! Arrays with the shapes that bounds can have before they are set.
program bounds
  type holder
    real, allocatable :: rows(:, :)
  end type
  type(holder) :: outer
  real(8), allocatable :: empty(:, :), large(:, :)
  integer :: small(2, 2)
  small = 7
  allocate(empty(0, 2000000000), outer%rows(0, 2000000000), large(1000, 1000))
  print *, size(empty) ! LINE allocated
end program
