"""Splits that a checkpoint records, for datasets that gain and lose shapes between runs."""

import hashlib
import logging
from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from datamodules.base import ShapeDataModule, StoredSplit
from datamodules.shape_set import ShapeSet
from pointlens.utils.errors import require

log = logging.getLogger(__name__)

Record = dict[str, list[str]]
"""Each shape's split and the digest of its content, by the shape's key."""


def compute_digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


class RecordedSplit(ShapeDataModule):
    """Keeps each shape recorded in a checkpoint in its original split."""

    _stored: Record | None = None

    def __init__(self, test_fraction: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(0 <= test_fraction < 1, f"test_fraction is {test_fraction}; give 0 to below 1.")
        self.test_fraction = test_fraction

    @abstractmethod
    def _compute_digests(self) -> dict[str, str]:
        """Return each shape's digest by key, in row order."""

    @abstractmethod
    def _propose_splits(self) -> np.ndarray:
        """Return each row's split for a new run."""

    def get_settings(self) -> dict[str, Any]:
        # Deleted shapes stay in the record, as they may be restored.
        return super().get_settings() | {"shapes": (self._stored or {}) | self._record}

    def restore_split(self, settings: dict[str, Any], saved_at: float | None = None) -> None:
        self._stored = settings.get("shapes")
        self._splits.clear()
        vars(self).pop("_record", None)

    @cached_property
    def _record(self) -> Record:
        stored = self._stored or {}
        trained = {content for split, content in stored.values() if split == "train"}
        record, withheld = self._build_record(self._propose_splits()), 0
        in_use = {"train"} | {split for split, _ in record.values()}  # a fraction of 0 disables one
        for key, (split, content) in record.items():
            if key in stored:
                if stored[key][0] in in_use:
                    record[key][0] = stored[key][0]
            elif content in trained:  # renamed, moved or copied
                record[key][0] = "train"
                withheld += split == "test"
        if withheld:
            log.warning("%d renamed or copied training shapes stay out of the test set.", withheld)
        return record

    def _build_record(self, splits: np.ndarray) -> Record:
        pairs = zip(self._compute_digests().items(), splits.tolist(), strict=True)
        return {key: [split, content] for (key, content), split in pairs}

    def _get_splits(self) -> np.ndarray:
        return np.array([split for split, _ in self._record.values()])

    def _get_rows(self, split: StoredSplit) -> np.ndarray:
        rows = np.flatnonzero((self._get_splits() == "test") == (split == "test"))
        require(
            len(rows) or split == "train",
            "No shapes are left for testing. Add shapes or raise test_fraction.",
        )
        return rows

    def _select_validation(self, shapes: ShapeSet) -> np.ndarray:
        return self._get_splits()[self._get_rows("train")] == "val"
