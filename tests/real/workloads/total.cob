identification division.
program-id. total.
data division.
working-storage section.
01 counter pic 9(7).
01 amount pic 9(12)v99 value 0.
procedure division.
    perform varying counter from 1 by 1 until counter > 200000
        compute amount rounded = amount + counter / 7
    end-perform
    display amount
    stop run.
