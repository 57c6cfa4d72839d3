"""`python -m benchmarks.repair`: tracing, wrong labels and repair, on ModelNet40."""

import argparse
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy.stats import mannwhitneyu
from torch import Tensor, nn

from benchmarks.repair_training import (
    CLASS_COUNT,
    DEVICE,
    FURNITURE,
    add_cue,
    select_classes,
    train_network,
)
from datamodules import ModelNet40
from explainers import Classifier, ModelCard, Rank, explain
from explainers.diagnostics.influence import find_influential_samples, find_mislabelled_samples
from explainers.diagnostics.robustness import evaluate_robustness
from lightning_modules import load_classifier
from point_geometry import Cloud, RandomShortcut
from point_geometry.corruptions import CORRUPTIONS
from point_geometry.selection import order_by_class
from pointlens.utils.errors import exit_on_user_error

KINDS = ("blob", "spike", "tag")
Rows = Iterator[dict[str, Any]]


def predict(network: nn.Module, points: Tensor) -> np.ndarray:
    with torch.no_grad():
        return torch.cat([network(b.to(DEVICE)).argmax(1) for b in points.split(16)]).cpu().numpy()


def draw_classes(data: ModelNet40, split: Any, seed: int) -> tuple[np.ndarray, ...]:
    """Return the training and held-out points and labels of five random furniture classes."""
    names = np.random.default_rng(seed).choice(FURNITURE, CLASS_COUNT, replace=False)
    classes = [data.class_names.index(name) for name in names]
    return *select_classes(data.split("train"), classes), *select_classes(
        data.split(split), classes
    )


