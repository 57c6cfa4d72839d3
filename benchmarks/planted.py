"""`python -m benchmarks.planted`: the detection rate of shortcuts injected into one class."""

import argparse
from collections.abc import Sequence
from itertools import product

import numpy as np

from benchmarks.measure import print_table
from benchmarks.repair_training import (
    CLASS_COUNT,
    FURNITURE,
    add_cue,
    select_classes,
    train_network,
)
from datamodules import ModelNet40, ShapeSet
from datamodules.shortcut_injection import (
    TAG_COLOUR,
    count_shortcut_points,
)
from explainers import Classifier, Explanation, ModelCard, explain
from pointlens.memory import reuse_freed_memory
from pointlens.utils.errors import exit_on_user_error

KINDS = ("blob", "spike", "tag", "clean")
SHAPES_PER_CLASS, STEPS = 10, 250


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.planted", description=__doc__)
    parser.add_argument("--root", help="ModelNet40 as HDF5 files. Default: download it.")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="Tune on val.")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10), help="One a trial.")
    options = parser.parse_args()
    with exit_on_user_error():
        reuse_freed_memory()
        data = ModelNet40(options.root, val_fraction=0.2)
        data.prepare_data()
        splits = data.split("train"), data.split(options.split)
        outcomes: dict[str, list[tuple[bool, float]]] = {kind: [] for kind in options.kinds}
        for seed, kind in product(options.seeds, options.kinds):
            result = run_trial(kind, seed, *splits, data.class_names)
            assert result.findings is not None
            reported = [shortcut["class"] for shortcut in result.findings["shortcuts"]]
            expected = [] if kind == "clean" else [result.class_names[0]]
            top = _compute_precision(result) if expected else np.nan
            outcomes[kind].append((reported == expected, top))
            print(
                f"{kind} {seed}: injected into {expected}, reported {reported}, top {top:.2f}",
                flush=True,
            )
        rows = [
            [
                kind,
                f"{sum(correct)} of {len(correct)}",
                "" if kind == "clean" else f"{np.mean(tops):.0%}",
            ]
            for kind, trials in outcomes.items()
            for correct, tops in [zip(*trials, strict=True)]
        ]
        print_table(["Shortcut", "Correct trials", "Precision"], rows)


def _compute_precision(result: Explanation) -> float:
    """Return the mean fraction of injected points among as many most important points."""
    precisions = []
    for shape in (shape for shape in result.shapes if shape.label == 0):
        count, colours = (
            count_shortcut_points(shape.points),
            shape.subject.cloud.channels.get("colour"),
        )
        top = shape.heatmaps[0].order[:count]
        precisions.append(
            np.mean(top < count if colours is None else (colours[top] == TAG_COLOUR).all(1))
        )
    return float(np.mean(precisions))


def run_trial(
    kind: str, seed: int, train: ShapeSet, held_out: ShapeSet, names: Sequence[str]
) -> Explanation:
    """Sample classes, inject a shortcut into the first, train a small PointNet and explain it."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    classes = [names.index(name) for name in rng.choice(FURNITURE, CLASS_COUNT, replace=False)]
    datasets = []
    for shapes in train, held_out.balanced(SHAPES_PER_CLASS * len(names), seed):
        points, labels = select_classes(shapes, classes)
        datasets.append((add_cue(points, (labels == 0) & (kind != "clean"), kind, seed), labels))
    channels = ("colour",) * (kind == "tag")
    card = ModelCard(tuple(names[c] for c in classes), 1024, "y", channels, frame="unit")
    classifier = Classifier(train_network(*datasets[0], seed, STEPS), card=card)
    clouds, labels = datasets[1]
    # With `target=labels`, misclassified shapes get one map instead of three.
    return explain(classifier, clouds, target=labels, labels=labels, protocols=["dropping"])


if __name__ == "__main__":
    main()
