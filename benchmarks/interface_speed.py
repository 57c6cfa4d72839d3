"""Whole explanations, from Python and as processes."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from resource import RUSAGE_SELF, getrusage

import numpy as np
import torch
import trimesh

from benchmarks.geometry_speed import sample_clouds
from benchmarks.measure import measure_best_time, print_table, use_threads
from benchmarks.network_speed import compute_input_gradient
from benchmarks.reference_networks import REFERENCE_NETWORKS
from explainers import Rank, explain
from lightning_modules import load_classifier
from lightning_modules.checkpoints.loading import NETWORKS
from saliency_reports import save, write_ply


def benchmark_library(device: torch.device) -> None:
    """From raw points to a heatmap scored under both protocols, with nothing cached."""
    cores = os.cpu_count() or 1
    clouds = sample_clouds(3 if device.type == "cpu" else 16)

    reference = REFERENCE_NETWORKS["dgcnn"]().to(device).eval().requires_grad_(False)
    gradient = measure_best_time(partial(compute_input_gradient, reference, clouds[:1].to(device)))
    print(f"One gradient of the reference DGCNN takes {gradient:.3f} s.\n")

    def measure_row(name: str) -> list[str]:
        run = partial(explain, load_classifier(f"pretrained:{name}").to(device), progress=False)
        serial = measure_best_time(partial(run, clouds[0]), 1)
        with use_threads(cores):
            parallel = measure_best_time(partial(run, clouds[0]), 2)
            batched = measure_best_time(partial(run, clouds), 1) / len(clouds)
            gradcam = measure_best_time(partial(run, clouds[0], "gradcam"), 1)
        return [
            f"`pretrained:{name}`",
            f"{serial:.2f}",
            f"{serial / gradient:.1f}",
            f"{parallel:.2f} ({serial / parallel:.2f}×)",
            f"{batched:.2f}",
            f"{gradcam:.2f}",
        ]

    header = ["Seconds a shape", "`rank`, one thread", "In reference gradients", f"{cores} threads"]
    header += [f"The same, {len(clouds)} shapes", f"`gradcam`, {cores} threads"]
    print_table(header, map(measure_row, NETWORKS))


def benchmark_saving(device: torch.device) -> None:
    """Store and report copies of 40 explained shapes, with their findings and a control."""
    model = load_classifier("pretrained:pointnet").to(device)
    result = explain(model, sample_clouds(40), [Rank(budget=160), "random"], progress=False)

    def measure_row(count: int) -> list[object]:
        shapes = list(islice(cycle(result.shapes), count))
        for row in range(len(result.shapes), count):
            shapes[row] = replace(shapes[row], subject=replace(shapes[row].subject, name=f"{row}"))
        with tempfile.TemporaryDirectory() as directory:
            start = time.process_time()
            save(replace(result, shapes=shapes), directory)
            seconds = time.process_time() - start
        return [count, f"{seconds / count:.3f}", getrusage(RUSAGE_SELF).ru_maxrss >> 10]

    print_table(["Shapes saved", "CPU seconds a shape", "Peak MB"], map(measure_row, (1000, 2500)))


def benchmark_commands(device: torch.device) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            ["Whole process", "Seconds", "Peak MB"], _measure_commands(Path(scratch), device)
        )


def _measure_commands(directory: Path, device: torch.device) -> Iterator[list[str]]:
    mesh = trimesh.creation.torus(1.0, 0.3)
    mesh.export(directory / "mesh.off")
    for count in (10_240, 2_000_000, 20_000_000):
        surface = mesh.sample(min(count, 2_000_000))
        noise = np.random.default_rng(0).normal(0, 0.002, (count, 3))
        write_ply(directory / f"{count}.ply", np.resize(surface, (count, 3)) + noise)
    cache = {
        "POINTLENS_CACHE": str(directory / "cache"),
        "NUMBA_CACHE_DIR": str(directory / "numba"),
    }

    def measure_row(name: str, arguments: str) -> list[str]:
        # The child reports its own peak, since the one that `wait` gives starts from ours.
        program = (
            "import atexit, sys; from pointlens.console import main; "
            "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
        )
        start = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-c", program, *arguments.split()],
            cwd=directory,
            env=os.environ | cache,
            capture_output=True,
            text=True,
            check=True,
        )
        seconds = time.perf_counter() - start
        return [
            name,
            f"{seconds:.1f}",
            str(int(re.findall(r"VmHWM:\s*(\d+)", process.stdout)[0]) >> 10),
        ]

    dgcnn = f"explain --ckpt pretrained:dgcnn --trainer.accelerator {device.type} --up z --input"
    yield measure_row("`explain --help`", "explain --help")
    yield measure_row("`train fit --help`", "train fit --help")
    yield measure_row(
        "`gradcam` on a mesh, first run (compiles)", f"{dgcnn} mesh.off --methods gradcam"
    )
    yield measure_row(
        "`gradcam` on a mesh, later runs", f"{dgcnn} mesh.off --methods gradcam --seed 1"
    )
    measure_row("", f"{dgcnn} mesh.off --methods zheng")  # compiles the backward kernels
    yield measure_row("`rank` on a mesh", f"{dgcnn} mesh.off --seed 2")
    yield measure_row("`smooth` on a mesh", "smooth mesh.off")
    yield measure_row("`gradcam` on 2 million points", f"{dgcnn} 2000000.ply --methods gradcam")
    yield measure_row("`gradcam` on 20 million points", f"{dgcnn} 20000000.ply --methods gradcam")
    igos = "{class_path: explainers.IGOS, init_args: {iterations: 1}}"
    (directory / "igos.yaml").write_text(f"methods: [{igos}]")
    yield measure_row(
        "One `igos` iteration, the network on 10,240 points",
        f"{dgcnn} 10240.ply --num_points 10240 --config igos.yaml --protocols",
    )
