"""From one scan to an explained entry for each of its objects."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from explainers.analysis.findings import PatchTest
from explainers.analysis.random_patches import compare_with_patches, sample_control_subsets
from explainers.explainer import Attribution, Explainer
from explainers.heatmaps import to_unit_range
from explainers.inputs.sample import Sample
from explainers.metrics.protocols import (
    DROPPING_NEIGHBOURS,
    blur_values,
    get_fractions,
    get_subset_sizes,
)
from explainers.results import FAINT_BELOW, Curves, ExplainedShape, Heatmap
from explainers.scenes.records import SceneObject
from explainers.scenes.targets import SceneTarget
from explainers.scenes.task import SceneTask
from explainers.task import Task
from point_geometry import SampledShape
from point_geometry.cloud import REGION
from pointlens.utils.errors import require

if TYPE_CHECKING:
    from explainers.runner import Runner

BLUR_FRACTION, MAX_BLUR_PAIRS = 1 / 32, 2**22
"""The fraction of a context over which a map is blurred for scoring, as for 1024-point shapes."""
MIN_RATIO_SCORE = 0.05
"""Below this unperturbed score, a fraction of it is not reported."""


def explain_scene(runner: Runner, sample: Sample) -> list[ExplainedShape]:
    """Explain the objects of a sample from `load_scene`, within the classifier's session."""
    assert isinstance(sample.target, SceneTarget)
    target = sample.target.locate(runner.classifier, sample.cloud, runner.seed)
    if not target.instances:
        return []
    scene, heatmaps = SceneTask(runner.classifier, sample, target, runner.seed, runner.progress), []
    model_input = runner.describe_model_input(scene.task, sample)
    for name, method in runner.methods.items():
        try:
            heatmaps.append(list(_compute_heatmaps(name, method, scene, bool(runner.protocols))))
        except Exception as error:
            if runner.on_method_error is None:
                raise
            runner.on_method_error(name, error)
    shapes = []
    for index, (subject, record) in enumerate(_describe_objects(scene)):
        score_index = _get_score_index(target, index)
        scores = np.zeros(len(target.class_names), np.float32)
        scores[score_index] = record["score"]
        own = [by_object[index] for by_object in heatmaps]
        shapes.append(
            ExplainedShape(
                subject,
                None,
                scores,
                score_index,
                own,
                target.kind,
                scene=record,
                model_input=model_input,
            )
        )
    return shapes


def _get_score_index(target: SceneTarget, index: int) -> int:
    """Return the class index, or 0 for a box of any class or a detector without class names."""
    return int(np.clip(target.instances[index].class_index, 0, len(target.class_names) - 1))


def _compute_heatmaps(
    name: str, method: Explainer, scene: SceneTask, is_scored: bool
) -> Iterator[Heatmap]:
    first_pass = scene.pass_count
    results = [
        r if isinstance(r, Attribution) else Attribution(r) for r in method.attribute_scene(scene)
    ]
    evaluations = scene.pass_count - first_pass + scene.setup_pass_count
    maps, orders = [], []
    for result, context in zip(results, scene.contexts, strict=True):
        raw, count = result.values.detach().float().cpu(), len(context.indices)
        require(raw.shape == (1, count), f"{name} gave {tuple(raw.shape)}, not (1, {count}).")
        require(raw.isfinite().all(), f"{name} gave NaN or infinite saliency.")
        maps.append(to_unit_range(raw)[0])
        orders.append(
            _order_points(scene.sample.cloud.positions[context.indices], maps[-1], scene.seed)
        )
    dropping_orders = [order[1] for order in orders]
    curves = _compute_curves(scene, dropping_orders) if is_scored else []
    tests = _test_maps(scene, dropping_orders, curves) if curves and method.role == "method" else []
    for index, (result, instance) in enumerate(zip(results, scene.target.instances, strict=True)):
        values, is_miss = maps[index], instance.outcome == "miss"
        if is_miss:  # its score is near 0 with all points and with none, so their effects cancel
            values = values - values.mean()
            values /= values.abs().max().clamp(min=1e-30)
        scale, reliability = (None if v is None else float(v) for v in result[1:3])
        yield Heatmap(
            method=name,
            target=_get_score_index(scene.target, index),
            saliency=values.numpy(),
            order=orders[index][0].numpy(),
            curves={"dropping": curves[index]} if curves else {},
            evaluations=evaluations,
            blurred_order=orders[index][1].numpy(),
            scale=scale,
            reliability=reliability,
            faint=scale is not None and scale < FAINT_BELOW * instance.score,
            role=method.role,
            centred=is_miss,
            patch_test=tests[index] if tests and values.any() and not is_miss else None,
        )


