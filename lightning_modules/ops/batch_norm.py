"""Batch norm as a per-channel scale and shift."""

import torch
from torch import Tensor, nn


def compute_affine(
    norm: nn.BatchNorm1d, moments: tuple[Tensor, Tensor, int] | None = None
) -> tuple[Tensor, Tensor]:
    """Return the scale and shift that `norm` applies.

    Args:
        norm: The layer, whose running statistics are used unless `moments` is given.
        moments: A batch's mean, variance and element count. They update the running statistics.
    """
    mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
    if moments is not None:
        batch_mean, batch_variance, count = moments
        with torch.no_grad():
            batch_count = norm.get_buffer("num_batches_tracked").add_(1)
            momentum = 1 / int(batch_count) if norm.momentum is None else norm.momentum
            mean.lerp_(batch_mean, momentum)
            variance.lerp_(batch_variance * (count / (count - 1)), momentum)
        mean, variance = batch_mean, batch_variance.clamp(min=0)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, norm.bias - mean * scale
