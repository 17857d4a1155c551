-- Exercises tasks, and a stack overflow that becomes an exception on an alternate signal stack.
with Ada.Text_IO; use Ada.Text_IO;

procedure Tasks is
   function Fibonacci (N : Integer) return Integer is (if N < 2 then N else Fibonacci (N - 1) + Fibonacci (N - 2));
   task Worker is
      entry Start;
   end Worker;
   task body Worker is
   begin
      accept Start;
      Put_Line (Fibonacci (35)'Image);
      Put_Line (Fibonacci (Integer'Last)'Image);
   exception
      when Storage_Error => Put_Line ("stack overflow");
   end Worker;
begin
   Worker.Start;
end Tasks;
