! The same calls through each of Fortran's three interfaces, chosen by -DHEADER, -DMODULE or -DF08.
program bindings
#if defined(F08)
  use mpi_f08
  implicit none
  type(MPI_Request) :: requests(2)
  type(MPI_File) :: file
#elif defined(MODULE)
  use mpi
  implicit none
  integer :: requests(2), file
#else
  implicit none
  include 'mpif.h'
  integer :: requests(2), file
#endif
  integer :: rank, error, i, total(1), sent(5), got(9)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  total = rank + 1
  sent = rank
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error) ! LINE allreduce
  do i = 1, 3
    call MPI_Irecv(got, 9, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, requests(1), error)
    call MPI_Isend(sent, 5, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, requests(2), error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  end do
  call MPI_Waitall(0, requests, MPI_STATUSES_IGNORE, error)
  call MPI_Sendrecv(sent, 2, MPI_INTEGER, 1 - rank, 0, got, 9, MPI_INTEGER, 1 - rank, 0, &
                    MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  call MPI_File_open(MPI_COMM_WORLD, 'fortran.data', MPI_MODE_CREATE + MPI_MODE_WRONLY, MPI_INFO_NULL, file, error)
  call MPI_File_write(file, sent, 4, MPI_INTEGER, MPI_STATUS_IGNORE, error)
  call MPI_File_close(file, error)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
  if (total(1) /= 3 .or. got(1) /= 1 - rank) stop 9
end program
