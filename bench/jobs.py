"""The figures of MPI jobs. Every job runs in a network namespace of its own."""
import os
import re
import statistics
import subprocess
import time
from pathlib import Path

from common import ASSAY, PROFILE, ROOT, report, run, timed, timed_with_memory

ALONE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c", 'ip link set lo up && exec "$@"', "alone"]
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
LAUNCHERS = {"openmpi": OPEN_MPI, "mpich": ["mpiexec.mpich", "-bind-to", "core"]}
ROUNDS = int(os.environ.get("ROUNDS", "7"))


def lammps(steps: int, cells: int = 20, ranks: int = 2, extra: str = "") -> list[str]:
    """Debian's example of a melt, made larger."""
    text = Path("/usr/share/lammps/examples/melt/in.melt").read_text().replace("0 10", f"0 {cells}")
    Path("in.melt").write_text(re.sub(r"^run.*", f"{extra}\nrun {steps}", text, flags=re.MULTILINE))
    return [*OPEN_MPI, "-n", str(ranks), "lmp", "-in", "in.melt", "-log", "none"]


def hpcc(size: int) -> list[str]:
    lines = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text().splitlines()
    lines[5], lines[10] = f"{size} Ns", "1 Ps"
    Path("hpccinf.txt").write_text("\n".join(lines) + "\n")
    return [*OPEN_MPI, "-n", "2", "-x", "OPENBLAS_NUM_THREADS=1", "hpcc"]


def cost_program(mpi: str) -> str:
    run(f"mpicc.{mpi}", "-O2", "-g", "-pthread", str(ROOT / "bench/mpi_cost.c"), "-o", f"cost.{mpi}")
    return f"./cost.{mpi}"


def pairs_in(text: str) -> dict[str, str]:
    return {name: value for name, value in map(str.split, text.splitlines())}


def mpi_call() -> None:
    print("Nanoseconds a call: alone, under Assay, added")
    for mpi, launcher in LAUNCHERS.items():
        command = [*launcher, "-n", "2", cost_program(mpi)]
        runs = [(pairs_in(run(*ALONE, *command)), pairs_in(run(*ALONE, *PROFILE, *command))) for _ in range(ROUNDS)]
        for name in runs[0][0]:
            alone, ours = (statistics.median(float(each[name]) for each in side) for side in zip(*runs))
            print(f"  {mpi}, {name}: {alone:.0f}, {ours:.0f}, {ours - alone:.0f}")


def overhead_of(name: str, command: list[str]) -> None:
    pairs = [(timed(*ALONE, *command), timed(*ALONE, *PROFILE, *command)) for _ in range(ROUNDS)]
    ratios = sorted(100 * (ours / alone - 1) for alone, ours in pairs)
    print(f"{name} on 2 ranks, {statistics.median(pair[0] for pair in pairs):.1f} s and {report()['mpi']['total']['calls']:,} calls, "
          f"in {ROUNDS} alternating pairs with Assay's merge: median {statistics.median(ratios):+.1f}%, from {ratios[0]:+.1f}% to {ratios[-1]:+.1f}%")


def mpi_overhead() -> None:
    overhead_of("lammps", lammps(2500))


def mpi_polling() -> None:
    overhead_of("hpcc, N=3000,", hpcc(3000))


def mpi_polling_large() -> None:
    overhead_of("hpcc, N=6000,", hpcc(6000))


def mpi_shares() -> None:
    """LAMMPS times the calls that its Verlet loop makes."""
    sections = {"Pair": r"Pair\w+::compute", "Neigh": r"Neighbor::build\(", "Comm": r"CommBrick::(forward_comm|reverse_comm|exchange|borders)\(",
                "Modify": r"FixNVE::(initial|final)_integrate"}
    uneven = "region half block 0 8 INF INF INF INF\ndelete_atoms region half\nvelocity all create 0.1 1"
    print("Percent of the loop: LAMMPS's own table, Assay")
    for name, extra in {"even": "", "uneven": uneven}.items():
        output = run(*ALONE, *PROFILE, *lammps(2500, extra=extra))
        functions = report("--view", "main")["functions"]
        own = {section: float(share) for section, share in re.findall(r"^(\w+) +\|.*\| *([\d.]+)$", output, re.MULTILINE)}
        loop = next(row["total"]["time_s"] for row in functions if "Verlet::run" in row["name"])
        ours = {section: 100 * sum(row["total"]["time_s"] for row in functions if re.search(pattern, row["name"])) / loop
                for section, pattern in sections.items()}
        print(f"  {name}:", "; ".join(f"{section} {own[section]:.1f}, {share:.1f}" for section, share in ours.items()))


