"""Class-balanced ordering of samples."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np


def rank_within_class(labels: Iterable[Any], seed: int | None = None) -> np.ndarray:
    """Return each sample's rank in its class: in input order, or shuffled if `seed` is set."""
    members = defaultdict(list)
    for index, label in enumerate(labels):
        members[label].append(index)
    ranks = np.empty(sum(map(len, members.values())), dtype=np.int64)
    for label, indices in members.items():
        ranks[indices] = np.arange(len(indices))
        if seed is not None:
            ranks[indices] = np.random.default_rng([seed, label]).permutation(len(indices))
    return ranks


def order_by_class(labels: Iterable[Any], seed: int | None = None) -> np.ndarray:
    """Order samples round-robin by class, so that every prefix is class-balanced.

    Args:
        labels: One hashable label per sample. With a `seed`, non-negative integers.
        seed: Shuffles the classes and the samples in each. None keeps the input order.

    Returns:
        A permutation of the sample indices.
    """
    labels = list(labels)
    class_ranks: Any = {label: rank for rank, label in enumerate(dict.fromkeys(labels))}
    if seed is not None:
        class_ranks = np.random.default_rng(seed).permutation(max(labels, default=0) + 1)
    return np.lexsort(([class_ranks[label] for label in labels], rank_within_class(labels, seed)))
