"""Timing, and printing what was measured."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import torch

from pointlens.utils.atomic import write_atomically


def measure_best_time(work: Callable[[], object], repeats: int = 3) -> float:
    """Seconds of the fastest run, after one that warms the caches."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def describe_machine(device: torch.device) -> str:
    gpu = f"{torch.cuda.get_device_name(device)}, " if device.type == "cuda" else ""
    cpu = f"{os.cpu_count()} cores with {torch.backends.cpu.get_cpu_capability()}"
    return f"{gpu}{cpu}, PyTorch {torch.__version__}"


@contextmanager
def use_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], to: Path | None = None
) -> None:
    """As Markdown, row by row as they are measured."""
    lines = []
    for row in chain([header, ["---"] * len(header)], rows):
        lines.append(f"| {' | '.join(map(str, row))} |")
        print(lines[-1], flush=True)
    print()
    if to:
        with write_atomically(to) as file:
            file.write("\n".join([*lines, ""]).encode())
