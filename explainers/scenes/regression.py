"""Logistic Gaussian-process regression of one object's scores on the points that were kept.

A detector saturates at both ends: it survives on a few points, and reports nothing below its
threshold. The logistic link discounts such scores, which a linear model of pairs cannot do.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from explainers.scenes.cells import Cells

PRIOR_VARIANCE, NOISE_VARIANCE = 3.0, 0.6
"""More noise makes seeds agree better, and lowers the gap."""
HEADROOM = 1.1
"""The highest score maps to `1 / HEADROOM`, since its logit would otherwise be infinite."""
NEWTON_STEPS, MIN_CURVATURE = 4, 0.03


class Estimate(NamedTuple):
    effects: Tensor
    """`(C,)`: the change in the logit from keeping one point of each cell."""
    reliability: float
    """The fraction of the variance of `effects` that is not sampling noise, by the jackknife."""


def fit_effects(cells: Cells, kept_counts: Tensor, scores: Tensor) -> Estimate:
    """Fit `(M,)` `scores` to the `(M, C)` points that each subset kept of each cell."""
    span = scores.max() - scores.min()
    if span <= 1e-6 * scores.abs().max():
        return Estimate(torch.zeros_like(cells.counts), 0.0)
    responses = (scores - scores.min()) / (HEADROOM * span)
    # The size of a subset has its own smooth effect, so that only its contents enter the map.
    ratios = kept_counts.sum(1) / cells.counts.sum()
    design, sizes = kept_counts - ratios[:, None] * cells.counts, ratios.logit(0.01)
    projected = design @ cells.covariance
    projected *= PRIOR_VARIANCE / (projected * design).sum(1).mean().clamp(min=1e-12)
    gram = projected @ design.T + PRIOR_VARIANCE * (-0.5 * (sizes[:, None] - sizes) ** 2).exp()
    logits = torch.zeros_like(responses)
    for _ in range(NEWTON_STEPS):
        predicted = logits.sigmoid()
        curvature = (predicted * (1 - predicted)).clamp(min=MIN_CURVATURE)
        factor = torch.linalg.cholesky(gram + torch.diag(NOISE_VARIANCE / curvature))
        working = logits + (responses - predicted) / curvature
        weights = torch.cholesky_solve(working[:, None], factor)[:, 0]
        logits = gram @ weights
    effects, inverse = weights @ projected, torch.cholesky_inverse(factor)
    noise = (weights / inverse.diagonal()).square() @ (inverse @ projected).var(1, correction=0)
    return Estimate(
        effects, float((1 - noise / effects.var(correction=0).clamp(min=1e-30)).clamp(0, 1))
    )
