"""`python -m benchmarks.release_speed DIR`: this clone beside another checkout of PointLens."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import print_table
from pointlens.utils.import_isolation import ROOT

# Each checkout runs this with its own code. It prints the seconds of one explanation.
PROGRAM = """
import runpy, sys, timeit
import torch
from datamodules import GeneratedShapes
from explainers import Classifier, Rank, explain
from lightning_modules import load_classifier

torch.set_num_threads(1)
torch.manual_seed(0)
name, DGCNN = sys.argv[1], runpy.run_path(sys.argv[2])["DGCNN"]
cloud = torch.tensor(GeneratedShapes(test_size=1, num_points=1024).split("test").points[0])
builtin = name != "plain"
model = load_classifier(f"pretrained:{name}") if builtin else Classifier(DGCNN(), "BN3")
explain(model, cloud if builtin else cloud[:64], Rank(budget=40))
print(timeit.timeit(lambda: explain(model, cloud, Rank(budget=400)), number=1))
"""
CASES = {
    "pointnet": "`pretrained:pointnet`, one thread",
    "dgcnn": "`pretrained:dgcnn`, one thread",
    "pointconv": "`pretrained:pointconv`, one thread",
    "plain": "A plain PyTorch DGCNN, one thread",
    "command": "The README's command, all cores",
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.release_speed", description=__doc__)
    parser.add_argument("other", type=Path, help="The other checkout, as from `git worktree add`.")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    checkouts = options.other.resolve(), ROOT
    rows = (_measure_row(name, checkouts, options.rounds) for name in options.only)
    print_table(["Median seconds, with scoring", "Other", "This", "Ratio", "Its range"], rows)


def _measure_row(name: str, checkouts: tuple[Path, Path], round_count: int) -> list[str]:
    """The checkouts alternate, so that a change in the machine's load affects both."""
    measure = _time_command if name == "command" else partial(_time_library, name)
    for checkout in checkouts if name == "command" else ():
        measure(checkout)  # compiles the kernels
    times = np.array([list(map(measure, checkouts)) for _ in range(round_count)])
    ratios = times[:, 0] / times[:, 1]
    medians = [f"{seconds:.2f}" for seconds in np.median(times, 0)]
    ratio_range = f"{ratios.min():.2f} to {ratios.max():.2f}"
    return [CASES[name], *medians, f"{np.median(ratios):.2f}×", ratio_range]


def _time_library(name: str, checkout: Path) -> float:
    return float(
        _run_python(checkout, "-c", PROGRAM, name, str(ROOT / "benchmarks/reference_networks.py"))
    )


def _time_command(checkout: Path) -> float:
    arguments = "explain --ckpt pretrained:dgcnn --input examples/chair.obj --out"
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        _run_python(checkout, "-m", *arguments.split(), f"{scratch}/out", POINTLENS_CACHE=scratch)
        return time.perf_counter() - start


def _run_python(checkout: Path, *arguments: str, **variables: str) -> str:
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=checkout,
        env=os.environ | variables | {"PYTHONPATH": str(checkout)},
        capture_output=True,
        text=True,
        check=True,
    ).stdout


if __name__ == "__main__":
    main()
