"""Splitting clouds into model calls by a point budget."""

from collections.abc import Callable, Sequence
from itertools import groupby

import torch
from torch import Tensor

from explainers.adapters.base import Adapter, ModelTraits
from pointlens.utils.errors import PointLensError

MAX_DEVICE_POINTS = 2**20
GRADIENT_MEMORY_FACTOR = 4

Evaluate = Callable[[Tensor, list[int]], Tensor]
"""From the indices of one call's clouds, on the device and on the host, to a row for each."""


def get_point_budget(adapter: Adapter, gradients: bool) -> int:
    """Return the points in one call that fit a CPU's cache, or half of a GPU's free memory."""
    device = adapter.device
    if device.type != "cuda":
        return adapter.cpu_point_budget if device.type == "cpu" else 2**14
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    cost = adapter.bytes_per_point * (GRADIENT_MEMORY_FACTOR if gradients else 1)
    return min(free // 2 // cost, MAX_DEVICE_POINTS)


def plan_calls(
    sizes: Sequence[int], traits: ModelTraits, point_budget: int, max_cloud_count: int | None
) -> list[list[int]]:
    """Return the indices of each call's clouds. The largest come first, so threads end together."""
    calls: list[list[int]] = []
    order = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
    for _, members in groupby(order, lambda index: traits.mixes_sizes or sizes[index]):
        group, start = list(members), 0
        while start < len(group):
            fitting = max(point_budget // max(sizes[group[start]], 1), traits.min_cloud_count)
            count = (max_cloud_count or fitting) if traits.can_batch else 1
            calls.append(group[start : start + count])
            start += count
    return calls


def evaluate_within_memory(adapter: Adapter, evaluate: Evaluate, call: list[int]) -> Tensor:
    """Evaluate one planned call. If it runs out of memory, halve it and all later calls."""
    try:
        return evaluate(torch.tensor(call).to(adapter.device, non_blocking=True), call)
    except MemoryError, torch.OutOfMemoryError:
        if len(call) == 1:
            raise PointLensError(
                f"The model runs out of memory on {adapter.device} with a single cloud. Free some "
                "memory, or sample fewer points with `ModelCard(num_points=...)`."
            ) from None
    # This is outside the handler, whose traceback would keep the failed call's tensors alive.
    adapter.bytes_per_point = min(2 * adapter.bytes_per_point, 2**22)
    halves = call[: len(call) // 2], call[len(call) // 2 :]
    return torch.cat([evaluate_within_memory(adapter, evaluate, half) for half in halves])
