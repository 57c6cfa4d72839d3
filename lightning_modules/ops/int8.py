"""Matrix products in 8-bit integers, which with AVX2 are twice as fast as in float32."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from pointlens.utils.compute import probe_linear_operator, to_array
from pointlens.utils.kernels import compile_kernel

WEIGHT_LEVELS = 127
INPUT_LEVELS = 127  # without VNNI, the sum of two products must fit in 16 bits


class Int8Linear:
    """Computes `x @ weight.T` for the `(N, C)` points of one cloud, with one input scale."""

    def __init__(self, weight: Tensor) -> None:
        scales = weight.abs().amax(1).clamp(min=1e-30) / WEIGHT_LEVELS
        levels = (weight / scales.unsqueeze(1)).round().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(levels, None)
        self._weights = packed, scales, torch.zeros(len(weight), dtype=torch.long), None

    def __call__(self, x: Tensor) -> Tensor:
        levels = torch.empty(x.shape, dtype=torch.uint8)
        scale, zero_point = _quantise(to_array(x).ravel(), levels.numpy().ravel())
        return torch.ops.onednn.qlinear_pointwise.default(
            levels, scale, zero_point, *self._weights, 1.0, 0, torch.float32, "none", [], ""
        )


@cache
def has_int8() -> bool:
    """Return whether this CPU has AVX2 and this PyTorch has the private int8 operators."""
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and probe_linear_operator(
        lambda x, weight, bias: Int8Linear(weight)(x) + bias
    )


@compile_kernel
def _quantise(values: np.ndarray, levels: np.ndarray) -> tuple[float, int]:
    """Fill `levels` so that `values ≈ scale * (levels - zero_point)`, and return those two."""
    # Floats of one sign are ordered like their bit patterns, and integer maxima vectorise.
    signed, unsigned = values.view(np.int32), values.view(np.uint32)
    max_bits, min_bits = np.int32(0), np.uint32(2**31)
    for i in range(len(values)):
        max_bits, min_bits = max(max_bits, signed[i]), max(min_bits, unsigned[i])
    high, low = np.int32(max_bits).view(np.float32), np.uint32(min_bits).view(np.float32)
    scale = max(float(np.float64(high - low)) / (INPUT_LEVELS - 1), 1e-30)
    zero_point = np.uint8(np.ceil(-low / scale))
    factor, offset = np.float32(1 / scale), np.float32(zero_point + 0.5)
    for i in range(len(values)):
        levels[i] = np.int32(values[i] * factor + offset)
    return scale, int(zero_point)
