"""Random patches, and the test of a single heatmap against them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from explainers.analysis.findings import PatchTest
from explainers.metrics.protocols import get_subset_sizes
from explainers.results import Curves
from explainers.task import Task
from point_geometry.arrays import select_largest

WAVE_COUNT = 8
MAX_FREQUENCY = 2.0
"""In radians per root-mean-square radius of the cloud."""
FIELD_COUNT = 10
"""A random map beats this many random fields and their negatives with probability 1/22."""
DEFAULT_STEP, SMALL_STEP = 6, 1
"""The steps of the deletion curve at which maps are tested: 30% and 5% of the points."""
MIN_DROP, MIN_SMALL_DROP = 0.2, 0.8
"""As fractions of the unperturbed probability, or of the range of any other score."""


def sample_random_fields(task: Task, count: int) -> Tensor:
    """Return `(B, count, N)` smooth random fields, from nearly linear to several blobs."""
    centred = task.points - task.points.mean(1, keepdim=True)
    centred = centred / centred.square().sum(2).mean(1).sqrt().clamp(min=1e-30)[:, None, None]
    frequencies = (torch.arange(count, device=centred.device) + 0.5) * MAX_FREQUENCY / count
    waves = task.draw(torch.randn, count, WAVE_COUNT, 3) * frequencies[:, None, None]
    phases = task.draw(torch.rand, count, WAVE_COUNT, 1) * 2 * torch.pi
    return (waves.to(centred) @ centred.mT[:, None] + phases).cos().sum(2)


def sample_random_patches(task: Task, sizes: Tensor, count: int) -> Tensor:
    """Return `(B, count, N)` masks of the `(B,)` `sizes` highest points of random fields."""
    return select_largest(sample_random_fields(task, count), sizes.unsqueeze(1))


def sample_control_subsets(task: Task, order: Tensor, curves: Sequence[Curves]) -> Tensor:
    """Return the `(B, 4 * FIELD_COUNT, N)` masks whose scores `compare_with_patches` takes.

    Args:
        task: The samples and targets.
        order: `(B, N)` point indices, most important first.
        curves: Each map's curves under the dropping protocol.
    """
    point_count = order.shape[1]
    steps = [_select_step(curve, task.targets[0].is_probability)[0] for curve in curves]
    remaining = get_subset_sizes(point_count)
    sizes = order.new_tensor([max(point_count - remaining[step], 1) for step in steps])
    # A small decisive region would tie with every patch that contains it, so patches avoid it.
    # The test stays valid, because a random map finds it only about as often as its size, 5%.
    excluded = order.argsort(1) < sizes[:, None] * (order.new_tensor(steps)[:, None] == SMALL_STEP)
    fields = sample_random_fields(task, FIELD_COUNT)
    fields = torch.cat([fields, -fields], 1).masked_fill(excluded[:, None], -torch.inf)
    patches = select_largest(fields, sizes.unsqueeze(1))
    return torch.cat([patches, ~patches], 1)


def score_best_control(task: Task, order: Tensor, curves: Sequence[Curves]) -> np.ndarray:
    """Return the `(B, 4)` exact scores of the field with the largest approximate contrast."""
    masks = sample_control_subsets(task, order, curves)
    best = _compute_contrasts(task.score_subsets(masks, rough=True)).argmax(1)
    masks = masks.unflatten(1, (4, -1)).take_along_dim(best.view(-1, 1, 1, 1), 2)
    return task.score_subsets(masks.squeeze(2)).cpu().numpy()


def compare_with_patches(curves: Curves, scores: np.ndarray, is_probability: bool) -> PatchTest:
    """Test whether a map separates important from unimportant points better than chance.

    A patch's effect is the score with only that patch, minus the score without it. A map's
    contrast is the effect of its most important points minus that of its least important ones,
    halved. It must exceed the absolute contrast of every random field.
    """
    step, drops = _select_step(curves, is_probability)
    control = float(_compute_contrasts(torch.from_numpy(scores)).max())
    most = curves.insertion[step - 1] - curves.deletion[step]
    least = curves.deletion[-step] - curves.score_without_least_important(step)
    contrast = float(most - least) / 2
    lowers_score = drops[curves.fractions <= 0.5].max() > MIN_DROP
    return PatchTest(
        fraction=float(curves.fractions[step]),
        contrast=contrast,
        control=control,
        passed=bool(lowers_score and contrast > control),
    )


def _compute_contrasts(scores: Tensor) -> Tensor:
    """Return the absolute contrasts of F fields, from their `(..., 4 * F)` scores."""
    only_high, only_low, without_high, without_low = scores.chunk(4, -1)
    return ((only_high - without_high) - (only_low - without_low)).abs() / 2


def _select_step(curves: Curves, is_probability: bool) -> tuple[int, np.ndarray]:
    """Return the step to test, and the relative score drop at each step of the deletion curve."""
    reference = curves.deletion[0] if is_probability else curves.span
    drops = (curves.deletion[0] - curves.deletion) / max(reference, 1e-30)
    return SMALL_STEP if drops[SMALL_STEP] > MIN_SMALL_DROP else DEFAULT_STEP, drops
