"""`python -m benchmarks.surface`: score maps on a second sample of each shape's surface."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from scipy.stats import spearmanr
from torch import Tensor

from benchmarks.measure import print_table
from benchmarks.method_tables import format_estimate
from datamodules import ModelNet40, ShapeSet
from explainers import Classifier, Explainer, Task
from explainers.inputs.sample import Sample
from explainers.methods.common.anchors import Interpolation, select_anchors
from explainers.metrics.protocols import blur_values
from explainers.metrics.scoring import score_after_dropping
from explainers.metrics.statistics import estimate_mean
from explainers.registry import resolve_methods
from explainers.runner import Runner
from explainers.targets import ClassTarget
from lightning_modules import load_classifier
from lightning_modules.checkpoints.loading import NETWORKS
from point_geometry import Cloud
from point_geometry.search.neighbours import find_knn, gather_points
from point_geometry.surface import interpolate_barycentric, sample_barycentric_weights
from pointlens.utils.errors import exit_on_user_error

KEEP_RATIOS = np.arange(0.05, 1, 0.1)
PATCH_COUNT = 20
METHODS = ("rank", "smooth_rank", "gradcam", "height", "displacement", "random")
Pair = tuple[Sample, Sample]


def resample_surface(sample: Sample, rng: np.random.Generator) -> Sample:
    """Return as many points, on triangles of a random point and two of its six nearest."""
    points = sample.cloud.positions
    first = rng.integers(len(points), size=len(points))
    others = rng.permuted(KDTree(points).query(points[first], 7)[1][:, 1:], axis=1)[:, :2]
    corners = points[np.column_stack([first, others])]
    positions = interpolate_barycentric(corners, sample_barycentric_weights(len(points), rng))
    return replace(sample, cloud=Cloud.from_arrays(positions.astype(np.float32)))


def select_correct_pairs(classifier: Classifier, shapes: ShapeSet) -> list[Pair]:
    """Return both samples of each shape that the model classifies correctly on both."""
    rng = np.random.default_rng(0)
    samples = [shapes.get_sample(row, None, "y") for row in range(len(shapes))]
    pairs = [(sample, resample_surface(sample, rng)) for sample in samples]
    predictions = classifier.predict([sample.cloud for pair in pairs for sample in pair]).argmax(1)
    is_correct = (predictions.view(-1, 2).T.cpu().numpy() == shapes.labels).all(0)
    return [pairs[row] for row in np.flatnonzero(is_correct)]


def compute_surface_scores(
    classifier: Classifier, method: Explainer, pairs: Sequence[Pair]
) -> pd.DataFrame:
    """Explain each pair's first sample, and score the map on the second. One row a pair."""
    targets = [ClassTarget(first.label or 0) for first, _ in pairs]
    tasks, heatmaps = [], []
    for seed, samples in enumerate(zip(*pairs, strict=True)):
        runner = Runner(classifier, {method.name: method}, seed, protocols=())
        aimed = [replace(s, target=target) for s, target in zip(samples, targets, strict=True)]
        heatmaps.append([shape.heatmaps[0] for shape in runner(aimed)])
        tasks.append(Task.from_samples(classifier, samples, targets, "surface"))
    source, task = tasks
    values = source.points.new_tensor(np.stack([heatmap.saliency for heatmap in heatmaps[0]]))
    values = Interpolation(source.points, task.points, k=3, softness=0)(values)
    order = blur_values(task.points, values.unsqueeze(2)).squeeze(2).argsort(descending=True)
    sizes = [round(ratio * order.shape[1]) for ratio in KEEP_RATIOS]
    with classifier.session():
        deletion, insertion = (s.mean(1).cpu() for s in score_after_dropping(task, order, sizes))
        patch_gap = _compute_patch_gap(task, values, sizes).cpu()
    maps = zip(values.cpu().numpy(), heatmaps[1], strict=True)
    columns = {
        "deletion": deletion.numpy(),
        "gap": (insertion - deletion).numpy(),
        "patch_gap": patch_gap.numpy(),
        "stability": np.nan_to_num([spearmanr(a, b.saliency).statistic for a, b in maps]),
        "reliability": [heatmap.reliability for heatmap in heatmaps[0]],
        "evaluations": [heatmap.evaluations for heatmap in heatmaps[0]],
    }
    return pd.DataFrame(columns, dtype=float)


def _compute_patch_gap(task: Task, values: Tensor, sizes: list[int]) -> Tensor:
    """Return `(B,)` gaps with points removed patch by patch, and the rest normalized again."""
    patches = find_knn(task.points, select_anchors(task.points, PATCH_COUNT), 1).squeeze(2).long()
    members = torch.nn.functional.one_hot(patches, PATCH_COUNT).to(values)
    means = (values.unsqueeze(2) * members).sum(1) / members.sum(1).clamp(min=1)
    order = means.gather(1, patches).argsort(dim=1, descending=True, stable=True)
    gaps = []
    for size in sizes:
        kept = torch.stack([order[:, :size], order[:, -size:]], 1)
        points = gather_points(task.points, kept)
        points = points - points.mean(2, keepdim=True)
        points = points / points.norm(dim=3, keepdim=True).amax(2, keepdim=True)
        gaps.append(torch.sub(*task.score(points, kept=kept).unbind(1)))
    return torch.stack(gaps).mean(0)


def _generate_rows(options: argparse.Namespace, shapes: ShapeSet) -> Iterator[list[object]]:
    for network in options.networks:
        classifier = Classifier(load_classifier(f"pretrained:{network}").to(options.device))
        pairs = select_correct_pairs(classifier, shapes)
        for name, method in resolve_methods(options.methods).items():
            scores = compute_surface_scores(classifier, method, pairs)
            gap = format_estimate(estimate_mean(scores.pop("gap").to_numpy()))
            yield [network, len(pairs), f"`{name}`", gap, *(f"{v:.3f}" for v in scores.mean())]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.surface", description=__doc__)
    parser.add_argument("--root", help="ModelNet40 as HDF5 files. Default: download it.")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--split", choices=["test", "val"], default="test", help="Tune on val.")
    parser.add_argument("--shapes", type=int, default=40, help="Size of the balanced sample.")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--out", type=Path, default=Path("results/tables/surface.md"))
    options = parser.parse_args()
    with exit_on_user_error():
        data = ModelNet40(options.root)
        data.prepare_data()
        rows = _generate_rows(options, data.split(options.split).balanced(options.shapes))
        scores = "Gap ↑", "Deletion ↓", "Patch gap ↑", "Stability ↑", "Reliability", "Evaluations"
        print_table(("Network", "Shapes", "Method", *scores), rows, options.out)


if __name__ == "__main__":
    main()
