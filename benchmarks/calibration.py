"""`python -m benchmarks.calibration`: interval coverage and false positive rates."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.measure import print_table
from datamodules import ModelNet40
from explainers import Classifier, Curvature, Explainer, Height, Random, Rank, Versus
from explainers.analysis.aggregation import aggregate_explanations
from explainers.analysis.comparison import compare_classes, match_maps
from explainers.inputs.sample import Sample
from explainers.metrics.statistics import estimate_mean, summarise
from explainers.results import ExplainedShape
from explainers.runner import Runner
from lightning_modules import load_classifier
from pointlens.memory import reuse_freed_memory

CLASS_SIZES = [
    *([count] for count in (2, 4, 8, 20, 40)),
    *([1] * count for count in (2, 4, 8, 20, 40)),
    *([2] * count for count in (2, 4, 20)),
    [2, 30],
    [1, 1, 1, 5],
]
"""The shapes of each class in a simulated run, for intervals and "better than chance"."""
GROUP_COUNT, GROUP_SIZES = 5, (2, 4, 8)
"""The classes in a simulated run, and the shapes of each, for findings and comparisons."""
Pool = list[list[ExplainedShape]]
"""Correctly classified shapes, by class."""


def disguise_method(method: type[Explainer], **options: int) -> Explainer:
    """Give a method that ignores the model the role of a real one, so that it is tested."""
    return type(method.__name__, (method,), {"role": "method"})(**options)


def explain_samples(
    classifier: Classifier, samples: list[Sample], seed: int, **methods: Explainer
) -> list[ExplainedShape]:
    return Runner(classifier, methods, seed, ["dropping"], explain_labels=False)(samples)


def keep_methods(shapes: list[ExplainedShape], *methods: str) -> list[ExplainedShape]:
    return [replace(s, heatmaps=[h for h in s.heatmaps if h.method in methods]) for s in shapes]


def list_group_sizes(pool: Pool) -> list[int]:
    return [size for size in GROUP_SIZES if sum(len(c) >= size for c in pool) >= GROUP_COUNT]


def sample_run(pool: Pool, sizes: list[int], rng: np.random.Generator) -> list[ExplainedShape]:
    """Draw `sizes[i]` distinct shapes from each of some random classes."""
    eligible = [shapes for shapes in pool if len(shapes) >= max(sizes)]
    classes = [eligible[i] for i in rng.choice(len(eligible), len(sizes), replace=False)]
    return [c[i] for c, n in zip(classes, sizes, strict=True) for i in rng.permutation(len(c))[:n]]


def measure_intervals(
    shapes: list[ExplainedShape], runs: int, rng: np.random.Generator
) -> Iterator[list[str]]:
    """Resample real scores, and scale each class's spread by a factor between 0.5 and 2."""
    curves = [{h.method: h.curves["dropping"] for h in shape.heatmaps} for shape in shapes]
    scores = [
        (c["rank"].gap, c["rank"].deletion_auc, c["rank"].gap - c["random"].gap) for c in curves
    ]
    errors = scores - np.mean(scores, axis=0)
    for sizes in CLASS_SIZES:
        classes, covered = np.repeat(np.arange(len(sizes)), sizes), np.zeros(3)
        for _ in range(runs):
            scales = 2 ** rng.uniform(-1, 1, len(sizes))[classes]
            for column, values in enumerate(rng.choice(errors, len(classes)).T * scales):
                estimate = estimate_mean(values, classes)
                covered[column] += (estimate["low"] or 0) <= 0 <= (estimate["high"] or 0)
        yield [format_sizes(sizes), *(f"{rate:.1%}" for rate in covered / runs)]


def format_sizes(sizes: list[int]) -> str:
    return f"{len(sizes)} × {sizes[0]}" if len(set(sizes)) == 1 else " + ".join(map(str, sizes))


def measure_verdicts(
    shapes: list[ExplainedShape], names: list[str], runs: int, rng: np.random.Generator
) -> Iterator[list[object]]:
    """Test against `random` alone, which is the easiest control to beat."""
    for count in (2, 4, 8, 20, 40):
        rates = []
        for method in ("noise", "rank"):
            pool, passed = keep_methods(shapes, method, "random"), 0
            for _ in range(runs):
                run = [pool[i] for i in rng.permutation(len(pool))[:count]]
                scores = summarise(run, names)["methods"][method]["protocols"]["dropping"]
                passed += bool(scores["better_than_chance"])
            rates.append(f"{passed / runs:.1%}")
        yield [count, *rates]


