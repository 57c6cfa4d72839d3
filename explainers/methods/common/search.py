"""The iterations of `Rank`: sample pairs of subsets, score them, and fit the surrogate model."""

import numpy as np
import torch
from torch import Tensor

from explainers.methods.common.anchors import Interpolation, select_anchor_indices
from explainers.methods.common.basis import build_basis
from explainers.methods.common.subsets import FieldSampler
from explainers.methods.common.surrogate import Fit, Pairs, SurrogateModel, standardize
from explainers.task import ALL, Rows, Task
from point_geometry.arrays import select_largest
from point_geometry.frames import AXES, DEFAULT_UP_AXIS
from point_geometry.search.neighbours import find_knn, gather_points
from pointlens.utils.errors import require

BUDGETS = 1000, 4000
"""The next three settings are interpolated between their values at these budgets."""
EXPLOITATIONS = 0.7, 2.0
"""The estimate's weight against the random field. It raises the gap, and lowers stability."""
RIDGES = 1.7, 12.0
"""Relative to a pair's mean squared norm. It restores most of that stability."""
TEMPERATURES = 2.5, 1.0
"""Of probabilities. Above 1, pairs near 0 or 1 still carry information."""
WARMUP_PAIRS = 600  # over which exploitation rises from its minimum
ESTIMATE_LIMIT = 2.5  # standard deviations; a higher peak would never vary within a pair
PRIOR_WEIGHT = 0.35
MIN_LOG_ODDS_LIMIT = 2.0
MAX_CONTROL_POINTS = 1024  # a larger cloud is interpolated from these
ROUNDING_ERROR = 1e-6


