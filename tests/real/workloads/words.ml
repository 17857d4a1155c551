let () =
  let counts = Hashtbl.create 16 in
  let channel = open_in "words.txt" in
  try
    while true do
      Hashtbl.replace counts (input_line channel) ()
    done
  with End_of_file -> print_int (Hashtbl.length counts)