def measure_findings(
    classifier: Classifier, pool: Pool, names: list[str], runs: int, rng: np.random.Generator
) -> Iterator[list[str]]:
    """Count the runs with any finding. Each run with noise draws new maps."""
    noise = disguise_method(Random)
    for method in ("noise", "signed noise", "height", "rank"):
        for size in list_group_sizes(pool):
            counts, run_count = np.zeros(4), runs if method == "noise" else max(runs // 5, 1)
            for seed in range(run_count):
                shapes = keep_methods(sample_run(pool, [size] * GROUP_COUNT, rng), method)
                if "noise" in method:
                    samples = [shape.subject for shape in shapes]
                    if method == "signed noise":
                        samples = [
                            replace(s, target=Versus(s.label, samples[i - size].label))
                            for i, s in enumerate(samples)
                        ]
                    shapes = Runner(classifier, {method: noise}, seed, protocols=())(samples)
                loaders = [partial(shapes.__getitem__, i) for i in range(len(shapes))]
                findings = aggregate_explanations(classifier, loaders, names, seed=seed)
                passed = [group for group in findings["groups"] if group["top"]["passed"]]
                region = any(group["regions"] or group["against"] for group in passed)
                counts += (
                    bool(passed),
                    region,
                    bool(findings["shortcuts"]),
                    len(passed) / GROUP_COUNT,
                )
            rates = (f"{rate:.0%}" for rate in counts / run_count)
            yield [method, format_sizes([size] * GROUP_COUNT), str(run_count), *rates]


def measure_comparisons(
    pool: Pool, others: list[ExplainedShape], names: list[str], runs: int, rng: np.random.Generator
) -> list[str]:
    """Count the runs in which any class differs between `pool` and `others`."""
    by_name = {shape.name: shape for shape in others}
    pairs = {s.name: match_maps(s, by_name[s.name]) for c in pool for s in c if s.name in by_name}
    rates = []
    for size in list_group_sizes(pool):
        differing = 0
        for _ in range(runs):
            run = (pairs.get(shape.name) for shape in sample_run(pool, [size] * GROUP_COUNT, rng))
            differing += any(row["differs"] for row in compare_classes(filter(None, run), names))
        rates.append(f"{differing / runs:.1%}")
    means = np.mean([(pair.agreement, pair.noise_floor) for pair in pairs.values() if pair], axis=0)
    return [*(f"{mean:.2f}" for mean in means), *rates]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("--root", help="ModelNet40 as HDF5 files. Default: download it.")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="Tune on val.")
    parser.add_argument("--network", default="pointnet", help="A pretrained network.")
    parser.add_argument("--classes", type=int, default=40, help="Evenly spaced among the 40.")
    parser.add_argument("--per_class", type=int, default=12, help="The shapes to explain.")
    parser.add_argument("--points", type=int, default=1024, help="Fewer are faster.")
    parser.add_argument("--runs", type=int, default=1000, help="Simulated runs for each row.")
    parser.add_argument("--finding_runs", type=int, default=100, help="The same, for findings.")
    options = parser.parse_args()
    reuse_freed_memory()
    data = ModelNet40(options.root, num_points=options.points)
    data.prepare_data()
    split, names = (
        data.split(options.split).balanced(40 * options.per_class),
        list(data.class_names),
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    classifier = Classifier(load_classifier(f"pretrained:{options.network}").to(device))
    chosen = np.isin(split.labels, np.linspace(0, 40, options.classes, False, dtype=int))
    samples = [split.get_sample(row, None, "y") for row in np.flatnonzero(chosen).tolist()]
    methods = {
        "rank": Rank(),
        "noise": disguise_method(Random, anchors=9),
        "height": disguise_method(Height),
        "curvature": disguise_method(Curvature),
    }
    shapes = explain_samples(classifier, samples, 0, **methods, random=Random())
    shapes = [shape for shape in shapes if not shape.misclassified]
    by_class = defaultdict(list)
    for shape in shapes:
        by_class[shape.label].append(shape)
    pool, runs, rng = list(by_class.values()), options.runs, np.random.default_rng(0)

    rates = np.mean([[h.relied_on for h in s.heatmaps[: len(methods)]] for s in shapes], axis=0)
    print_table(["Relies on: shapes", *methods], [[len(shapes), *(f"{r:.1%}" for r in rates)]])
    header = ["Coverage: classes × shapes", "Gap", "Deletion AUC", "Gap over random"]
    print_table(header, measure_intervals(shapes, runs, rng))
    header = ["Better than chance: shapes", "noise", "rank"]
    print_table(header, measure_verdicts(shapes, names, runs, rng))
    reseeded = explain_samples(classifier, [shape.subject for shape in shapes], 1, rank=Rank())
    header = [
        "Two seeds: agreement",
        "Noise floor",
        *(f"Differ, {n} a class" for n in list_group_sizes(pool)),
    ]
    print_table(header, [measure_comparisons(pool, reseeded, names, runs, rng)])
    header = ["Findings", "Classes × shapes", "Runs", "Any class", "Region", "Shortcut", "Classes"]
    print_table(header, measure_findings(classifier, pool, names, options.finding_runs, rng))


if __name__ == "__main__":
    main()
