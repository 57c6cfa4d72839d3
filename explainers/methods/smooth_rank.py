"""Our best method under the smoothing protocol: it optimises the ordering of the points."""

from dataclasses import dataclass

import torch
from torch import Tensor

from explainers.explainer import Explainer
from explainers.methods.common.adam import Adam
from explainers.methods.common.anchors import build_anchor_interpolation, select_anchors
from explainers.methods.common.validation import require_at_least
from explainers.methods.ig_only import IGOnly
from explainers.metrics.protocols import blur_masks, find_blur_neighbours
from explainers.task import Task
from point_geometry.search.neighbours import find_knn, gather_points
from pointlens.utils.errors import require
from smoothing.mask import apply_mask, compute_level_slopes

COARSE_PATH = IGOnly(steps=8, anchors=64)
OCCLUSION_COUNT, OCCLUSION_FRACTION, OCCLUSION_WEIGHT = 12, 0.4, 200.0
PATH_EPSILON, GRADIENT_EPSILON = 3e-3, 2e-3  # in probability; smaller signals are noise
STRATUM_COUNT = 2  # deletion fractions per step, and as many insertion fractions
MAX_TEMPERATURE, MIN_TEMPERATURE = 0.6, 0.3
FINAL_RATE_FACTOR = 0.4
SATURATION = 0.6  # 1 follows the probability's gradient, and 0 that of the log-odds
MARGIN_FRACTION = 0.1  # removed points that stay in the cloud to carry a gradient
SLOPE_WINDOW = 3  # levels in each direction over which a point's motion is averaged
GOLDEN_RATIO = 0.6180339887  # its multiples modulo 1 are a low-discrepancy sequence


