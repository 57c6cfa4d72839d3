"""Smoothing, neighbour search and sampling beside their baselines."""

import importlib.util
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree

from benchmarks import reference_networks
from benchmarks.measure import measure_best_time, print_table, use_threads
from datamodules import GeneratedShapes
from point_geometry import find_knn, sample_farthest_points
from smoothing import build_pyramid, min_max_ratio


def sample_clouds(count: int, points: int = 1024) -> torch.Tensor:
    shapes = GeneratedShapes(test_size=count // 10 + 1, num_points=points).split("test")
    return torch.from_numpy(shapes.balanced(count).points)


def run_reference_searches(cloud: np.ndarray) -> None:
    """Run the flow's 160 neighbour searches, on a k-d tree."""
    for k in (20, 30, 40, 50, 60) * 32:
        cKDTree(cloud).query(cloud, k)


def benchmark_smoothing(device: torch.device) -> None:
    clouds, large = sample_clouds(20).to(device), sample_clouds(10, 10_240).to(device)
    reference_time = measure_best_time(partial(run_reference_searches, clouds[0].cpu().numpy()))
    cores = os.cpu_count() or 1

    def measure_row(name: str, batch: torch.Tensor) -> list[str]:
        seconds = measure_best_time(partial(build_pyramid, batch), 2) / len(batch)
        ratio = np.mean([min_max_ratio(p[-1]) for p in build_pyramid(batch).cpu().numpy()])
        return [name, f"{seconds:.3f}", f"{seconds / reference_time:.3f}", f"{ratio:.2f}"]

    rows = [
        ["160 k-d tree searches", f"{reference_time:.3f}", "1", ""],
        measure_row("1024 points, one thread", clouds),
    ]
    with use_threads(cores):
        rows.append(measure_row(f"1024 points, {cores} threads", clouds))
    rows.append(measure_row("10,240 points, one thread", large))
    print_table(["Pyramid", "Seconds per shape", "Relative time", "Min-max ratio"], rows)


def benchmark_searches(device: torch.device) -> None:
    print_table(
        ["Milliseconds", "Ours", "PyTorch", "SciPy", "torch-cluster"], _measure_searches(device)
    )


def _measure_searches(device: torch.device) -> Iterator[list[str]]:
    cluster: Any = importlib.util.find_spec("torch_cluster") and importlib.import_module(
        "torch_cluster"
    )

    def measure_row(name: str, *functions: Callable[[], object] | None) -> list[str]:
        return [
            name,
            *(
                f"{1e3 * measure_best_time(function):.2f}" if function else "–"
                for function in functions
            ),
        ]

    def measure_knn(name: str, x: torch.Tensor) -> list[str]:
        array = x[0].cpu().numpy()
        return measure_row(
            f"20 neighbours, {name}",
            lambda: find_knn(x, x, 20),
            lambda: reference_networks.compute_squared_distances(x, x).topk(20, largest=False),
            lambda: cKDTree(array).query(array, 20),
            cluster and (lambda: cluster.knn(x[0], x[0], 20)),
        )

    small = sample_clouds(1).to(device)
    yield measure_knn("1024 points", small)
    yield measure_knn("10,240 points", sample_clouds(1, 10_240).to(device))
    yield measure_knn("1024 × 64 features", torch.tanh(small @ torch.randn(3, 64, device=device)))
    yield measure_row(
        "512 farthest of 1024",
        lambda: sample_farthest_points(small, 512),
        lambda: reference_networks.sample_farthest(small, 512),
        None,
        cluster and (lambda: cluster.fps(small[0], ratio=0.5)),
    )
