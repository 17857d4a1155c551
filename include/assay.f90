! Switches the checks of `assay heap` on and off. Without Assay these do nothing, and need no library.
! Compile this file with your program. assay.h is the same for C.
module assay
  use, intrinsic :: iso_c_binding, only: c_int
  implicit none
  private
  public :: assay_heap_start, assay_heap_stop

  integer(c_int), parameter :: heap_option = int(z'41737379', c_int)

  interface
    integer(c_int) function mallopt(option, setting) bind(c)
      import :: c_int
      integer(c_int), value :: option, setting
    end function
  end interface

contains

  subroutine assay_heap_start()
    if (mallopt(heap_option, 1_c_int) == 0) return
  end subroutine

  subroutine assay_heap_stop()
    if (mallopt(heap_option, 0_c_int) == 0) return
  end subroutine
end module
