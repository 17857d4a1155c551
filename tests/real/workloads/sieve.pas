program Sieve;
var
  IsComposite: array of Boolean;
  Number, Multiple, PrimeCount: LongInt;
begin
  SetLength(IsComposite, 10000000);
  PrimeCount := 0;
  for Number := 2 to High(IsComposite) do
    if not IsComposite[Number] then
    begin
      Inc(PrimeCount);
      for Multiple := 2 to High(IsComposite) div Number do
        IsComposite[Multiple * Number] := True;
    end;
  WriteLn(PrimeCount);
end.
