! usage: heap_faults FAULT bad|good. As heap_faults.c.
module faults
  implicit none
  integer :: bad
contains
  subroutine overrun()
    real(8), allocatable, volatile :: values(:)
    allocate(values(10)) ! LINE overrun allocated
    values(10 + bad) = 1.1d0 ! LINE overrun
  end subroutine

  subroutine underrun()
    real(8), allocatable, volatile :: values(:, :)
    allocate(values(4, 3)) ! LINE underrun allocated
    values(1 - bad, 1) = 1.1d0 ! LINE underrun
  end subroutine

  subroutine dangling()
    integer, pointer, volatile :: values(:), alias(:)
    allocate(values(8)) ! LINE dangling allocated
    alias => values
    if (bad == 1) deallocate(values) ! LINE dangling freed
    alias(2) = 1 ! LINE dangling
    if (bad == 0) deallocate(values)
  end subroutine

  subroutine double_free()
    integer, pointer, volatile :: values(:), alias(:)
    allocate(values(8)) ! LINE double_free allocated
    alias => values
    deallocate(values) ! LINE double_free freed
    if (bad == 1) deallocate(alias) ! LINE double_free
  end subroutine

  subroutine free_section()
    integer, pointer, volatile :: values(:), part(:)
    allocate(values(8)) ! LINE free_section allocated
    part => values(1 + bad:)
    deallocate(part) ! LINE free_section
    if (bad == 1) deallocate(values)
  end subroutine

  subroutine leak()
    real(8), pointer, volatile :: values(:)
    allocate(values(25)) ! LINE leak allocated
    if (bad == 0) deallocate(values)
  end subroutine
end module

program heap_faults
  use assay
  use faults
  implicit none
  character(20) :: name, version
  call get_command_argument(1, name)
  call get_command_argument(2, version)
  bad = merge(1, 0, version == "bad")
  if (name == "overrun" .or. name == "all") call overrun()
  if (name == "underrun" .or. name == "all") call underrun()
  if (name == "dangling" .or. name == "all") call dangling()
  if (name == "double_free" .or. name == "all") call double_free()
  if (name == "free_section" .or. name == "all") call free_section()
  if (name == "leak" .or. name == "all") call leak()
  if (name == "phases") then
    call overrun()
    call assay_heap_start()
    call underrun()
    call assay_heap_stop()
    call leak()
  end if
  print "(a)", "done"
end program
