"""Labelled clouds of one size, held in memory."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from explainers.inputs.preprocessing import preprocess_cloud
from explainers.inputs.sample import Sample
from point_geometry.card import ModelCard
from point_geometry.cloud import NORMAL, PART, Cloud
from point_geometry.frames import Axis
from point_geometry.selection import order_by_class, rank_within_class
from pointlens.utils.errors import require


@dataclass(frozen=True, eq=False)
class ShapeSet:
    """One split of a dataset, or some of its shapes."""

    points: np.ndarray
    """`(S, N, 3)` float32, each cloud centred on its mean with radius 1."""
    labels: np.ndarray
    """`(S,)` int64 class indices."""
    names: tuple[str, ...]
    """A unique name for each shape, such as `chair_0890`."""
    parts: np.ndarray | None = None
    """`(S, N)` part of each point, where the dataset has them."""
    normals: np.ndarray | None = None
    """`(S, N, 3)` float32 of unit length, where the dataset reads them."""

    def __len__(self) -> int:
        return len(self.labels)

    @staticmethod
    def join(sets: Sequence[ShapeSet]) -> ShapeSet:
        """Concatenate `sets` in order."""
        return ShapeSet(
            np.concatenate([shapes.points for shapes in sets]),
            np.concatenate([shapes.labels for shapes in sets]),
            tuple(name for shapes in sets for name in shapes.names),
            _concatenate_optional([shapes.parts for shapes in sets]),
            _concatenate_optional([shapes.normals for shapes in sets]),
        )

    def subset(self, indices: Sequence[int] | np.ndarray) -> ShapeSet:
        """Return the shapes at `indices`, in that order."""
        rows = np.asarray(indices, dtype=np.int64)
        return ShapeSet(
            self.points[rows],
            self.labels[rows],
            tuple(self.names[row] for row in rows),
            None if self.parts is None else self.parts[rows],
            None if self.normals is None else self.normals[rows],
        )

    def get_model_input(self, rows: np.ndarray) -> np.ndarray:
        """Return the shapes at `rows` as `(B, N, 3)`, or `(B, N, 6)` with normals."""
        if self.normals is None:
            return self.points[rows]
        return np.concatenate([self.points[rows], self.normals[rows]], axis=-1)

    def get_sample(
        self, row: int, card: ModelCard | None, up: Axis | None, seed: int = 0
    ) -> Sample:
        """Return the shape at `row` with its label and parts, preprocessed according to `card`."""
        channels = {} if self.parts is None else {PART: self.parts[row, :, None]}
        if self.normals is not None and card and NORMAL in card.channels:
            channels[NORMAL] = self.normals[row]
        prepared = preprocess_cloud(
            card, self.names[row], Cloud.from_arrays(self.points[row], channels), up, seed
        )
        return replace(prepared, label=int(self.labels[row]))

    def balanced(self, count: int, seed: int = 0) -> ShapeSet:
        """Select shapes round-robin by class. A larger `count` extends a smaller one.

        Args:
            count: The maximum number of shapes.
            seed: Seeds the order of the classes and of the shapes in each.

        Returns:
            The selected shapes.
        """
        require(count >= 0, f"The number of shapes is {count}; it cannot be negative.")
        return self.subset(order_by_class(self.labels, seed)[:count])

    def select_per_class(self, position: int) -> ShapeSet:
        """Return each class's shape at `position` in name order, if it has one."""
        by_name = np.argsort(self.names)
        members = (by_name[self.labels[by_name] == label] for label in np.unique(self.labels))
        return self.subset([rows[position] for rows in members if position < len(rows)])


def _concatenate_optional(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if len(present) == len(arrays) else None


def hold_out(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return a mask of `fraction` of each class: at least one shape, but never all."""
    sizes = np.bincount(labels)
    quotas = np.maximum(np.rint(fraction * sizes), fraction > 0).clip(max=sizes - 1)
    return rank_within_class(labels, seed) < quotas[labels]


def hold_out_by_name(
    names: Sequence[str], labels: np.ndarray, fraction: float, salt: str
) -> np.ndarray:
    """Return a mask of the shapes whose name hashes below `fraction`, independently of the rest.

    Each class holds out at least its lowest hash, and never its highest.
    """
    hashes = (hashlib.sha256(os.fsencode(f"{salt}/{name}")).digest() for name in names)
    draws = np.array([int.from_bytes(value[:6]) / 2**48 for value in hashes])
    held_out = draws < fraction
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        held_out[members[draws[members].argmin()]] = fraction > 0
        held_out[members[draws[members].argmax()]] = False
    return held_out


def hold_out_test(labels: np.ndarray, fraction: float) -> np.ndarray:
    """Hold out with a fixed seed, so that runs with different seeds share a test set."""
    return hold_out(labels, fraction, seed=0)


def assign_splits(test: np.ndarray, validation: np.ndarray) -> np.ndarray:
    """Return split names from the `test` mask and the `validation` mask over the remainder."""
    splits = np.where(test, "test", "train")
    splits[np.flatnonzero(~test)[validation]] = "val"
    return splits
