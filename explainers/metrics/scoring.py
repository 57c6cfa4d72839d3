"""Deletion and insertion curves. The scorer sees only the order of the points."""

from collections.abc import Sequence

import torch
from torch import Tensor

from explainers.constants import Protocol
from explainers.metrics.protocols import (
    blur_values,
    build_deletion_masks,
    get_fractions,
    get_subset_sizes,
)
from explainers.results import Curves
from explainers.task import Task


def compute_point_orders(task: Task, saliency: Tensor) -> dict[Protocol, Tensor]:
    """Return `(B, N)` indices, most important first. A seeded shuffle breaks ties."""
    shuffled = task.canonical_order.gather(1, task.draw(torch.rand, saliency.shape[1]).argsort(1))

    def sort_points(values: Tensor) -> Tensor:
        ranked = values.gather(1, shuffled).argsort(dim=1, descending=True, stable=True)
        return shuffled.gather(1, ranked)

    blurred = blur_values(task.points, saliency.unsqueeze(2)).squeeze(2)
    return {"smoothing": sort_points(saliency), "dropping": sort_points(blurred)}


def compute_curves(task: Task, order: Tensor, protocol: Protocol) -> list[Curves]:
    """Return each sample's curves under one protocol."""
    deleted = inserted = get_fractions().numpy()
    first = task.score_endpoint(smoothed=False)
    if protocol == "smoothing":
        masks, last = build_deletion_masks(task.points, order)[:, 1:-1], task.score_endpoint(True)
        falling, rising = task.masked_score(torch.cat([masks, 1 - masks], 1)).chunk(2, 1)
        curves = torch.cat([first, falling, last], 1), torch.cat([last, rising, first], 1)
    else:
        falling, rising = score_after_dropping(task, order, get_subset_sizes(order.shape[1])[1:])
        curves = torch.cat([first, falling], 1), torch.cat([rising.flip(1), first], 1)
        deleted, inserted = deleted[:-1], inserted[1:]
    pairs = zip(*(curve.cpu().numpy() for curve in curves), strict=True)
    return [Curves(deleted, deletion, inserted, insertion) for deletion, insertion in pairs]


def score_after_dropping(task: Task, order: Tensor, sizes: Sequence[int]) -> tuple[Tensor, ...]:
    """Return `(B, sizes)` scores with only the least important points, and only the most."""
    ranks, counts = order.argsort(1).unsqueeze(1), order.new_tensor(sizes).unsqueeze(1)
    masks = torch.cat([ranks >= order.shape[1] - counts, ranks < counts], 1)
    return task.score_subsets(masks).chunk(2, 1)
