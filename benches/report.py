"""What the benchmarks share: the peers' allocator, the machine's limits, and the tables that they print."""

from __future__ import annotations

import argparse
import json
import os
import queue
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from project import PROGRAM, ROOT

#: With these, glibc keeps freed memory for PyTorch, as it does for lego-interp.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
#: Every line of a table is also added to this file.
TABLES = ROOT / "target" / "speed.md"
CORES = sorted(os.sched_getaffinity(0))
PROCESSOR = Path("/proc/cpuinfo").read_text()
#: Emulated bfloat16 would take minutes and say nothing.
PRECISIONS = ["f32", "bf16"] if re.search("avx512_bf16|amx_bf16", PROCESSOR) else ["f32"]
T = TypeVar("T")


def for_peer(**more: str) -> dict[str, str]:
    """The environment of a peer's process."""
    return os.environ | ALLOCATOR | more


def chosen(description: str | None, names: Iterable[str]) -> list[str]:
    """The names on the command line, or else all of them."""
    parser, known = argparse.ArgumentParser(description=description), list(names)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(known)}")
    asked = parser.parse_args().names
    for name in set(asked) - set(known):
        parser.error(f"there is no benchmark `{name}`; choose from {', '.join(known)}")
    return [name for name in known if name in asked or not asked]


@cache
def core_peak(precision: str) -> float:
    """The operations a second of one core's multiply-adds, when they need no memory."""
    flags = ["--json", "--threads=1", "--seconds=0", f"--precision={precision}"]
    return 1e9 * float(json.loads(subprocess.check_output([PROGRAM, "bench", *flags]))["core_peak_gflops"])


@cache
def bandwidth() -> float:
    """The most bytes a second that PyTorch reads from memory, on all cores."""
    import torch

    large, seconds = torch.ones(1 << 17, 1024), []
    readers: list[Callable[[], object]] = [large.sum, lambda: large @ large[0]]
    for reader in readers * 3:
        began = time.perf_counter()
        reader()
        seconds.append(time.perf_counter() - began)
    return float(large.nbytes / min(seconds))


def share_of_peak(operations: float, seconds: float, precision: str, cores: int = len(CORES)) -> str:
    return f"{operations / seconds / (cores * core_peak(precision)):.0%}"


def ratio(peer: float, own: float) -> str:
    return f"{peer / own:.1f}×"  # noqa: RUF001


def write(line: str) -> None:
    print(line, flush=True)
    with TABLES.open("a") as file:
        print(line, file=file)


def describe_machine() -> None:
    """Also measures the peaks, before any other work has begun."""
    name = re.search(r"model name\s*: (.*)", PROCESSOR)
    peaks = " and ".join(f"{core_peak(each) / 1e9:.0f} GFLOP/s in {each}" for each in PRECISIONS)
    write(
        f"\nThe machine has {len(CORES)} cores ({name[1] if name else 'unnamed'}). "
        f"One core's peak is {peaks}.\n"
        f"The peers run on torch {version('torch')} and transformers {version('transformers')}."
    )


class Table:
    """A Markdown table, whose rows appear as they are measured."""

    def __init__(self, *headings: str) -> None:
        self.headings, self.has_begun = headings, False

    def add(self, *cells: str) -> None:
        assert len(cells) == len(self.headings), cells
        if not self.has_begun:
            write(f"\n| {' | '.join(self.headings)} |\n{'| --- ' * len(self.headings)}|")
        self.has_begun = True
        write(f"| {' | '.join(cells)} |".replace("|  ", "| "))


def steps_table() -> Table:
    return Table("Work", "Ours, ms", "Share of the limit", "Fastest peer", "Peer's ms", "Ratio")


def add_steps(table: Table, work: str, seconds: dict[str, float], operations: float, cores: int) -> None:
    """`seconds` has keys such as `ours, f32` and `eager, bf16`. Our bf16 meets peers in either precision."""
    for precision in (each for each in PRECISIONS if f"ours, {each}" in seconds):
        own = seconds[f"ours, {precision}"]
        peers = [name for name in seconds if "ours" not in name and name.endswith(("f32", precision))]
        best, share = min(peers, key=seconds.__getitem__), share_of_peak(operations, own, precision, cores)
        times = [f"{1e3 * each:,.{1 if each < 0.1 else 0}f}" for each in (own, seconds[best])]
        table.add(f"{work}, {precision}", times[0], share, best, times[1], ratio(seconds[best], own))


def one_core_each(work: Callable[[str, list[str]], T], names: list[str]) -> Iterator[T]:
    """Does two pieces of work at a time. Each gets its name, and a command prefix that pins it to a core."""
    free: queue.Queue[int] = queue.Queue()
    for core in {CORES[0], CORES[-1]}:
        free.put(core)

    def pinned(name: str) -> T:
        core = free.get()
        try:
            return work(name, ["taskset", "-c", str(core)])
        finally:
            free.put(core)

    with ThreadPoolExecutor(free.qsize()) as pool:
        yield from pool.map(pinned, names)
