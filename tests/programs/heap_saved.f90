! A main program that ends with its variables allocated, which is no leak. With an argument, it loses three pointers too.
module cells
  implicit none
  type cell
    real, allocatable :: values(:)
  end type
  type link
    integer :: value
    type(link), pointer :: next => null()
  end type
contains
  function make_link(value) result(made)
    integer, intent(in) :: value
    type(link), pointer :: made
    allocate(made)
    made%value = value
  end function

  subroutine attach(buffer, n)
    real, pointer, intent(out) :: buffer(:)
    integer, intent(in) :: n
    allocate(buffer(n), source=2.0)
  end subroutine

  subroutine setup(grid, n)
    real(8), allocatable, intent(out) :: grid(:, :)
    integer, intent(in) :: n
    allocate(grid(n, n), source=1d0)
  end subroutine

  subroutine lose(n)
    integer, intent(in) :: n
    real, pointer :: lost(:)
    allocate(lost(n), source=1.0) ! LINE module
    lost(n / 2) = 2
    print *, sum(lost)
  end subroutine
end module

program heap_saved
  use cells
  implicit none
  real(8), allocatable :: plain(:), grid(:, :), packed(:), hosted(:)
  type(cell), allocatable :: row(:)
  real, pointer :: dropped(:), retained(:), attached(:), first_alias(:), second_alias(:)
  type(link), pointer :: head, node, single
  integer :: i, n
  real :: total = 0
  n = 100 + command_argument_count()
  allocate(plain(n), row(n))
  do i = 1, n
    plain(i) = i
    allocate(row(i)%values(i), source=1.0)
  end do
  call setup(grid, n)
  packed = pack(plain, plain > 5)
  call fill()
  do i = 1, n
    total = total + sum(row(i)%values)
  end do
  print *, sum(plain), sum(grid), sum(packed), sum(hosted), total
  allocate(retained(n), &
           source=3.0)
  call attach(attached, n)
  allocate(first_alias(n), source=4.0)
  second_alias => first_alias
  nullify(first_alias)
  single => make_link(n)
  nullify(head)
  do i = 1, n
    allocate(node)
    node = link(i, head)
    head => node
  end do
  retained(n / 2) = 1
  attached(n / 2) = 1
  second_alias(n / 2) = 1
  print *, sum(retained), sum(attached), sum(second_alias), single%value, head%next%value
  if (n < 0) nullify(retained)
  if (n > 100) then
    allocate(dropped(n), source=1.0) ! LINE main
    dropped(n / 2) = 2
    print *, sum(dropped)
    nullify(dropped)
    call lose(n)
    call lose_inside()
  end if
contains
  subroutine fill()
    allocate(hosted(n), source=1d0)
    hosted(n / 2) = 2
  end subroutine

  subroutine lose_inside()
    integer, pointer :: inner(:)
    allocate(inner(n), source=1) ! LINE contained
    inner(n / 2) = 2
    print *, sum(inner)
  end subroutine
end program
