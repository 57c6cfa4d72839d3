"""Inference layers: batch norm is folded into the weights, which receive no gradient."""

from collections.abc import Callable, Iterator
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor, nn

from lightning_modules.ops import edge_kernels, inference_kernels, int16
from lightning_modules.ops.edges import pool_edges
from lightning_modules.ops.inference import LinearMaxMean
from lightning_modules.ops.int8 import Int8Linear, has_int8
from lightning_modules.ops.linear import activate_, apply_linear, sum_weighted
from lightning_modules.ops.pooling import pool_linear_fused, pool_linear_max, pool_max_mean
from point_geometry.search.neighbours import find_knn
from pointlens.utils.compute import (
    compute_linear_unchecked,
    is_on_gpu,
    prepare_weight,
    to_array,
    use_kernels,
)
from pointlens.utils.simd import LANES

MIN_INT8_WEIGHTS = 2**16
"""In a layer with fewer weights, quantising the input takes the time that int8 saves."""
BLOCK_ROWS = 2**10


class FoldedDense(nn.Module):
    """The inference form of `Dense`.

    With `rough`, per-point products are in float16 on a GPU, and on a CPU in int8 if wide.
    """

    def __init__(self, weight: Tensor, bias: Tensor, slope: float, rough: bool) -> None:
        super().__init__()
        self.weight, self.bias, self.slope, self.rough = weight, bias, slope, rough
        is_wide = weight.numel() >= MIN_INT8_WEIGHTS
        self.use_int8 = rough and is_wide and use_kernels(weight) and has_int8()
        self._point_weight = (
            weight.half() if rough and is_on_gpu(weight) else prepare_weight(weight)
        )
        self._point_bias = bias.to(self._point_weight.dtype)
        self._transposed: FoldedDense | None = None

    @cached_property
    def _int8_linear(self) -> Int8Linear:
        return Int8Linear(self.weight)

    def multiply(self, cloud: Tensor) -> Tensor:
        """Return `cloud @ weight.T` for `(N, C)` points on a CPU, with no bias or gradient."""
        if self.use_int8:
            return self._int8_linear(cloud)
        return compute_linear_unchecked(cloud, self._point_weight)

    def forward(self, x: Tensor) -> Tensor:
        if self.use_int8 and x.shape[1:-1].numel() > 1:
            return self.finish(torch.stack([self.multiply(cloud) for cloud in x]))
        linear = compute_linear_unchecked if _is_cpu_inference(x) else apply_linear
        is_pooled = x.dim() == 2
        weight, bias = (
            (self.weight, self.bias) if is_pooled else (self._point_weight, self._point_bias)
        )
        y = linear(x.to(weight.dtype), weight, bias, self.slope == 0)
        return y if self.slope == 0 else activate_(y, self.slope)

    def finish(self, y: Tensor) -> Tensor:
        """Add the bias to `y` and activate it, in place."""
        return activate_(y.add_(self.bias), self.slope)

    def pool_max(self, x: Tensor) -> Tensor:
        """Return `self(x).amax(1)`."""
        if not _is_cpu_inference(x):
            x = x.to(self._point_weight.dtype)
            if (
                pooled := pool_linear_fused(x, self._point_weight, self.bias, self.slope)
            ) is not None:
                return pooled[:, 0]
            return self.finish(pool_linear_max(x, self._point_weight).to(self.bias.dtype))
        maxima = [[self.multiply(rows).amax(0) for rows in cloud.split(BLOCK_ROWS)] for cloud in x]
        return self.finish(torch.stack([reduce(torch.maximum, blocks) for blocks in maxima]))

    def bind_max_pool(self, cloud: Tensor) -> Callable[[Tensor], Tensor]:
        """Multiply `(N, C)` points once, and return `pool_max` for `(M, K)` indices into them."""
        values = self.multiply(cloud).numpy()

        def pool_subsets(indices: Tensor) -> Tensor:
            maxima = torch.empty(len(indices), values.shape[1])
            edge_kernels.gather_max(values, indices.contiguous().numpy(), maxima.numpy())
            return self.finish(maxima)

        return pool_subsets

    def pool_max_mean(self, x: Tensor) -> Tensor:
        """Return the max and mean of `self(x)` over points, concatenated."""
        if use_kernels(x) and not any(width % LANES for width in self.weight.shape):
            return LinearMaxMean.apply(x, self)
        x = x.to(self._point_weight.dtype)
        pooled = pool_linear_fused(x, self._point_weight, self.bias, self.slope)
        return pool_max_mean(self(x)) if pooled is None else pooled.flatten(1)

    def aggregate(self, values: Tensor, weights: Tensor) -> Tensor:
        """See `Dense.aggregate`."""
        return self(sum_weighted(values, weights).flatten(2))

    def convolve(self, last: FoldedDense, x: Tensor, weights: Tensor) -> Tensor:
        """See `Dense.convolve`."""
        if not _is_cpu_inference(x) or len(last.weight) % LANES:
            return self.aggregate(last(x), weights)
        if self._transposed is None:  # the kernel writes each group's sums transposed
            weight = self.weight.unflatten(1, (-1, weights.shape[-1])).mT.flatten(1)
            self._transposed = FoldedDense(weight, self.bias, self.slope, self.use_int8)
        sums = torch.empty(*x.shape[:2], weights.shape[3], len(last.weight))
        for cloud, cloud_weights, out in zip(x, to_array(weights), sums.numpy(), strict=True):
            values = last.multiply(cloud.flatten(0, 1)).unflatten(0, cloud.shape[:2]).numpy()
            inference_kernels.sum_weighted(values, last.bias.numpy(), cloud_weights, out)
        return self._transposed(sums.flatten(2))


class FoldedEdgeConv(FoldedDense):
    """The inference form of `EdgeConv`. The first half of `weight` projects the neighbours.

    With `rough` on a CPU, the projections and the search among features are in int16.
    """

    def __init__(self, weight: Tensor, bias: Tensor, slope: float, rough: bool, k: int) -> None:
        super().__init__(weight, bias, slope, rough)
        self.k = k
        self._int16_weight = None
        if rough and use_kernels(weight) and has_int8() and not weight.shape[1] % LANES:
            self._int16_weight = int16.pack_panels(int16.quantise(to_array(weight)))

    def forward(self, x: Tensor, space: Tensor | None = None) -> Tensor:
        space = x if space is None else space
        if not _is_cpu_inference(x):
            projections = apply_linear(x.to(self._point_weight.dtype), self._point_weight)
            return pool_edges(projections, find_knn(space, space, self.k), self.bias, self.slope)
        result = torch.empty(*x.shape[:2], len(self.bias))
        activation = self.bias.numpy(), np.float32(self.slope)
        for edges, out in zip(self._iterate_edges(x, space), result.numpy(), strict=True):
            edge_kernels.pool_edges(*edges, *activation, out)
        return result

    def _iterate_edges(self, x: Tensor, space: Tensor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each cloud's projections and neighbours."""
        if self._int16_weight is not None and space is x:
            for cloud in map(int16.quantise, to_array(x)):
                yield int16.multiply(cloud, self._int16_weight), int16.find_knn(cloud, self.k)
        else:
            for points, neighbours in zip(x, find_knn(space, space, self.k).numpy(), strict=True):
                yield self.multiply(points).numpy(), neighbours


def _is_cpu_inference(x: Tensor) -> bool:
    return use_kernels(x) and not x.requires_grad
