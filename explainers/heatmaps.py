"""From what a method returns to scored heatmaps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from explainers.analysis.random_patches import compare_with_patches, score_best_control
from explainers.constants import PROTOCOLS, Protocol
from explainers.explainer import Attribution, Explainer
from explainers.metrics.scoring import compute_curves, compute_point_orders
from explainers.results import FAINT_BELOW, Curves, Heatmap
from explainers.task import Task
from pointlens.utils.errors import require

ROUNDING_TOLERANCE = 1e-5


def compute_heatmaps(
    name: str, method: Explainer, task: Task, protocols: Sequence[Protocol], scores: Sequence[float]
) -> list[Heatmap]:
    """Return one heatmap for each sample of `task`, whose unchanged clouds have these `scores`."""
    search = replace(task)  # each method starts its own random streams and evaluation count
    result = method.attribute(search)
    result = result if isinstance(result, Attribution) else Attribution(result)
    raw = result.values.detach()
    require(raw.shape == task.points.shape[:2], f"{name} gave {tuple(raw.shape)}, not (B, N).")
    require(raw.isfinite().all(), f"{name} gave NaN or infinite saliency.")
    saliency = to_unit_range(raw.to(task.points))
    scoring = replace(task, seed=f"{task.seed} ties")
    orders = compute_point_orders(scoring, saliency)
    is_signed = task.targets[0].versus is not None
    needed = {*protocols, *["dropping"] * is_signed}
    curves = {p: compute_curves(scoring, orders[p], p) for p in PROTOCOLS if p in needed}
    tests = []
    if method.role == "method" and "dropping" in protocols:
        controls = score_best_control(scoring, orders["dropping"], curves["dropping"])
        pairs = zip(curves["dropping"], controls, strict=True)
        tests = [compare_with_patches(*pair, task.targets[0].is_probability) for pair in pairs]
    maps, raw_maps, smoothing_orders, dropping_orders = (
        tensor.cpu().numpy() for tensor in (saliency, raw.float(), *orders.values())
    )
    evaluations, scales, reliabilities = (
        [None] * len(maps) if column is None else column.tolist()
        for column in (search.evaluations, result.scale, result.reliability)
    )
    heatmaps = []
    for row, target in enumerate(task.targets):
        values, scale = maps[row], scales[row]
        on_vertices = result.on_vertices[row] if result.on_vertices else None
        if on_vertices is not None:
            values, on_vertices = _to_common_range(raw_maps[row], np.asarray(on_vertices))
        if is_signed and values.any():
            zero = _find_zero_level(values, curves["dropping"][row])
            values, extent = values - zero, max(zero, 1 - zero)
            values /= extent
            on_vertices = None if on_vertices is None else (on_vertices - zero) / extent
        is_faint = target.is_probability and scale is not None and scale < FAINT_BELOW * scores[row]
        heatmap = Heatmap(
            method=name,
            target=target.index,
            saliency=values,
            order=smoothing_orders[row],
            curves={p: rows[row] for p, rows in curves.items() if p in protocols},
            evaluations=evaluations[row] or 0,
            blurred_order=dropping_orders[row],
            scale=scale,
            reliability=reliabilities[row],
            faint=is_faint,
            is_probability=target.is_probability,
            versus=target.versus,
            on_vertices=on_vertices,
            role=method.role,
            patch_test=tests[row] if tests and values.any() else None,
        )
        heatmaps.append(heatmap)
    return heatmaps


def to_unit_range(raw: Tensor) -> Tensor:
    low, high = raw.amin(1, keepdim=True), raw.amax(1, keepdim=True)
    # Stretching the rounding errors of a constant map would make it look informative.
    varies = high - low > ROUNDING_TOLERANCE * torch.maximum(low.abs(), high.abs())
    return torch.where(varies, (raw - low) / (high - low), 0)


def _to_common_range(raw: np.ndarray, on_vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale both into [0, 1] together. A vertex with no value stays NaN."""
    known = np.isfinite(on_vertices)
    both = np.concatenate([raw, on_vertices[known]])
    unit = to_unit_range(torch.from_numpy(both)[None])[0].float().numpy()
    scaled = np.full(len(known), np.nan, np.float32)
    scaled[known] = unit[len(raw) :]
    return unit[: len(raw)], scaled


def _find_zero_level(values: np.ndarray, curves: Curves) -> float:
    """Return the threshold at which the points above and those below score furthest apart.

    Methods only order the points, so this finds where they stop supporting the first class. It
    averages the good thresholds, because the single best one is mostly noise.
    """
    separation = np.nan_to_num(curves.insertion[:-1] - curves.deletion[1:]).clip(0)
    fraction = np.average(curves.fractions[1:], weights=separation**2 + 1e-30)
    return float(np.quantile(values, 1 - fraction))
