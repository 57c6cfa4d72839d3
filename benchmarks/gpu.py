"""`make gpu`: the GPU's tests, the throughput of explanations, and the published recipes."""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks.measure import describe_machine, measure_best_time, print_table
from benchmarks.reference_networks import DGCNN
from datamodules import ModelNet40
from explainers import Classifier, explain
from lightning_modules.checkpoints.loading import NETWORKS
from pointlens.utils.errors import exit_on_user_error, require
from pointlens.utils.import_isolation import ROOT

BARE_CALL_POINTS = 2**13, 2**15, 2**17
"""Points per call. The bare model is timed at its best of these for each cloud size."""


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses the steps."
    )
    parser.add_argument("--root", type=Path, help="ModelNet40's HDF5 files. Default: download.")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--recipes", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--epochs", type=int, help="Shorten each recipe's schedule to this.")
    options = parser.parse_args()
    options.data = [f"--data.root={options.root.resolve()}"] if options.root else []
    with exit_on_user_error():
        require(
            options.device == "cpu" or torch.cuda.is_available(),
            f"PyTorch {torch.__version__} finds no CUDA GPU. To rehearse these steps on the CPU, "
            "run `make gpu DEVICE=cpu`.",
        )
        print(f"{describe_machine(torch.device(options.device))}\n", flush=True)
        for name in options.only:
            SECTIONS[name](options)


def run_tests(options: argparse.Namespace) -> None:
    """Run the tests' cases for the GPU. `generic` is its fallback path, run on a CPU."""
    _run_module("pytest", "--quiet", "-k", "cuda" if options.device == "cuda" else "generic")


def benchmark_test_set(options: argparse.Namespace) -> None:
    """Time the command on the whole test set, from its start to the written report."""
    selection = "--all" if options.device == "cuda" else "--limit=2"
    command = "explain", "--ckpt=pretrained:dgcnn", "--methods=rank", selection
    with tempfile.TemporaryDirectory() as directory:
        settings = f"--trainer.accelerator={options.device}", "--trainer.devices=1", *options.data
        seconds = _run_module(*command, *settings, f"--out={directory}", quiet=True)
        require(Path(directory, "report.html").exists(), "The command wrote no report.")
    print_table(["Command", "Seconds"], [[f"`{' '.join(command)}`", f"{seconds:.0f}"]])


def benchmark_user_model(options: argparse.Namespace) -> None:
    """Compare scored explanations of a plain DGCNN with bare passes over as many equal clouds."""
    shape_count, point_count = (128, 1024) if options.device == "cuda" else (1, 32)
    shapes = ModelNet40(options.root, num_points=point_count).split("test")
    points = torch.from_numpy(shapes.points[:shape_count]).to(options.device)
    torch.manual_seed(0)
    model = DGCNN().to(options.device).eval().requires_grad_(False)
    classifier, cloud_counts = Classifier(model, "BN3"), Counter[int]()
    explain(classifier, points[:2], progress=False)  # probes the model, and compiles the kernels
    hook = model.register_forward_pre_hook(
        lambda _, inputs: cloud_counts.update({inputs[0].shape[1]: len(inputs[0])})
    )
    start = time.perf_counter()
    explain(classifier, points, progress=False)
    seconds = time.perf_counter() - start
    hook.remove()

    def measure_bare_seconds(size: int, call_points: int) -> float:
        clouds = points[torch.arange(min(call_points // size, cloud_counts[size])) % shape_count]
        return measure_best_time(partial(model, clouds[:, :size].contiguous()), 1) / len(clouds)

    bare = sum(
        count * min(measure_bare_seconds(size, call_points) for call_points in BARE_CALL_POINTS)
        for size, count in cloud_counts.items()
    )
    print_table(
        ["A user's DGCNN: shapes", "Clouds", "Explained, s", "Bare model, s", "Throughput"],
        [
            [
                shape_count,
                cloud_counts.total(),
                f"{seconds:.1f}",
                f"{bare:.1f}",
                f"{bare / seconds:.0%}",
            ]
        ],
    )


def benchmark_components(options: argparse.Namespace) -> None:
    """Print the tables of `python -m benchmarks` that depend on the device."""
    sections = "library", "callback", "smoothing", "gradients", "training", "features"
    _run_module("benchmarks", f"--device={options.device}", "--only", *sections)


def run_recipes(options: argparse.Namespace) -> None:
    """Train by the published recipes, and test the checkpoint that validation selects."""
    print_table(["Recipe", "Epochs", "Minutes", "Test accuracy"], _train_networks(options))


def _train_networks(options: argparse.Namespace) -> Iterator[list[str]]:
    settings = [f"--trainer.accelerator={options.device}", "--trainer.devices=1", *options.data]
    settings += ["--wandb.mode=disabled", "--explain.shapes=0"]
    if options.device == "cpu":
        settings += ["--trainer.max_epochs=1", "--data.batch_size=4"]
        settings += [f"--trainer.limit_{split}_batches=2" for split in ("train", "val", "test")]
    if options.epochs:
        settings.append(f"--trainer.max_epochs={options.epochs}")
    for name in options.recipes:
        with tempfile.TemporaryDirectory() as directory:
            common = f"--config={name}", f"--trainer.default_root_dir={directory}", *settings
            seconds = _run_module("train", "fit", *common, "--run=fit", quiet=True)
            checkpoint = Path(directory, "fit", "checkpoints", "best.ckpt")
            _run_module("train", "test", *common, f"--ckpt_path={checkpoint}", quiet=True)
            epoch_count = len(_read_metric(Path(directory), "train/loss"))
            accuracy = _read_metric(Path(directory), "test/accuracy")[-1]
        yield [f"`{name}`", str(epoch_count), f"{seconds / 60:.1f}", f"{accuracy:.1%}"]


def _read_metric(directory: Path, name: str) -> list[float]:
    tables = (path.read_text().splitlines() for path in directory.rglob("metrics.csv"))
    return [float(row[name]) for table in tables for row in csv.DictReader(table) if row.get(name)]


def _run_module(*arguments: str, quiet: bool = False) -> float:
    """Run `python -m` with `arguments`, and return its wall-clock seconds."""
    command, start = [sys.executable, "-m", *arguments], time.perf_counter()
    process = subprocess.run(command, cwd=ROOT, capture_output=quiet, text=True)
    require(not process.returncode, f"`{' '.join(command)}` failed.\n{process.stderr or ''}")
    return time.perf_counter() - start


SECTIONS = {
    "tests": run_tests,
    "test_set": benchmark_test_set,
    "user_model": benchmark_user_model,
    "components": benchmark_components,
    "recipes": run_recipes,
}

if __name__ == "__main__":
    main()
