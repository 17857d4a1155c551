"""The programs that `make test-programs` runs. docs/real-programs.md describes the fields."""
from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    name: str
    command: str
    module: str
    setup: str = ""
    client: str = ""
    output_file: str = ""
    wrapper: str = ""
    conda: str = ""
    status: int = 0
    has_libc_malloc: bool = True
    incomplete: str = ""


# An MPI launcher listens on every interface, so it gets a network namespace that has only loopback.
NETWORK_NAMESPACE = "unshare --net --map-root-user sh -c 'ip link set lo up && exec \"$@\"' sh"
OPEN_MPI = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader --mca mpi_yield_when_idle 1 -n 2"


def compile_words(name, compiler, source="words.c", libraries="", **fields):
    return Program(name, "./words", "words", setup=f"{compiler} -O2 -g -pthread {source} {libraries} -o words", **fields)


# CI runs these. They need only the toolchain and `install-packages core-programs`.
CORE_PROGRAMS = [
    Program("java", "java -cp . Words", "libjvm", setup="javac Words.java"),
    Program("node", "node words.js", "node"),
    Program("go", "./words", "words", setup="go build words.go", has_libc_malloc=False),
    Program("ripgrep", r"rg --threads 2 --count '(\w)\w+[aeiou]{2}\b' words.txt", "rg"),
    Program("numpy", "/usr/bin/python3 matrix.py", "python3"),
    Program("luajit", "luajit words.lua", "luajit"),
    Program("gcc", "gcc -O2 -S words.c -o -", "cc1"),
    Program("zstd", "zstd -T2 -B500K -9 -c words.txt", "zstd"),
    Program("redis", "./redis-server --bind 127.0.0.1 --port $PORT --save '' --logfile log", "redis", has_libc_malloc=False,
            setup="ln -s /usr/bin/redis-check-rdb redis-server",  # the same executable, from a package that has no service
            client="redis-cli -p $PORT eval \"for i = 1, 50000 do redis.call('sadd', 's', i * i % 10007) end return redis.call('scard', 's')\" 0;"
                   "redis-cli -p $PORT shutdown"),
    Program("busybox-static", "busybox sh -c 'busybox sort words.txt | busybox md5sum; exit 3'", "busybox", status=3, has_libc_malloc=False),
    compile_words("musl", "musl-gcc", has_libc_malloc=False),
    compile_words("asan", "gcc -fsanitize=address", has_libc_malloc=False),
    compile_words("tsan", "gcc -fsanitize=thread", has_libc_malloc=False),
]

