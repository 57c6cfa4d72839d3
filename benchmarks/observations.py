"""`python -m benchmarks.observations`: the smoothing paper's two claims about networks."""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree

from benchmarks.measure import print_table
from benchmarks.method_tables import format_estimate
from datamodules import ModelNet40, ShapeSet
from explainers import Classifier, explain
from explainers.constants import Protocol
from explainers.inputs.sample import Sample
from explainers.metrics.statistics import estimate_mean, is_significantly_positive
from lightning_modules import load_classifier
from lightning_modules.checkpoints.loading import NETWORKS
from point_geometry.frames import normalise
from pointlens.memory import reuse_freed_memory
from pointlens.utils.errors import exit_on_user_error

BEST_METHODS: dict[Protocol, str] = {"dropping": "rank", "smoothing": "smooth_rank"}
HEADINGS = np.radians(np.arange(0, 180, 5))
MAX_MIRROR_DISTANCE = 1.25
"""A mirrored point's mean distance to the shape, in distances between neighbours."""
SQUASH = 0.4
MIN_SYMMETRIC_SHAPES, MIN_SCORE_DROP = 5, 0.1


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.observations", description=__doc__)
    parser.add_argument("--root", help="ModelNet40 as HDF5 files. Default: download it.")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--shapes", type=int, default=20, help="To explain, one a class.")
    parser.add_argument("--mirrored", type=int, default=600, help="To test for symmetry.")
    options = parser.parse_args()
    with exit_on_user_error():
        reuse_freed_memory()
        data = ModelNet40(options.root)
        data.prepare_data()
        test = data.split("test")
        device = "cuda" if torch.cuda.is_available() else "cpu"
        models = {
            name: Classifier(load_classifier(f"pretrained:{name}").to(device))
            for name in options.networks
        }
        triples = list(_squash_symmetric_shapes(test.balanced(options.mirrored)))
        print_table(
            ("Network", "Symmetric shapes", "Lost by lopsidedness", "Classes that lose most"),
            (
                [name, *_measure_symmetry_effect(model, triples, data.class_names)]
                for name, model in models.items()
            ),
        )
        shapes = test.balanced(options.shapes)
        print_table(
            ("Network", "Method, protocol", "Shapes", "Median fraction needed", "Need over half"),
            (
                [name, *row]
                for name, model in models.items()
                for row in _measure_required_fraction(model, shapes)
            ),
        )


def _measure_required_fraction(model: Classifier, shapes: ShapeSet) -> Iterator[list[object]]:
    """Measure the smallest fraction of the points that restores 0.8 of the score."""
    samples = [shapes.get_sample(row, None, "y") for row in range(len(shapes))]
    predicted = model.predict([sample.cloud for sample in samples]).argmax(1).tolist()
    correct = [s for s, prediction in zip(samples, predicted, strict=True) if prediction == s.label]
    for protocol, method in BEST_METHODS.items():
        result = explain(model, correct, method, protocols=[protocol], progress=False)
        curves = [shape.heatmaps[0].curves[protocol] for shape in result.shapes]
        fractions = np.array(
            [curve.inserted_fractions[curve.min_insertion_step] for curve in curves]
        )
        over_half = f"{(fractions > 0.5).sum()} of {len(fractions)}"
        yield [f"`{method}`, {protocol}", len(fractions), f"{np.median(fractions):.0%}", over_half]


def _squash_symmetric_shapes(shapes: ShapeSet) -> Iterator[list[Sample]]:
    """Each symmetric shape, then with one half squashed, then with both to the same width."""
    normals = np.column_stack([np.cos(HEADINGS), 0 * HEADINGS, np.sin(HEADINGS)])
    for row, points in enumerate(shapes.points):
        tree = KDTree(points)
        errors = [tree.query(points - 2 * np.outer(points @ n, n))[0].mean() for n in normals]
        if min(errors) < MAX_MIRROR_DISTANCE * tree.query(points, 2)[0][:, 1].mean():
            sample, normal = shapes.get_sample(row, None, "y"), normals[np.argmin(errors)]
            side = points @ normal
            factors = 1, np.where(side > 0, SQUASH, 1), (1 + SQUASH) / 2
            moved = (normalise(points + np.outer(side * (f - 1), normal)) for f in factors)
            yield [replace(sample, cloud=replace(sample.cloud, positions=p)) for p in moved]


def _measure_symmetry_effect(
    model: Classifier, triples: list[list[Sample]], names: tuple[str, ...]
) -> list[object]:
    clouds = [sample.cloud for variants in triples for sample in variants]
    scores = model.predict(clouds).unflatten(0, (-1, 3)).cpu().numpy()
    labels = np.array([variants[0].label for variants in triples])
    correct = scores[:, 0].argmax(1) == labels
    _, lopsided, even = scores[correct, :, labels[correct]].T
    drops, labels = even - lopsided, labels[correct]
    by_class = {names[label]: drops[labels == label] for label in np.unique(labels)}
    by_class = {name: rows for name, rows in by_class.items() if len(rows) >= MIN_SYMMETRIC_SHAPES}
    significant = {
        name: rows.mean()
        for name, rows in by_class.items()
        if rows.mean() > MIN_SCORE_DROP
        and is_significantly_positive(rows, test_count=len(by_class))
    }
    listed = ", ".join(
        f"{n} {significant[n]:.2f}" for n in sorted(significant, key=lambda n: -significant[n])[:4]
    )
    return [
        len(drops),
        format_estimate(estimate_mean(drops, labels)),
        f"{len(significant)} of {len(by_class)}: {listed}",
    ]


if __name__ == "__main__":
    main()
