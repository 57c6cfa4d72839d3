"""DataLoaders that index whole batches from a `ShapeSet`."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from datamodules.shape_set import ShapeSet
from pointlens.utils.seeds import derive_seed

Batch = tuple[Tensor, Tensor, Tensor]
"""Points `(B, N, 3 + C)`, labels `(B,)` and each shape's position in its split `(B,)`."""


class _BatchDataset(Dataset):
    def __init__(self, shapes: ShapeSet, length: int) -> None:
        self.shapes = shapes
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitems__(self, indices: list[int]) -> Batch:
        rows = np.asarray(indices) % len(self.shapes)
        return (
            torch.from_numpy(self.shapes.get_model_input(rows)),
            torch.from_numpy(self.shapes.labels[rows]),
            torch.from_numpy(rows),
        )


class _ResumingSampler(DistributedSampler):
    count_consumed: Callable[[], int]

    def __iter__(self) -> Iterator[int]:
        # A generator, because Lightning makes the iterator before it restores its progress.
        yield from islice(super().__iter__(), self.count_consumed(), None)


def _make_loader(batches: _BatchDataset, batch_size: int, **options: Any) -> DataLoader:
    # Without a generator of its own, a DataLoader draws from the global one at every epoch.
    return DataLoader(batches, batch_size, collate_fn=tuple, generator=torch.Generator(), **options)


def make_ordered_loader(shapes: ShapeSet, batch_size: int) -> DataLoader:
    """Return a loader over all `shapes` in order. Under DDP, Lightning adds a sampler."""
    return _make_loader(_BatchDataset(shapes, len(shapes)), batch_size)


def make_shuffled_loader(
    shapes: ShapeSet,
    batch_size: int,
    seed: int,
    rank: int,
    world_size: int,
    count_consumed: Callable[[], int] = lambda: 0,
) -> DataLoader:
    """Return this rank's shuffled shard. Each epoch skips its first `count_consumed()` shapes."""
    # Batch norm needs two shapes on every rank, and a short last batch biases its statistics.
    batches = _BatchDataset(shapes, max(len(shapes), 2 * world_size))
    # The sampler adds the epoch to its seed, so neighbouring seeds must be spread apart.
    sampler = _ResumingSampler(batches, world_size, rank, seed=derive_seed(seed))
    sampler.count_consumed = count_consumed
    return _make_loader(batches, batch_size, sampler=sampler, drop_last=len(sampler) > batch_size)
