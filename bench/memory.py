"""assay machine, assay memory and the simulated caches."""
import json
import resource
import statistics
from pathlib import Path

from common import ASSAY, COUNT, build, report, run, timed

MEMORY = [ASSAY, "memory", "--machine", "machine.json", "-o", "run.assay"]
SHAPES = ["--I1=32768,8,64", "--D1=49152,12,64", "--LL=8388608,16,64"]
CACHEGRIND = ["valgrind", "--tool=cachegrind", "--cache-sim=yes", "--cachegrind-out-file=cachegrind.out", *SHAPES]
# Steps that are a whole number of passes over the large set. The transposition is of 4,096 and of 4,000 rows.
KERNELS = [("chase", 524288, 2e6), ("gather", 524288, 2e7), ("stream", 524288, 9e7), ("strided", 524288, 2.02e7), ("hash", 524288, 5e6),
           ("sparse", 524288, 7.9e7), ("transpose", 262144, 6.8e7), ("transpose", 250000, 6.4e7)]
SMALL_KILOBYTES = 16


def calibrate() -> float:
    """Returns its seconds. A noisy result is tried again."""
    for _ in range(3):
        seconds = timed(ASSAY, "machine", "--remeasure", "--json", "-o", "machine.json")
        if not json.loads(Path("machine.json").read_text())["noisy"]:
            break
    return seconds


def machine() -> None:
    for _ in range(3):
        seconds = calibrate()
        levels = json.loads(Path("machine.json").read_text())["levels"]
        print(f"assay machine, in {seconds:.1f} s:", ", ".join(f"{level['name']} {level['latency_cycles']:.1f} cycles" for level in levels))


def memory_accuracy() -> None:
    calibrate()
    program = build("bench/kernels.c")
    print("For each step: measured and modelled loss in ns, the error; misses in L1, L2, the last level and the TLB")
    for name, kilobytes, steps in KERNELS:
        large, small = ([program, name, str(size), str(int(steps))] for size in (kilobytes, SMALL_KILOBYTES))
        measured = statistics.median(float(run(*large).split()[0]) for _ in range(5)) - min(float(run(*small).split()[0]) for _ in range(5))
        run(*MEMORY, *large)
        cost = next(row["total"] for row in report()["functions"] if row["name"] == "kernel_" + name)
        misses = ", ".join(f"{cost[level + '_misses'] / steps:.2f}" for level in ("l1", "l2", "llc", "tlb"))
        print(f"  {name}, {kilobytes // 1024} MB: {measured / steps * 1e9:.2f}, {cost['stall_s'] / steps * 1e9:.2f}, "
              f"{100 * (cost['stall_s'] / measured - 1):+.0f}%; {misses}", flush=True)


def user_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    run(*command)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def totals_of(path: str) -> dict[str, int]:
    lines = Path(path).read_text(errors="replace").splitlines()
    events, figures = (next(line for line in lines if line.startswith(key)).split()[1:] for key in ("events:", "summary:"))
    return dict(zip(events, map(int, figures)))


def miss_errors() -> str:
    ours, theirs = totals_of("ours.out"), totals_of("cachegrind.out")
    groups = {"I1": ["I1mr"], "D1": ["D1mr", "D1mw"], "LL": ["ILmr", "DLmr", "DLmw"]}
    return ", ".join(f"{name} {100 * (sum(ours[event] for event in group) / sum(theirs[event] for event in group) - 1):+.1f}%"
                     for name, group in groups.items())


def speed(programs: dict[str, list[str]]) -> None:
    calibrate()
    print("Cachegrind's seconds; how much faster Assay is in its place, as a count with contexts, and as assay memory. "
          "Misses against Cachegrind's. Modelled and real time in user code")
    ways = [[ASSAY, *CACHEGRIND, "--cachegrind-out-file=ours.out"], [*COUNT, *SHAPES], MEMORY]
    ratios = []
    for name, command in programs.items():
        theirs = timed(*CACHEGRIND, *command)
        ratios.append([theirs / timed(*way, *command) for way in ways])
        print(f"  {name}: {theirs:.1f} s; {', '.join(f'{ratio:.1f}x' for ratio in ratios[-1])}. {miss_errors()}. "
              f"{report()['memory']['modelled_s']:.2f} s, {statistics.median(user_seconds(command) for _ in range(3)):.2f} s", flush=True)
    print("  geometric means: {:.1f}x, {:.1f}x, {:.1f}x".format(*map(statistics.geometric_mean, zip(*ratios))))