def _order_points(points: np.ndarray, saliency: Tensor, seed: int) -> Tensor:
    """Return `(2, N)` orders by the map and by the blurred map. A seeded shuffle breaks ties."""
    count = len(saliency)
    neighbour_count = min(DROPPING_NEIGHBOURS, int(BLUR_FRACTION * count), MAX_BLUR_PAIRS // count)
    blurred = blur_values(
        torch.from_numpy(points)[None], saliency[None, :, None], max(neighbour_count, 1)
    )
    shuffled = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    values = torch.stack([saliency, blurred.flatten()])[:, shuffled]
    return shuffled[values.argsort(dim=1, descending=True, stable=True)]


def _compute_curves(scene: SceneTask, orders: list[Tensor]) -> list[Curves]:
    """Run the dropping protocol for all objects at once, in steps of each one's context."""
    masks = []
    for order in orders:
        ranks, sizes = order.argsort(), torch.tensor(get_subset_sizes(len(order))[1:])[:, None]
        masks.append(torch.cat([ranks >= len(order) - sizes, ranks < sizes]))
    fractions, curves = get_fractions().numpy(), []
    for scores, instance in zip(scene.score_subsets(masks), scene.target.instances, strict=True):
        deletion, insertion = np.insert(scores.view(2, -1).numpy(), 0, instance.score, axis=1)
        curves.append(Curves(fractions[:-1], deletion, fractions[1:], insertion[::-1].copy()))
    return curves


def _test_maps(scene: SceneTask, orders: list[Tensor], curves: list[Curves]) -> list[PatchTest]:
    """Test each map against random patches of its context, in shared passes."""
    masks = []
    for context, order, curve in zip(scene.contexts, orders, curves, strict=True):
        sample = replace(scene.sample, cloud=scene.sample.cloud[context.indices])
        task = Task.from_samples(scene.task.classifier, [sample], [scene.target], scene.task.seed)
        masks.append(sample_control_subsets(task, order[None].to(task.points.device), [curve])[0])
    scores = scene.score_subsets([mask.cpu() for mask in masks])
    pairs = zip(curves, scores, strict=True)
    return [compare_with_patches(c, row.numpy(), scene.target.is_probability) for c, row in pairs]


def _describe_objects(scene: SceneTask) -> Iterator[tuple[Sample, SceneObject]]:
    """Yield each object's context as a sample, and its record."""
    sample, target, source = scene.sample, scene.target, scene.sample.source
    assert source is not None
    vertices, nearest_points = _match_vertices(source)
    for index, (instance, context) in enumerate(zip(target.instances, scene.contexts, strict=True)):
        is_own, indices, box = instance.distances == 0, context.indices, instance.box
        rows = np.append(indices, np.flatnonzero(is_own & instance.is_fixed))
        cloud, covered = sample.cloud[rows], np.zeros(len(source.shape.vertices), bool)
        covered[vertices] = np.isin(nearest_points, rows)
        if box is None:
            cloud = replace(cloud, channels={**cloud.channels, REGION: is_own[rows, None]})
            low, high = np.quantile(source.source_points[is_own], (0, 1), axis=0)
            box = np.array([*(low + high) / 2, *(high - low), 0])
        subject = replace(
            sample,
            name=scene.names[index],
            cloud=cloud[: len(indices)],
            target=None,
            source=SampledShape(source.shape, cloud, source.source_points[rows], covered),
            region=cloud[len(indices) :] if instance.is_fixed else None,
        )
        best_score = float(scene.best_scores[index])
        has_ratio = is_own.any() and instance.score >= MIN_RATIO_SCORE
        record = SceneObject(
            scan=sample.name,
            outcome=instance.outcome,
            class_name=scene.class_names[index],
            true_class_name=instance.true_class_name,
            box=box.tolist(),
            score_name="confidence" if instance.outcome == "miss" else target.score_name,
            score=instance.score,
            best_score=best_score,
            recovered=best_score >= target.min_score if instance.outcome == "miss" else None,
            point_count=int(is_own.sum()),
            distance=float(np.linalg.norm(box[:3])),
            margin=context.margin,
            outside_fraction=1 - context.isolated_score / instance.score if has_ratio else None,
            neighbours=[scene.names[neighbour] for neighbour in context.neighbours],
        )
        yield subject, record


def _match_vertices(source: SampledShape) -> tuple[np.ndarray, np.ndarray]:
    """Return the input vertices that the model's points stand for, and the point nearest each."""
    vertices = np.flatnonzero(source.shape.valid if source.covered is None else source.covered)
    positions = source.shape.vertices[vertices]
    if np.array_equal(positions, source.source_points):
        return vertices, np.arange(len(vertices))
    return vertices, KDTree(source.source_points).query(positions, workers=-1)[1]
