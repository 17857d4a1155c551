local counts, words = {}, {}
for word in io.lines("words.txt") do
	if not counts[word] then words[#words + 1] = word end
	counts[word] = (counts[word] or 0) + 1
end
table.sort(words)
print(#words, words[1000], pcall(coroutine.wrap(function() error("raised", 0) end)))