class SubsetSearch:
    """The state of all samples of a task, on the model's device."""

    def __init__(self, task: Task, prior: Tensor, budget: int, rough: bool) -> None:
        self.task, self.rough = task, rough
        self.exploitation, ridge, self.temperature = (
            float(np.interp(budget, BUDGETS, ends))
            for ends in (EXPLOITATIONS, RIDGES, TEMPERATURES)
        )
        self.controls = torch.arange(prior.shape[1], device=prior.device).expand_as(prior)
        self.nearest_control = self.controls
        if prior.shape[1] > MAX_CONTROL_POINTS:
            self.controls = select_anchor_indices(task.points, MAX_CONTROL_POINTS)
            self.nearest_control = find_knn(task.points, self._gather(task.points), 1).squeeze(2)
        points = _normalize_points(self._gather(task.points), task)
        channels = [
            self._gather(task.clouds.channels[name]).float().nan_to_num(0, 0, 0)
            for name in task.traits.channels
        ]
        self.surrogate = SurrogateModel(build_basis(points, channels), ridge)
        self.sampler = FieldSampler(self.surrogate, points, task.draw)
        self.prior = PRIOR_WEIGHT * standardize(prior.gather(1, self.controls))
        self.estimate = self.details = torch.zeros_like(self.prior)
        self.max_score = self.log_odds_limit = prior.new_zeros(len(prior), 1, 1)
        self.fit: Fit

    @property
    def is_constant(self) -> Tensor:
        """`(B,)`: whether the score has changed by rounding only."""
        largest = self.surrogate.pairs.differences.abs().amax(1)
        return largest <= ROUNDING_ERROR * self.max_score.flatten()

    def run_iteration(self, pair_count: int, rows: Rows = ALL) -> None:
        """Evaluate `pair_count` more pairs for the samples in `rows`, and fit again."""
        previous_count = self.surrogate.pairs.design.shape[1]
        progress, is_first = min(previous_count / WARMUP_PAIRS, 1), not previous_count
        exploitation = EXPLOITATIONS[0] + progress * (self.exploitation - EXPLOITATIONS[0])
        ratios, directions = self.sampler.sample_strata(pair_count, is_guided=not is_first)
        fields = self.sampler.sample_fields(pair_count, self.details)
        centres = exploitation * directions.unsqueeze(2) * self.estimate.unsqueeze(1)
        index = self.nearest_control.unsqueeze(1).expand(-1, pair_count, -1)
        priorities = [(centres + sign * fields).gather(2, index) for sign in (1, -1)]
        sizes = (ratios * index.shape[2]).round().clamp(min=1)
        masks = select_largest(torch.stack(priorities, 2), sizes.unsqueeze(2))
        contrasts = masks[:, :, 0].float() - masks[:, :, 1].float()
        design = torch.zeros_like(fields).scatter_add_(2, index, contrasts)
        design *= fields.shape[2] / index.shape[2]
        scores, responses = self._score_pairs(masks, rows, is_first)
        differences, responses = (pair[..., 0] - pair[..., 1] for pair in (scores, responses))
        self.surrogate.add_pairs(Pairs(design, differences, responses, ratios, directions))
        self.fit = self.surrogate.fit()
        estimate = standardize(self.fit.values + self.prior)
        self.estimate, self.details = (
            estimate.clamp(-ESTIMATE_LIMIT, ESTIMATE_LIMIT),
            self.fit.details,
        )

    def summarize(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the maps at the control points, their scales and their reliabilities."""
        fit, varies = self.fit, ~self.is_constant
        saliency = (fit.values + self.prior + fit.details) * varies.unsqueeze(1)
        reliability = self.surrogate.estimate_reliability(fit, saliency)
        return saliency, self.surrogate.estimate_scale(fit) * varies, reliability * varies

    def interpolate(self, values: Tensor) -> Tensor:
        """Map `values` from the control points to all points."""
        if values.shape == self.nearest_control.shape:
            return values
        return Interpolation(self._gather(self.task.points), self.task.points, k=3)(values)

    def _gather(self, values: Tensor) -> Tensor:
        return gather_points(values.reshape(*values.shape[:2], -1), self.controls)

    def _score_pairs(self, masks: Tensor, rows: Rows, is_first: bool) -> tuple[Tensor, Tensor]:
        """Return `(B, P, 2)` scores and regression responses. Both are 0 outside `rows`."""
        scores = torch.zeros(masks.shape[:3], device=masks.device)
        evaluated = self.task.score_subsets(masks[rows].flatten(1, 2), rows, rough=self.rough)
        scores[rows] = evaluated.float().unflatten(1, (-1, 2))
        if is_first:
            has_scores = scores.isfinite().flatten(1).any(1).all()
            require(has_scores, "The model returns NaN for every part of this shape.")
        scores = torch.where(scores.isfinite().all(2, keepdim=True), scores, 0)
        target = self.task.targets[0]
        if target.versus is not None:
            # What flips the choice between two classes matters more than what makes it surer.
            if is_first:
                median = scores.abs().flatten(1).quantile(0.5, dim=1).view(-1, 1, 1)
                self.log_odds_limit = (median / 2).clamp(min=MIN_LOG_ODDS_LIMIT)
            scores = self.log_odds_limit * (scores / self.log_odds_limit).tanh()
        self.max_score = self.max_score.maximum(scores.abs().amax((1, 2), keepdim=True))
        if not target.is_probability:
            return scores, scores
        return scores, (scores.clamp(max=1).logit() / self.temperature).sigmoid()


def _normalize_points(points: Tensor, task: Task) -> Tensor:
    """Centre `(B, N, 3)` `points` in the unit ball, and move each sample's up axis to the front."""
    up_axes = [AXES.index(up or DEFAULT_UP_AXIS) for up in task.up_axes]
    columns = torch.tensor([[[up, (up + 1) % 3, (up + 2) % 3]] for up in up_axes])
    points = points.float().gather(2, columns.to(points.device).expand_as(points))
    points = points - points.mean(1, keepdim=True)
    return points / points.norm(dim=2, keepdim=True).amax(1, keepdim=True).clamp(min=1e-30)
