"""Timing, and printing a result beside its target."""

import multiprocessing
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl

SHARED = Path(__file__).parents[2] / "shared"
CASE, CAMEROON, SOMALIA = (
    SHARED / "corpora/case2021.csv",
    SHARED / "paper/cameroon",
    SHARED / "exports/v2026_somalia.csv",
)
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def best(work, repeats=5, budget=4.0):
    """The least of several runs' seconds. Slow work runs once."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def apart(function, *arguments):
    """In a process of its own, so that no library's threads or crash reach another."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def process(*arguments, statuses=(0,)):
    """A whole Python process: its seconds, and its peak memory in GB."""
    # Linux passes a parent's peak on to its child, so a small process does the starting.
    launcher = (
        "import os, subprocess, sys; _, status, use = os.wait4(subprocess.Popen(sys.argv[1:], stdout=-3).pid, "
        "0); print(os.waitstatus_to_exitcode(status), use.ru_maxrss)"
    )
    start = time.perf_counter()
    outcome = subprocess.run(
        [sys.executable, "-S", "-c", launcher, sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    seconds, (status, peak) = time.perf_counter() - start, map(int, outcome.stdout.split())
    if status not in statuses:
        raise RuntimeError(f"{arguments} ended with status {status}: {outcome.stderr[-1500:]}")
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e6)


def peak_memory():
    """This process's own, in GB. Linux only: `getrusage` would give the parent's, where that is higher."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6


def command(store, *arguments, **options):
    return process("-m", "acledbias", "--store", store, *arguments, **options)


def real_notes(count):
    return pl.read_csv(SOMALIA)["notes"].unique().sort().sample(count, seed=0, shuffle=True).to_list()


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def report(work, finding, met=None):
    print(f"{'' if met is None else 'met' if met else 'MISSED':<7}{work}: {finding}", flush=True)


def compare(work, ours, peers, target=None):
    """`target` is how many times faster than the fastest peer we aim to be."""
    gain = min(peers.values()) / ours
    others = ", ".join(f"{name} {duration(seconds)}" for name, seconds in peers.items())
    report(
        work,
        f"{duration(ours)}; {others}; {gain:.2f}x" + (f", target {target:g}x" if target else ""),
        target and gain >= target,
    )


def hardware():
    return f"{os.cpu_count()} cores, Python {sys.version.split()[0]}"