OTHER_PROGRAMS = [
    # Runtimes and interpreters
    Program("javac", "javac Words.java", "libjvm", output_file="Words.class"),
    Program("rust", "./words", "words", setup="/usr/bin/rustc -O -g words.rs"),
    Program("ocaml", "./words", "words", setup="ocamlopt words.ml -o words"),
    Program("python-pool", "/usr/bin/python3 pool.py", "python3"),
    Program("perl", "perl -ne '$count{$_}++; END { print scalar keys %count }' words.txt", "perl"),
    Program("ruby", "ruby -e 'p Thread.new { Fiber.new { File.readlines(\"words.txt\").tally.size }.resume }.value'", "libruby"),
    Program("php-jit", "php -n -d zend_extension=opcache -d opcache.enable_cli=1 -d opcache.jit_buffer_size=16M words.php", "php"),
    Program("lua", "lua5.4 words.lua", "lua"),
    Program("guile", "guile -c '(display (apply + (map (lambda (n) (* n n)) (iota 100000))))'", "libguile"),
    Program("tcl", "tclsh words.tcl", "libtcl", setup="echo 'puts [llength [lsort -unique [read [open words.txt]]]]' > words.tcl"),
    Program("gawk", "gawk '{ count[$1]++ } END { print length(count) }' words.txt", "gawk"),
    Program("bash", "bash -c 'for ((i = 0; i < 20000; i++)); do ((sum += i)); done; echo $sum | cat; kill -TERM $$'", "bash", status=-15),
    Program("jq", "jq -n '[range(50000) | tostring] | group_by(length) | map(length)'", "libjq"),
    Program("mono", "mono Words.exe", "mono", setup="mcs Words.cs"),
    Program("sbcl", "sbcl --noinform --non-interactive --eval '(print (length (sort (loop for i below 300000 collect (mod (* i i) 10007)) (function <))))'"
                    " --eval '(gc :full t)'", "sbcl"),
    Program("pypy", "pypy3 -c 'import collections; print(len(collections.Counter(open(\"words.txt\"))), sum(i % 7 for i in range(3000000)))'", "libpypy"),
    Program("erlang", "erl -noshell -eval 'io:write(lists:sum(lists:sort([N * N rem 10007 || N <- lists:seq(1, 200000)]))), halt().'", "beam", conda="erlang",
            setup="echo '{lookup, [file]}.' > inetrc", wrapper="env ERL_INETRC=inetrc",  # no resolver process
            incomplete="profile count memory heap"),  # its helper processes may outlive it
    Program("julia", "julia --startup-file=no -t 2 -e 'println(fetch(Threads.@spawn sum(i % 7 for i in 1:3000000))); GC.gc()'", "libjulia", conda="julia"),
    Program("prolog", "swipl -g 'numlist(1, 300000, L), msort(L, S), sum_list(S, N), print(N)' -t halt", "libswipl", has_libc_malloc=False),
    Program("qemu", "qemu-x86_64 /usr/bin/sha256sum words.txt", "qemu", incomplete="heap"),  # it exits by a raw system call
    Program("dotnet", "$PREFIX/lib/dotnet/dotnet Words.exe", "libclrjit", conda="dotnet-sdk", wrapper="env DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1",
            setup="mcs Words.cs"),
    Program("deno", "deno run --allow-read --allow-env words.cjs", "deno", conda="deno", setup="cp words.js words.cjs", wrapper="env DENO_NO_UPDATE_CHECK=1"),
    Program("pandoc", "pandoc --to latex words.md", "pandoc", conda="pandoc", setup="head -n 10000 words.txt > words.md", has_libc_malloc=False),
    Program("r", "Rscript --default-packages=base -e 'cat(length(unique(readLines(\"words.txt\"))), det(diag(100) + 1))'", "libR"),
    Program("chez-scheme", "chezscheme --script words.ss", "scheme",
            setup="echo '(display (length (sort < (map (lambda (n) (mod (* n n) 10007)) (iota 300000)))))' > words.ss"),
    Program("gforth", "gforth-fast -e \": sum 0 30000000 0 do i + loop . ; sum 0 ' @ catch . bye\"", "gforth"),
    Program("gdb", "gdb -nx -batch -ex 'break main' -ex 'run > /dev/null' -ex 'print argument_count' ./main", "gdb",
            setup="echo 'int main(int argument_count) { return 0; }' | gcc -g -w -x c - -o main",
            incomplete="profile count memory heap"),  # a recorder detaches from the traced child
    Program("ada", "./tasks", "tasks", setup="PATH=/usr/bin gnatmake -O1 -g tasks.adb"),
    Program("pascal", "./sieve", "sieve", setup="fpc -O2 -g sieve.pas", has_libc_malloc=False),
    Program("d", "./words", "words", setup="PATH=/usr/bin gdc -O2 -g words.d -o words"),
    Program("cobol", "./total", "libcob", setup="PATH=/usr/bin cobc -x -free total.cob"),
    Program("clisp", "clisp -q -norc -x '(length (sort (loop for i below 30000 collect (mod (* i i) 10007)) (function <)))'", "lisp"),
    Program("valgrind", "valgrind -q --tool=none sha256sum words.txt", "none-amd64", has_libc_malloc=False,
            incomplete="count memory"),  # it maps addresses that the translator occupies
    Program("bun", "bun -e 'console.log(new Set(fs.readFileSync(\"words.txt\", \"utf8\").split(/\\n/)).size); Bun.gc(true)'", "bun",
            conda="bun", wrapper="env DO_NOT_TRACK=1"),
    Program("gprolog", "gprolog --init-goal 'findall(N, between(1, 200000, N), L), sort(L, S), length(S, C), write(C), halt'", "gprolog"),
    Program("rexx", "rexx ./total.rexx", "rexx", setup="echo 'total = 0; do n = 1 to 400000; total = total + n // 7; end; say total' > total.rexx"),
    Program("fish", "fish --no-config -c 'for n in (seq 3000); set total (math 0$total + $n); end; echo $total'", "fish"),
    Program("pdp11", "pdp11 loop.simh", "pdp11",
            setup="printf '%s\\n' 'd -m 1000 inc r0' 'd -m 1002 br 1000' 'd pc 1000' 'step 15000000' 'e r0' exit > loop.simh"),
    Program("pcre2-jit", r"pcre2grep -c '(\w)(\w)\w*\2\1' words.txt words.txt words.txt", "pcre2"),
    Program("zsh", "zsh -fc 'coproc cat; repeat 200000 ((total += 7)); print -p $total; read -p line; echo $line; exec 3>&p 3>&-; coproc :; wait'", "zsh"),
    Program("mawk", "mawk '{ count[$1]++ } END { print length(count) }' words.txt", "mawk"),
    Program("polyml", "poly --script total.sml", "libpolyml",
            setup="echo 'print (Int.toString (foldl op+ 0 (List.tabulate (300000, fn n => n mod 7))))' > total.sml"),
    Program("pari", "gp -q -f primes.gp", "gp", setup="echo 'print(parsum(n = 1, 200000, isprime(n^2 + 1))); quit' > primes.gp"),
    Program("emacs", "emacs -Q --batch --eval '(with-temp-buffer (insert-file-contents \"words.txt\") (princ (how-many \"a.*e\")) (garbage-collect))'",
            "emacs"),
    Program("vim", "vim.tiny -u NONE -es -c '%s/a/b/g' -c 'wq! edited.txt' words.txt", "vim", output_file="edited.txt"),
    Program("xsltproc", "xsltproc count.xsl words.xml", "libxml2",
            setup="(echo '<a>'; head -n 60000 words.txt | sed 's|.*|<w>&</w>|'; echo '</a>') > words.xml;"
                  "echo '<r xsl:version=\"1.0\" xmlns:xsl=\"http://www.w3.org/1999/XSL/Transform\"><xsl:value-of select=\"count(//w)\"/></r>' > count.xsl"),
    # Compilers
    Program("bison", "bison -o /dev/stdout sum.y", "bison", setup=r"printf '%s\n' '%token N' '%%' 'sum: N | sum N;' > sum.y"),
    Program("ninja", "ninja -j 1 -f sums.ninja", "md5sum",
            setup=r"printf 'rule sum\n command = md5sum $in $in $in $in\nbuild a: sum words.txt\nbuild b: sum words.txt\n' > sums.ninja"),
    Program("shellcheck", "shellcheck -s sh long.sh", "shellcheck", setup="yes 'echo $1' | head -n 200 > long.sh", status=1),
    Program("make", "make -s -j 3 -f checksums.mk", "md5sum",
            setup=r"printf 'all: a b c\na b c:; @md5sum $(foreach n,1 2 3 4 5 6 7 8,words.txt)' > checksums.mk"),
    Program("binutils", "objdump -d /usr/bin/gawk", "libopcodes"),
    Program("groff", "groff -Tascii words.roff", "troff", setup="head -n 30000 words.txt > words.roff"),
    Program("esbuild", "esbuild --minify long.js", "esbuild", setup="for i in {1..2000}; do echo {; cat words.js; echo }; done > long.js",
            has_libc_malloc=False),
    Program("cppcheck", "cppcheck --enable=all long.c", "cppcheck",
            setup="for i in {1..30}; do sed \"s/_words(/_words$i(/; s/main(/main$i(/\" words.c; done > long.c"),
    Program("g++", "g++ -x c++ -O1 -S words.c -o -", "cc1plus"),
    Program("gfortran", "gfortran -O2 -S heat.f90 -o -", "f951"),
    Program("clang", "clang -O2 -S words.c -o -", "libLLVM"),
    Program("rustc", "/usr/bin/rustc --emit=mir words.rs", "librustc_driver", output_file="words.mir"),
    Program("go-compiler", "go tool compile -p main -o words.o words.go", "compile", output_file="words.o", has_libc_malloc=False),
    Program("tcc-run", "tcc -run words.c", "libc"),
    Program("mold", "mold --no-fork -r -o all.o --whole-archive /usr/lib/x86_64-linux-gnu/libc.a", "mold", output_file="all.o",
            has_libc_malloc=False),
    # Threaded compressors and other tools
    Program("xz", "xz -T2 --block-size=500K -1 -c words.txt", "liblzma"),
    Program("pigz", "pigz -p 3 -c words.txt", "libz"),
    Program("lbzip2", "lbzip2 -n 3 -c words.txt", "lbzip2"),
    Program("7zip", "7z a -txz -mmt=2 -mx=3 -so -an words.txt", "7z"),
    Program("imagemagick", "convert -size 500x500 gradient: -swirl 90 -blur 0x4 pgm:-", "libMagickCore"),
    Program("sox", "sox -R -n -t raw -r 48000 -b 16 -e signed - synth 30 sine 200-900 reverb", "libsox"),
    Program("sort", "sort --parallel=2 words.txt", "sort"),
    Program("git", "git diff --no-index --stat words.txt edited.txt", "git", setup="sed 's/^ab/ba/' words.txt > edited.txt", status=1),
    Program("openssl", "openssl enc -aes-256-ctr -pbkdf2 -iter 200000 -nosalt -k key -in words.txt", "libcrypto"),
    Program("sqlite", "sqlite3 words.db '.read words.sql'", "sqlite"),
    Program("duckdb", "duckdb -c \"select count(distinct column0) from read_csv('words.txt', header = false)\"", "duckdb", conda="duckdb-cli"),
    Program("x264", "sh -c 'exec x264 --no-progress --threads 2 --demuxer raw --input-res 160x120 --frames 20 -o - words.txt 2> log'", "x264"),
    Program("z3", "z3 factors.smt2", "z3"),
    Program("ghostscript", "gs -q -sDEVICE=pgmraw -r100 -o - -c '1 1 3000 { 7 mul 600 mod 400 99 0 360 arc stroke } for showpage'", "libgs"),
    Program("graphviz", "dot -Tplain graph.dot", "libgv",
            setup="(echo 'digraph {'; head -n 600 words.txt | cut -c 1-2 | xargs -n 2 printf '_%s -> _%s;'; echo }) > graph.dot"),
    Program("strace", "strace -o /dev/null -f sort words.txt", "strace", incomplete="profile count memory heap"),  # as for gdb
    Program("tar", "tar --zstd --mtime=@0 -cf - words.txt words.c", "zstd"),
    Program("ssh-keygen", "ssh-keygen -y -P passphrase -f key", "ssh-keygen", setup="ssh-keygen -q -t ed25519 -N passphrase -f key"),
    Program("cmake", "cmake -P total.cmake", "cmake",
            setup=r"printf 'foreach(n RANGE 20000)\nmath(EXPR total 0${total}+${n})\nendforeach()\nmessage(STATUS ${total})' > total.cmake"),
    Program("openmp", "./heat", "heat", setup="gfortran -O2 -g -fopenmp heat.f90 -o heat"),
    # Servers
    Program("nginx", "nginx -p . -c nginx.conf -e log", "nginx", conda="nginx",
            setup="sed -i s/PORT/$PORT/ nginx.conf; mkdir -p var/tmp/nginx",
            client="curl -sS --compressed http://127.0.0.1:$PORT/words.txt; kill -QUIT $SERVER_PID"),
    Program("valkey", "valkey-server --bind 127.0.0.1 --port $PORT --save '' --io-threads 2 --logfile log", "valkey", conda="valkey-server",
            client="valkey-benchmark -p $PORT -n 5000 -t incr > /dev/null; valkey-cli -p $PORT get counter:__rand_int__; valkey-cli -p $PORT shutdown"),
    Program("etcd", "etcd --log-outputs stdout --listen-client-urls http://127.0.0.1:$PORT --advertise-client-urls http://127.0.0.1:$PORT"
                    " --listen-peer-urls unix://localhost:0", "etcd", conda="etcd", status=-15, has_libc_malloc=False,
            client="export ETCDCTL_ENDPOINTS=127.0.0.1:$PORT ETCDCTL_COMMAND_TIMEOUT=100s; etcdctl put key value; etcdctl get key; kill $SERVER_PID"),
    Program("postgres", "postgres -D data -h 127.0.0.1 -p $PORT -k '' -F", "postgres", conda="postgresql",
            wrapper="unshare --user", setup="unshare --user initdb --no-sync -U test data",  # it refuses to run as root
            client="until pg_isready -q -h 127.0.0.1 -p $PORT -U test -d postgres; do sleep 0.1; done;"
                   "psql -h 127.0.0.1 -p $PORT -U test postgres < words.sql; kill $SERVER_PID"),
    Program("mongodb", "mongod --dbpath . --bind_ip 127.0.0.1 --port $PORT --nounixsocket", "mongod", conda="mongodb", has_libc_malloc=False,
            client="python3 mongo_client.py $PORT; kill $SERVER_PID"),
    # MPI
    Program("mpich", "mpiexec.mpich -genv UCX_TLS self,sm -n 2 ./integral", "integral", setup="mpifort.mpich -O2 -g integral.f90 -o integral",
            wrapper=NETWORK_NAMESPACE),
    Program("lammps", f"{OPEN_MPI} lmp -in melt.lammps -screen none -log none", "liblammps", output_file="energy.txt", wrapper=NETWORK_NAMESPACE),
    # Allocators, C libraries and sanitizers
    compile_words("jemalloc", "g++", "words.cpp", "-l:libjemalloc.so.2", has_libc_malloc=False),
    compile_words("tcmalloc", "g++", "words.cpp", "-l:libtcmalloc_minimal.so.4", has_libc_malloc=False),
    compile_words("mimalloc", "g++", "words.cpp", "-l:libmimalloc.so.2", has_libc_malloc=False),
    compile_words("glibc-static", "g++ -static", "words.cpp", has_libc_malloc=False),
    compile_words("musl-static", "musl-gcc -static", has_libc_malloc=False),
    Program("i386", "sh -c './words; echo $?'", "dash", setup="PATH=/usr/bin gcc -m32 -O2 -pthread words.c -o words",
            has_libc_malloc=False, incomplete="profile count memory"),  # a child, since `assay count` refuses a 32-bit command
    compile_words("lsan", "gcc -fsanitize=leak", has_libc_malloc=False),
    compile_words("ubsan", "gcc -fsanitize=undefined"),
]