def own_memory_kb(pid: int) -> int:
    """Of a process and its descendants: anonymous and shared memory, with shared pages split among their users."""
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    is_zombie = "Z (zombie)" in Path(f"/proc/{pid}/status").read_text()
    sizes = re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", "" if is_zombie else Path(f"/proc/{pid}/smaps_rollup").read_text())
    return sum(map(int, sizes)) + sum(own_memory_kb(int(child)) for child in children)


def memory_mb(*command: str) -> float:
    with subprocess.Popen([*ALONE, *command], stdout=subprocess.DEVNULL) as process:
        time.sleep(3)
        return own_memory_kb(process.pid) / 1024


def mpi_memory() -> None:
    def added(command: list[str], *options: str) -> float:
        return (memory_mb(*PROFILE, *options, *command) - memory_mb(*command)) / 2

    threads = [added([*OPEN_MPI, "--bind-to", "none", "-n", "2", cost_program("openmpi"), count]) for count in ("1", "101")]
    print(f"Memory added to a rank of lammps, with all of Assay's processes: {added(lammps(1000)):.1f} MB; "
          f"with --reduce-memory {added(lammps(1000), '--reduce-memory'):.1f} MB; for each thread {(threads[1] - threads[0]) / 100:.3f} MB")


def spools_keep(command: list[str]) -> list[Path]:
    """Runs a job of 2 ranks, and links their spools before its merge removes them."""
    with subprocess.Popen([*ALONE, *PROFILE, *command], stdout=subprocess.DEVNULL):
        while len(found := list(Path("run.assay.ranks").glob("*/*/*.live"))) < 2:
            time.sleep(0.1)
        for path in found:
            Path(path.name).unlink(missing_ok=True)
            os.link(path, path.name)
    return [Path(path.name) for path in found]


def spools_copy(spools: list[Path], ranks: int) -> None:
    """Makes what a job of that many ranks leaves, for big.assay."""
    for rank in range(ranks):
        path = Path(f"big.assay.ranks/{0:012}/node{rank // 128}.host/{rank}.{ranks}.1.done")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(spools[rank % 2].read_bytes())


def mpi_scale() -> None:
    command = lammps(200, ranks=64)
    alone, ours = timed(*ALONE, *command), timed(*ALONE, *PROFILE, *command)
    job = report()
    print(f"lammps on 64 real ranks: {alone:.1f} s alone, {ours:.1f} s under Assay; {len(job['mpi']['by_rank'])} ranks recorded, "
          f"complete: {job['complete']}, {os.path.getsize('run.assay') / 1e6:.1f} MB")
    spools = spools_keep(lammps(4000))
    job = report()
    print(f"Merging copies of the spools of a {job['wall_s']:.0f} s run, each {spools[0].stat().st_size / 1e6:.2f} MB "
          f"with {job['sampling']['samples'] // 2} samples, 128 to a host:")
    for ranks in (400, 1024, 4096):
        spools_copy(spools, ranks)
        os.sync()
        seconds, memory = timed_with_memory(ASSAY, "merge", "-q", "big.assay")
        opening, opening_memory = timed_with_memory(ASSAY, "report", "big.assay")
        print(f"  {ranks} ranks: {seconds:.2f} s, {memory} MB, into {os.path.getsize('big.assay') / 1e6:.1f} MB; "
              f"report {opening:.2f} s, {opening_memory} MB", flush=True)