def measure_tracing(data: ModelNet40, options: argparse.Namespace) -> Rows:
    """Give a tenth of the training shapes a cue and the wrong label 0, and trace fooled shapes."""
    for seed, kind in product(options.seeds, options.kinds):
        points, labels, test_points, test_labels = draw_classes(data, options.split, seed)
        rows = np.random.default_rng(seed).choice(np.flatnonzero(labels), len(labels) // 10, False)
        poisoned = np.isin(np.arange(len(labels)), rows)
        train, labels = add_cue(points, poisoned, kind, 0), np.where(poisoned, 0, labels)
        network = train_network(train, labels, seed, options.steps)
        clean, cued = (add_cue(test_points, test_labels * 0 + on, kind, 1) for on in (0, 1))
        is_correct = predict(network, clean) == test_labels
        fooled = cued[is_correct & (test_labels > 0) & (predict(network, cued) == 0)][:40]
        genuine = clean[is_correct & (test_labels == 0)][:40]
        model = Classifier(network, card=ModelCard(channels=("colour",) * (kind == "tag")))
        scores = find_influential_samples(model, torch.cat([fooled, genuine]), train, labels)
        hits = poisoned[(-scores).argsort(1)[:, :10]].mean(1)
        yield {
            "cue": kind,
            "seed": seed,
            "fooled shapes": len(fooled),
            "poisoned in top ten": hits[: len(fooled)].mean(),
            "for genuine shapes": hits[len(fooled) :].mean(),
            "by label alone": poisoned[labels == 0].mean(),
        }


def measure_labels(data: ModelNet40, options: argparse.Namespace) -> Rows:
    """Flip 5% of the labels of all classes, train, and rank the training shapes."""
    train, class_count = data.split("train"), len(data.class_names)
    for seed in options.seeds:
        rng = np.random.default_rng(seed)
        flipped = rng.permutation(len(train)) < 0.05 * len(train)
        labels = (train.labels + flipped * rng.integers(1, class_count, len(train))) % class_count
        network = train_network(torch.from_numpy(train.points), labels, seed, options.steps)
        scores = find_mislabelled_samples(network, train.points, labels)
        auroc = (
            mannwhitneyu(scores[flipped], scores[~flipped])[0] / flipped.sum() / (~flipped).sum()
        )
        yield {"seed": seed, "AUROC": auroc, "top 100": flipped[(-scores).argsort()[:100]].mean()}


def measure_repair(data: ModelNet40, options: argparse.Namespace) -> Rows:
    """Give every shape of class 0 a cue, find it on validation shapes, and retrain."""
    for seed, kind in product(options.seeds, options.kinds):
        points, labels, test_points, test_labels = draw_classes(data, options.split, seed)
        *_, val_points, val_labels = draw_classes(data, "val", seed)
        train = partial(train_network, labels=labels, seed=seed, steps=options.steps)
        tainted, channels = add_cue(points, labels == 0, kind, 0), ("colour",) * (kind == "tag")
        networks = {"before": train(tainted), "no cue": train(add_cue(points, labels < 0, kind, 0))}
        rows = order_by_class(val_labels, seed)[: 8 * CLASS_COUNT]
        card, shown = ModelCard(None, 1024, "y", channels, "unit"), val_labels[rows]
        findings = explain(
            Classifier(networks["before"], card=card),
            add_cue(val_points[rows], shown == 0, kind, 2),
            Rank(budget=300),
            target=shown,
            labels=shown,
            protocols=["dropping"],
        ).findings
        if findings and findings["shortcuts"]:
            networks["repaired"] = train(tainted, transforms=[RandomShortcut(findings, channels)])
        clean = add_cue(test_points, test_labels < 0, kind, 1)
        others = test_points[test_labels > 0]
        cued = add_cue(others, np.ones(len(others)), kind, 1)
        for name, network in networks.items():
            accuracy, success = predict(network, clean) == test_labels, predict(network, cued) == 0
            yield {
                "cue": kind,
                "seed": seed,
                "model": name,
                "accuracy": accuracy.mean(),
                "success": success.mean(),
            }


def measure_robustness(data: ModelNet40, options: argparse.Namespace) -> Rows:
    """Evaluate each checkpoint under every corruption."""
    shapes = data.split(options.split)
    shapes = shapes.balanced(options.count) if options.count else shapes
    for path in options.ckpt:
        table = evaluate_robustness(
            load_classifier(path).to(DEVICE),
            shapes.points,
            shapes.labels,
            corruptions=options.corruptions,
        )
        for row in table.to_dict("records"):
            yield {"model": path, **row}


def measure_speed(data: ModelNet40, options: argparse.Namespace) -> Rows:
    """Compare tracing 40 shapes with one forward pass over the training set, in CPU seconds."""
    train, queries = data.load("train"), data.split("test").balanced(40).points
    train = train.balanced(options.count or len(train))
    for path in options.ckpt:
        classifier = Classifier(load_classifier(path).to(DEVICE))
        clouds = list(map(Cloud.from_arrays, train.points))
        trace = partial(find_influential_samples, classifier, queries)
        trace(train.points[:8], train.labels[:8])  # compiles the kernels
        times = [time.process_time()]
        classifier.predict(clouds)
        times.append(time.process_time())
        trace(train.points, train.labels)
        forward, tracing = np.diff([*times, time.process_time()])
        row = {"model": path, "forward": forward, "tracing": tracing, "ratio": tracing / forward}
        for count in 512, 1024:
            tracemalloc.start()
            trace(train.points[:count], train.labels[:count])
            row[f"NumPy MB at {count}"] = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
        yield row


MEASUREMENTS = {
    "tracing": measure_tracing,
    "labels": measure_labels,
    "repair": measure_repair,
    "robustness": measure_robustness,
    "speed": measure_speed,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.repair", description=__doc__)
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("--root", help="ModelNet40 as HDF5 files. Default: download it.")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="Tune on val.")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    parser.add_argument("--steps", type=int, default=300, help="Training steps.")
    parser.add_argument("--ckpt", nargs="+", default=["pretrained:pointnet"])
    parser.add_argument("--corruptions", nargs="*", choices=CORRUPTIONS, default=list(CORRUPTIONS))
    parser.add_argument("--count", type=int, help="Evaluate a class-balanced sample of this size.")
    options = parser.parse_args()
    with exit_on_user_error():
        # The pretrained models held out the default fraction.
        data = ModelNet40(
            options.root, val_fraction=0.05 if options.measurement == "robustness" else 0.2
        )
        for row in MEASUREMENTS[options.measurement](data, options):
            cells = (
                f"{k}: {v:.3f}" if isinstance(v, float) else f"{k}: {v}" for k, v in row.items()
            )
            print(", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
