"""The differentiable mask: 0 leaves a point unchanged and 1 smooths it fully."""

import torch
from torch import Tensor

SHARPNESS = 2.0
BLOCK_POINTS = 2**16
"""Masked points that are blended at once for each cloud, which bounds the temporaries."""


def compute_level_weights(mask: Tensor, levels: int) -> Tensor:
    """Return the `(..., N, levels)` weight of each level for a `(..., N)` mask."""
    # The level axis precedes the point axis, so that every operation runs along long rows.
    level = torch.arange(levels, dtype=mask.dtype, device=mask.device).unsqueeze(1)
    position = mask.unsqueeze(-2) * (levels - 1)
    # The Gaussian leaks 12% of the next level at either end. Subtracting that, with a fade
    # over one level, makes 0 and 1 exact and keeps their gradient non-zero.
    leak = _compute_gaussian(level) - (level == 0).to(mask.dtype)
    near_first = (1 - position).clamp(min=0).square()
    near_last = (position - (levels - 2)).clamp(min=0).square()
    weights = _compute_gaussian(position - level) - near_first * leak - near_last * leak.flip(0)
    # Remove the rounding error at both ends too.
    at_end = (position == 0) | (position == levels - 1)
    exact = (position == level).to(mask.dtype)
    return torch.where(at_end, exact + (weights - weights.detach()), weights).mT


def apply_mask(pyramid: Tensor, mask: Tensor) -> Tensor:
    """Blend each point's smoothing levels according to its mask value.

    Args:
        pyramid: `(B, L, N, C)` levels from `build_pyramid`.
        mask: `(B, N)` or `(B, M, N)` values from 0 (the input) to 1 (the last level).

    Returns:
        One cloud per mask: `(B, N, C)` or `(B, M, N, C)`.
    """
    batch_size, levels, count, channels = pyramid.shape
    masks = mask.reshape(batch_size, -1, 1, count).to(pyramid.dtype)
    columns = pyramid.permute(0, 3, 1, 2).contiguous().unsqueeze(1)
    blocks = masks.split(max(BLOCK_POINTS // count, 1), 1)
    clouds = [(compute_level_weights(block, levels).mT * columns).sum(3).mT for block in blocks]
    return torch.cat(clouds, 1).reshape(*mask.shape, channels).contiguous()


def compute_level_slopes(pyramid: Tensor, radius: int) -> Tensor:
    """Return each point's `(B, L, N, 3)` motion per unit of mask, over ± `radius` levels."""
    last = pyramid.shape[1] - 1
    level = torch.arange(last + 1, device=pyramid.device)
    later, earlier = (level + radius).clamp(max=last), (level - radius).clamp(min=0)
    return (pyramid[:, later] - pyramid[:, earlier]) * (last / (later - earlier)).view(-1, 1, 1)


def _compute_gaussian(offsets: Tensor) -> Tensor:
    # Far levels are clamped because their weights would be denormal, which is slow on CPUs.
    weights = (-SHARPNESS * offsets.square()).clamp(min=-30).exp()
    return weights / weights.sum(-2, keepdim=True)
