program integral
  use mpi
  implicit none
  integer, parameter :: step_count = 30000000
  integer :: rank, rank_count, i, error
  real(8) :: partial_sum = 0, total
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, rank_count, error)
  do i = rank, step_count - 1, rank_count
    partial_sum = partial_sum + 4/(1 + ((i + 0.5d0)/step_count)**2)
  end do
  call MPI_Reduce(partial_sum, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, 0, MPI_COMM_WORLD, error)
  if (rank == 0) print '(f10.8)', total/step_count
  call MPI_Finalize(error)
end program
