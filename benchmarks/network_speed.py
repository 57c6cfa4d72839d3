"""Our networks beside the reference implementations, each at its best batch size."""

import multiprocessing
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.geometry_speed import sample_clouds
from benchmarks.measure import measure_best_time, print_table
from benchmarks.reference_networks import REFERENCE_NETWORKS
from lightning_modules.checkpoints.loading import NETWORKS
from pointlens.memory import reuse_freed_memory

MEMORY_BATCH = 16


def compute_input_gradient(network: nn.Module, clouds: Tensor) -> None:
    clouds = clouds.clone().requires_grad_()
    torch.autograd.grad(network(clouds).log_softmax(1)[:, 0].sum(), clouds)


def run_training_step(
    network: nn.Module, optimizer: torch.optim.Optimizer, clouds: Tensor, mixed: bool = False
) -> None:
    with torch.autocast(clouds.device.type, torch.bfloat16, enabled=mixed):
        logits = network(clouds)
    optimizer.zero_grad()
    logits.float().log_softmax(1)[:, 0].mean().neg().backward()
    optimizer.step()


def benchmark_gradients(device: torch.device) -> None:
    sizes = (1, 2, 4, 8) if device.type == "cpu" else (16, 64)
    clouds = sample_clouds(max(sizes)).to(device)

    def measure_time(network: nn.Module) -> float:
        network.to(device).eval().requires_grad_(False)
        return min(
            measure_best_time(partial(compute_input_gradient, network, clouds[:n]), 2) / n
            for n in sizes
        )

    pairs = (
        (name, measure_time(REFERENCE_NETWORKS[name]()), measure_time(NETWORKS[name](40)))
        for name in NETWORKS
    )
    print_table(
        ["Forward and input gradient", "Reference, ms", "Ours, ms", "Ratio"],
        (
            [name, f"{1e3 * slow:.1f}", f"{1e3 * fast:.1f}", f"{slow / fast:.1f}×"]
            for name, slow, fast in pairs
        ),
    )


def benchmark_training(device: torch.device) -> None:
    header = ["Training step", "Reference, ms", "Ours, ms", "Ratio", "Ours in bf16-mixed, ms"]
    print_table([*header, "Reference, MB", "Ours, MB"], _measure_training(device))


def _measure_training(device: torch.device) -> Iterator[list[str]]:
    sizes = (4, 16) if device.type == "cpu" else (32,)
    clouds = sample_clouds(max(sizes)).to(device)

    def measure_time(network: nn.Module, mixed: bool = False) -> float:
        step = partial(
            run_training_step, network.to(device), torch.optim.SGD(network.parameters(), 1e-6)
        )
        return 1e3 * min(measure_best_time(partial(step, clouds[:n], mixed), 2) / n for n in sizes)

    for name, builtin in NETWORKS.items():
        slow, fast, mixed = (
            measure_time(REFERENCE_NETWORKS[name]()),
            measure_time(builtin(40)),
            measure_time(builtin(40), True),
        )
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            peaks = [
                pool.apply(_measure_step_memory, (name, builtin, device))
                for builtin in (False, True)
            ]
        yield [
            name,
            f"{slow:.1f}",
            f"{fast:.1f}",
            f"{slow / fast:.1f}×",
            f"{mixed:.1f}",
            *map(str, peaks),
        ]


def _measure_step_memory(name: str, builtin: bool, device: torch.device) -> int:
    """Megabytes that a step of 16 shapes adds to a fresh process, under the commands' allocator."""
    reuse_freed_memory()
    torch.set_num_threads(1)
    network = (NETWORKS[name](40) if builtin else REFERENCE_NETWORKS[name]()).to(device)
    step = partial(run_training_step, network, torch.optim.SGD(network.parameters(), 1e-6))
    clouds = sample_clouds(MEMORY_BATCH).to(device)
    before = _read_resident_megabytes("VmRSS")
    step(clouds)
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated() >> 20
    return _read_resident_megabytes("VmHWM") - before


def _read_resident_megabytes(field: str) -> int:
    """From Linux's own record: `getrusage` would count the parent's peak too."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith(field))
