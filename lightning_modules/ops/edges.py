"""EdgeConv's reductions, which never materialise the `(B, N, k, C)` edges.

An edge is `projections[j, :C] + projections[i, C:]`, where j is a neighbour of i.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_modules import ops
from lightning_modules.ops import edge_kernels
from lightning_modules.ops.linear import activate_
from point_geometry.search.neighbours import gather_points
from pointlens.utils.compute import SampleFunction, to_array, use_gpu_kernel, use_kernels
from pointlens.utils.threads import parallel_map

EMBEDDING_BAG_MAX = 2


def reduce_edges(projections: Tensor, neighbours: Tensor, moments: bool) -> tuple[Tensor, Tensor]:
    """Return each point's `(B, N, C)` largest edge, and the `(2, C)` moments of all edges.

    The moments are the mean and the mean square, or zeros without `moments`.
    """
    projections = projections.to(torch.promote_types(projections.dtype, torch.float32))
    if use_kernels(projections):
        return _ReduceEdges.apply(projections, neighbours, moments)
    needs_gradient = projections.requires_grad
    variant = projections.shape[2], neighbours.shape[2], moments, needs_gradient
    forbids_atomics = needs_gradient and torch.are_deterministic_algorithms_enabled()
    if not forbids_atomics and use_gpu_kernel(_check_reduction, projections, *variant):
        return _TritonReduceEdges.apply(projections, neighbours, moments)
    return _reduce_generic(projections, neighbours, moments)


def pool_edges(projections: Tensor, neighbours: Tensor, bias: Tensor, slope: float) -> Tensor:
    """Return the `(B, N, C)` leaky ReLU of each point's largest edge plus `bias`."""
    variant = projections.shape[2], neighbours.shape[2]
    if not projections.requires_grad and use_gpu_kernel(_check_pooling, projections, *variant):
        return ops.triton_kernels.reduce_edges(projections, neighbours, bias, slope, False)[0]
    return activate_(reduce_edges(projections, neighbours, False)[0].add_(bias), slope)


def _reduce_generic(
    projections: Tensor, neighbours: Tensor, moments: bool
) -> tuple[Tensor, Tensor]:
    other, centre = projections.chunk(2, 2)
    other = other.contiguous()
    maxima = other.gather(1, _find_neighbour_argmax(other.detach(), neighbours)) + centre
    if not moments:
        return maxima, centre.new_zeros(2, centre.shape[2])
    k = neighbours.shape[2]
    neighbour_mean = sum(gather_points(other, slot) for slot in neighbours.unbind(2)) / k
    indices = neighbours.flatten(1)
    in_degree = torch.zeros_like(centre[..., 0])
    in_degree.scatter_add_(1, indices, centre.new_ones(indices.shape))
    squares = other.square() * (in_degree / k).unsqueeze(2) + centre * (2 * neighbour_mean + centre)
    return maxima, torch.stack([(neighbour_mean + centre).mean((0, 1)), squares.mean((0, 1))])


def _find_neighbour_argmax(values: Tensor, neighbours: Tensor) -> Tensor:
    """Return `(B, N, C)` point indices. `embedding_bag` finds them without gathering the edges."""
    batch_size, count, k = neighbours.shape
    first_rows = torch.arange(0, batch_size * count, count, device=values.device).view(-1, 1, 1)
    bags = torch.arange(0, neighbours.numel(), k, device=values.device)
    rows = (neighbours + first_rows).flatten()
    argmax = torch.embedding_bag(values.flatten(0, 1), rows, bags, mode=EMBEDDING_BAG_MAX)[3]
    return argmax.view(values.shape) % count


class _ReduceEdges(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, projections: Tensor, neighbours: Tensor, moments: bool
    ) -> tuple[Tensor, Tensor]:
        batch_size, count, channels = *projections.shape[:2], projections.shape[2] // 2
        arrays, indices = to_array(projections), neighbours.numpy()
        maxima = torch.empty(batch_size, count, channels)
        sums = np.zeros((batch_size, 2, channels))
        identity = np.zeros(channels, np.float32), np.float32(1)

        def reduce_cloud(cloud: int) -> None:
            edge_kernels.pool_edges(arrays[cloud], indices[cloud], *identity, maxima.numpy()[cloud])
            if moments:
                edge_kernels.sum_edges(arrays[cloud], indices[cloud], sums[cloud])

        parallel_map(reduce_cloud, range(batch_size))
        ctx.arrays, ctx.moments = (arrays, indices), moments
        return maxima, torch.from_numpy(sums.sum(0) / indices.size)

    @staticmethod
    def backward(
        ctx: Any, max_gradient: Tensor, moment_gradient: Tensor
    ) -> tuple[Tensor, None, None]:
        projections, indices = ctx.arrays
        result = torch.empty(projections.shape)
        sums, out = to_array(moment_gradient / indices.size), result.numpy()

        def backpropagate_cloud(cloud: int) -> None:
            edges = projections[cloud], indices[cloud]
            edge_kernels.pool_edges_backward(*edges, to_array(max_gradient[cloud]), out[cloud])
            if ctx.moments:
                edge_kernels.sum_edges_backward(*edges, sums, out[cloud])

        parallel_map(backpropagate_cloud, range(len(result)))
        return result, None, None


class _TritonReduceEdges(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, projections: Tensor, neighbours: Tensor, moments: bool
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(projections, neighbours)
        ctx.moments = moments
        maxima, sums = ops.triton_kernels.reduce_edges(projections, neighbours, None, 1, moments)
        return maxima, sums / neighbours.numel() if moments else maxima.new_zeros(
            2, maxima.shape[2]
        )

    @staticmethod
    def backward(
        ctx: Any, max_gradient: Tensor, moment_gradient: Tensor
    ) -> tuple[Tensor, None, None]:
        projections, neighbours = ctx.saved_tensors
        sum_gradient = (
            moment_gradient.float().contiguous() / neighbours.numel() if ctx.moments else None
        )
        gradients = max_gradient, sum_gradient
        result = ops.triton_kernels.reduce_edges_backward(projections, neighbours, *gradients)
        return result, None, None


def _sample_edges(sample: SampleFunction, width: int, k: int) -> tuple[Tensor, Tensor]:
    return sample(2, 45, width), (1000 * sample(2, 45, k)).long() % 45


def _check_pooling(sample: SampleFunction, width: int, k: int) -> None:
    (projections, neighbours), bias = _sample_edges(sample, width, k), sample(width // 2).float()
    expected = activate_(_reduce_generic(projections.float(), neighbours, False)[0] + bias, 0.2)
    result, _ = ops.triton_kernels.reduce_edges(projections, neighbours, bias, 0.2, False)
    torch.testing.assert_close(result, expected.to(result.dtype))


def _check_reduction(
    sample: SampleFunction, width: int, k: int, moments: bool, needs_gradient: bool
) -> None:
    projections, neighbours = _sample_edges(sample, width, k)
    projections.requires_grad_(needs_gradient)
    weights, results = sample(2, 45, width // 2), []
    for reduce in _TritonReduceEdges.apply, _reduce_generic:
        maxima, statistics = reduce(projections, neighbours, moments)
        loss = (maxima * weights).sum() + (100 * statistics * weights[:, 0]).sum()
        gradient = torch.autograd.grad(loss, projections) if needs_gradient else ()
        results.append([maxima, statistics.float(), *gradient])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
