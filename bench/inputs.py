"""The inputs of the real programs that the benchmarks run."""

CPP = """
#include <algorithm>
#include <iostream>
#include <map>
#include <regex>
int main(int, char **argv) {
    std::regex pattern(argv[1]);
    std::map<std::string, int> counts;
    for (std::string line; std::getline(std::cin, line);)
        counts[line] += std::regex_search(line, pattern);
    for (auto &[line, count] : counts)
        std::cout << line << count;
}
"""

PYTHON = """
import json, re, sys
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
for _ in range(int(sys.argv[1])):
    fibonacci(26)
    text = json.dumps([{str(i): i} for i in range(50000)])
    sorted(re.findall("[0-9]+", text))
    json.loads(text)
"""

SQL = """
create table t(id integer primary key, word text, value real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < {rows})
insert into t select i, hex(i * 2654435761 % 1000003), i * 7919 % 10007 / 7.0 from n;
create index by_word on t(word);
select count(*), sum(a.value) from t a join t b on a.word = b.word where a.value > b.value;
select substr(word, 1, 4), avg(value) from t group by 1 order by 2 limit 1;
"""

LUA = """
local function fibonacci(n) if n < 2 then return n end return fibonacci(n - 1) + fibonacci(n - 2) end
local words = {}
for i = 1, 300000 do words[i] = tostring(i * 7919 % 10007) end
table.sort(words)
print(fibonacci(31), #table.concat(words))
"""

JQ = "[range(150000) | {key: (. * 7919 % 10007 | tostring), value: .}] | group_by(.key) | map(map(.value) | add) | max"

AWK = 'BEGIN { for (i = 0; i < 1000000; i++) { word = sprintf("%x", i * 7919 % 100003); seen[word] += length(word) } print length(seen) }'

PERL = 'my %words; $words{$_ % 1000} .= $_ for 1 .. 3000000; print scalar(grep /123/, values %words)'

CPYTHON_TESTS = """
os posix signal threading thread subprocess mmap ctypes faulthandler fork1 wait4 select poll epoll selectors fcntl resource pty time
math float decimal json re zlib bz2 lzma hashlib struct array dict list set unicode bytes itertools gc weakref generators exceptions
sys pickle io tempfile shutil eintr queue
"""
