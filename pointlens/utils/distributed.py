"""Exchanging Python values between the processes of a run."""

from collections.abc import Sequence
from typing import Any

import torch.distributed as dist


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def is_rank_zero() -> bool:
    return not _is_distributed() or dist.get_rank() == 0


def get_local_shard[Value](items: Sequence[Value]) -> Sequence[Value]:
    """Return this rank's round-robin shard of `items`."""
    return items[dist.get_rank() :: dist.get_world_size()] if _is_distributed() else items


def gather_objects[Value](value: Value) -> list[Value]:
    """Return every rank's `value`, in rank order. All ranks must call this."""
    if not _is_distributed():
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values
