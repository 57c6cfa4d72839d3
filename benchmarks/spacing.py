"""`python -m benchmarks.spacing`: the pretrained models on evenly spaced and on random points."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import print_table
from benchmarks.method_tables import format_estimate
from benchmarks.surface import resample_surface
from datamodules import ModelNet40
from explainers import Classifier
from explainers.metrics.statistics import estimate_mean
from lightning_modules import load_classifier
from lightning_modules.checkpoints.loading import NETWORKS
from point_geometry import Cloud, normalise, read_shape, sample_farthest_points, sample_shape
from pointlens.utils.errors import exit_on_user_error, require

POINTS, DENSE = 1024, 8192
COLUMNS = (
    "Model",
    "Right, random",
    "Right, even",
    "Probability, random",
    "Even less random",
    "Worst",
)
Surfaces = Iterator[tuple[np.ndarray, np.ndarray, int]]
"""For each surface, Y up: random points, a dense sample to pick even ones from, and its class."""


def read_surfaces(paths: list[Path]) -> Surfaces:
    rng = np.random.default_rng(0)
    for path in paths:
        name = path.stem.rpartition("_")[0]
        require(name in ModelNet40.class_names, f"{path} must be named like chair_0890.")
        if path.suffix == ".npy":
            points = np.load(path)[:, :3]
        else:
            points = sample_shape(read_shape(path), DENSE, up="z", model_up="y").points
        yield rng.choice(points, POINTS, replace=False), points, ModelNet40.class_names.index(name)


def load_test_surfaces(root: str | None, count: int) -> Surfaces:
    data, rng = ModelNet40(root), np.random.default_rng(0)
    data.prepare_data()
    shapes = data.split("test").balanced(count)
    for row, label in enumerate(shapes.labels):
        sample = shapes.get_sample(row, None, "y")
        samples = [resample_surface(sample, rng).cloud.positions for _ in range(DENSE // POINTS)]
        # These samples are clumpier than random points, so the stored ones stand for those.
        yield shapes.points[row, :POINTS], np.concatenate(samples), label


def compare_samplings(surfaces: Surfaces) -> Iterator[list[object]]:
    random_points, dense, classes = zip(*surfaces, strict=True)
    labels = np.array(classes)
    even = [p[sample_farthest_points(torch.from_numpy(p).float()[None], POINTS)[0]] for p in dense]
    for network in NETWORKS:
        classifier = Classifier(load_classifier(f"pretrained:{network}"))
        correct_counts, true = [], []
        for sample in random_points, even:
            clouds = [Cloud.from_arrays(normalise(p)) for p in sample]
            probabilities = classifier.predict(clouds).numpy()
            correct_counts.append(f"{(probabilities.argmax(1) == labels).sum()} of {len(labels)}")
            true.append(probabilities[np.arange(len(labels)), labels])
        change = true[1] - true[0]
        paired = format_estimate(estimate_mean(change, np.zeros(len(change))))
        yield [
            f"`{network}`",
            *correct_counts,
            f"{true[0].mean():.3f}",
            paired,
            f"{change.min():.2f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.spacing", description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="ModelNet meshes, or Y-up NPY clouds.")
    parser.add_argument("--root", help="Without files: ModelNet40 as HDF5. Default: download it.")
    parser.add_argument("--shapes", type=int, default=400, help="Of that test set.")
    options = parser.parse_args()
    with exit_on_user_error():
        files = options.files
        surfaces = (
            read_surfaces(files) if files else load_test_surfaces(options.root, options.shapes)
        )
        print_table(COLUMNS, compare_samplings(surfaces))


if __name__ == "__main__":
    main()