@dataclass(frozen=True)
class SmoothRank(Explainer):
    """Adam on a score for each point, to lower the deletion curve and raise the insertion curve.

    Occlusion and a coarse integrated gradient initialize the scores. The method is deterministic.

    Args:
        budget: Maximum number of clouds that the model evaluates.
        anchors: Optimized scores, interpolated to the points.
        dropping: Weight of point removal beside smoothing. 0 spends the budget on smoothing alone.
        rate: Adam's initial learning rate, in standard deviations of the initial scores.
    """

    budget: int = 200
    anchors: int = 512
    dropping: float = 0.3
    rate: float = 1.0

    def __post_init__(self) -> None:
        require_at_least(self, budget=20, anchors=2, dropping=0)
        require(self.rate > 0, f"rate is {self.rate}, but must be above 0.")

    def attribute(self, task: Task) -> Tensor:
        start = _initialize_scores(task)
        interpolation = build_anchor_interpolation(task.points, self.anchors)
        neighbours = find_blur_neighbours(task.points)
        paths = torch.cat([task.pyramid(), compute_level_slopes(task.pyramid(), SLOPE_WINDOW)], 3)
        refinement = interpolation.create_zeros()
        adam = Adam(momentum=0.6, row_weight=0.5, epsilon=GRADIENT_EPSILON)
        # The two dropped clouds come on every other step.
        step_cost = 2 * STRATUM_COUNT + bool(self.dropping)
        steps = (self.budget - COARSE_PATH.steps - OCCLUSION_COUNT) // step_cost
        for step in range(steps):
            progress = step / max(steps - 1, 1)
            temperature = MAX_TEMPERATURE * (MIN_TEMPERATURE / MAX_TEMPERATURE) ** progress
            scores = start + interpolation(refinement.requires_grad_())
            masks = _build_smoothing_masks(scores, (0.5 + step * GOLDEN_RATIO) % 1, temperature)
            loss = _compute_smoothing_loss(task, paths, blur_masks(masks, neighbours))
            if self.dropping and step % 2:
                fraction = (0.25 + step // 2 * GOLDEN_RATIO) % 1
                dropping_loss = _compute_dropping_loss(task, scores, fraction, temperature)
                loss = loss + self.dropping * dropping_loss
            (gradient,) = torch.autograd.grad(loss, refinement)
            rate = self.rate * (1 - (1 - FINAL_RATE_FACTOR) * progress)
            refinement = refinement.detach() - rate * adam.compute_direction(gradient)
        return start + interpolation(refinement)


def _initialize_scores(task: Task) -> Tensor:
    path, drops = COARSE_PATH.attribute(task), _compute_occlusion(task)
    path = (path - path.mean(1, keepdim=True)) / (path.std(1, keepdim=True) + PATH_EPSILON)
    # Occlusion localizes a part only if most patches leave the score high.
    mean_drop = drops.mean(1, keepdim=True)
    return path + OCCLUSION_WEIGHT * (1 - mean_drop) ** 6 * (drops - mean_drop)


def _compute_occlusion(task: Task) -> Tensor:
    """Return the `(B, N)` mean score drop of large removed patches near each point."""
    centres = select_anchors(task.points, OCCLUSION_COUNT)
    distances = (centres.unsqueeze(2) - task.points.unsqueeze(1)).square().sum(3)
    count = round((1 - OCCLUSION_FRACTION) * task.points.shape[1])
    kept = distances.topk(count).indices.sort(2).values
    radii = distances.gather(2, kept).amin(2, keepdim=True) + 1e-12
    return ((-2 * distances / radii).softmax(1) * (1 - task.kept_score(kept)).unsqueeze(2)).sum(1)


def _build_smoothing_masks(scores: Tensor, offset: float, temperature: float) -> Tensor:
    # Deletion is decided early, so its fractions are skewed toward 0.
    deleted = [((stratum + offset) / STRATUM_COUNT) ** 2 for stratum in range(STRATUM_COUNT)]
    inserted = [(stratum + (offset + 0.5) % 1) / STRATUM_COUNT for stratum in range(STRATUM_COUNT)]
    return _build_removal_masks(scores, deleted, inserted, temperature)


def _compute_smoothing_loss(task: Task, paths: Tensor, masks: Tensor) -> Tensor:
    """Evaluate the exact masked clouds, and differentiate through the averaged slopes."""
    clouds, slopes = apply_mask(paths, masks.detach()).chunk(2, 3)
    clouds = clouds + slopes * (masks - masks.detach()).unsqueeze(3)
    return _compute_gap_loss(task, task.log_probability(clouds))


def _compute_dropping_loss(
    task: Task, scores: Tensor, fraction: float, temperature: float
) -> Tensor:
    """Relax removal, which has no gradient: move each removed point to its nearest kept point."""
    masks = _build_removal_masks(scores, [fraction], [1 - fraction], temperature).flatten(0, 1)
    count = min(round((1 - fraction + MARGIN_FRACTION) * masks.shape[1]), masks.shape[1])
    kept = masks.detach().topk(count, largest=False).indices.sort(1).values
    points, masks = gather_points(task.points.repeat_interleave(2, 0), kept), masks.gather(1, kept)
    is_removed = masks > masks.amin(1, keepdim=True).clamp(min=0.3)
    offsets = 4 * points.abs().amax((1, 2), keepdim=True) * is_removed.unsqueeze(2)
    destinations = gather_points(points, find_knn(points, points + offsets, 1).squeeze(2))
    clouds = points.lerp(destinations, masks.unsqueeze(2)).unflatten(0, (-1, 2))
    return _compute_gap_loss(task, task.log_probability(clouds, kept=kept.unflatten(0, (-1, 2))))


def _build_removal_masks(
    scores: Tensor, deleted: list[float], inserted: list[float], temperature: float
) -> Tensor:
    """Return soft `(B, M, N)` masks of the top `deleted`, then of all but the top `inserted`."""
    ranked = scores.detach().sort(1, descending=True).values
    thresholds = ranked[:, [round(q * (scores.shape[1] - 1)) for q in deleted + inserted]]
    margins = (scores.unsqueeze(1) - thresholds.unsqueeze(2)) / temperature
    # The threshold follows the scores near it, which keeps the number of masked points fixed.
    weights = margins.detach().sigmoid() * (-margins.detach()).sigmoid()
    drift = (margins * weights).sum(2, keepdim=True) / weights.sum(2, keepdim=True)
    top = (margins - (drift - drift.detach())).sigmoid()
    return torch.cat([top[:, : len(deleted)], 1 - top[:, len(deleted) :]], 1)


def _compute_gap_loss(task: Task, log_scores: Tensor) -> Tensor:
    if task.targets[0].is_probability:
        p = log_scores.detach().exp().clamp(1e-6, 1 - 1e-6)
        log_scores = log_scores * (p * (1 - p)) ** SATURATION / (1 - p)
    deleted, inserted = log_scores.chunk(2, 1)
    return deleted.sum() - inserted.sum()
