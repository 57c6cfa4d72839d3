"""The base DataModule: splits, loaders, augmentation and settings."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import asdict
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from datamodules.augmentation import Augmentation
from datamodules.loaders import Batch, make_ordered_loader, make_shuffled_loader
from datamodules.shape_set import ShapeSet, hold_out
from point_geometry.cloud import NORMAL
from point_geometry.frames import Axis
from point_geometry.transforms import CloudTransform
from pointlens.utils.errors import require
from pointlens.utils.lightning_compatibility import add_unified_lightning_base
from pointlens.utils.seeds import derive_seed

Split = Literal["train", "val", "test"]
StoredSplit = Literal["train", "test"]
DEFAULT_BATCH_SIZE = 32
"""Shapes in a step over all devices, as in the published recipes."""


class ShapeDataModule(LightningDataModule, ABC):
    """A classification dataset in memory. Batches are `(points, labels, index)`.

    A subclass sets `class_names` and `up_axis` when it is constructed, and implements `load`.
    If its shapes have normals, it also sets `channels` to `("normal",)`.
    """

    class_names: tuple[str, ...]
    up_axis: Axis | None = None
    channels: tuple[str, ...] = ()
    """What follows x, y and z in each point of a batch."""
    part_names: tuple[str, ...] = ()
    """For the labels in its shapes' `parts`, if they have names."""
    __str__ = object.__str__  # Lightning's loads every split, and the option parser calls it

    def __init__(
        self,
        num_points: int = 1024,
        batch_size: int | None = None,
        val_fraction: float = 0.05,
        augmentation: Augmentation = Augmentation(),  # noqa: B008 (frozen, so safe to share)
        seed: int = 0,
        point_schedule: dict[int, int] | None = None,
    ) -> None:
        """Configure the splits and loaders.

        Args:
            num_points: Points in each cloud.
            batch_size: Shapes in each batch, on each device. Default: 32, divided among them.
            val_fraction: Fraction of each class's training shapes that is kept for validation.
            augmentation: Random changes to training batches.
            seed: Sets the validation split, the shuffle, the augmentation and any sampling.
            point_schedule: Points to train on from each epoch on, such as {0: 256, 20: 1024}.
                Validation and test always use num_points.
        """
        add_unified_lightning_base(ShapeDataModule, "LightningDataModule")
        super().__init__()
        require(num_points >= 3, f"num_points is {num_points}; expected at least 3.")
        require(batch_size is None or batch_size >= 1, f"batch_size is {batch_size}, below 1.")
        require(0 <= val_fraction < 1, f"val_fraction is {val_fraction}, outside [0, 1).")
        require(seed >= 0, f"The data seed is {seed}; expected at least 0.")
        self.num_points = num_points
        self.batch_size = batch_size
        self.val_fraction = val_fraction
        self.augmentation = augmentation
        self.seed = seed
        self.point_schedule = {int(epoch): n for epoch, n in (point_schedule or {}).items()}
        for epoch, count in self.point_schedule.items():
            require(
                epoch >= 0 and 3 <= count <= num_points,
                f"point_schedule asks for {count} points from epoch {epoch}; give epochs from 0 "
                f"on and counts from 3 to num_points ({num_points}).",
            )
        self._splits: dict[Split, ShapeSet] = {}

    @abstractmethod
    def load(self, split: StoredSplit) -> ShapeSet:
        """Read the test shapes, or all training shapes, as normalised clouds of `num_points`."""

    def get_source_settings(self) -> dict[str, Any]:
        """Return the subclass's constructor arguments as JSON values."""
        return {}

    @classmethod
    def get_class_path(cls) -> str:
        """Return the import path that checkpoints store for this class."""
        return f"{cls.__module__}.{cls.__qualname__}"

    def get_settings(self) -> dict[str, Any]:
        """Return the JSON values from which `load_datamodule` rebuilds this dataset."""
        augmentation = asdict(self.augmentation) | {"scale": list(self.augmentation.scale)}
        return {
            "class_path": self.get_class_path(),
            "init_args": {
                **self.get_source_settings(),
                "num_points": self.num_points,
                "batch_size": self.batch_size,
                "val_fraction": self.val_fraction,
                "augmentation": augmentation,
                "seed": self.seed,
                "point_schedule": {str(epoch): n for epoch, n in self.point_schedule.items()},
            },
        }

    def restore_split(self, settings: dict[str, Any], saved_at: float | None = None) -> None:
        """Adopt the split in the `settings` of a checkpoint with modification time `saved_at`."""

    def split(self, name: Split) -> ShapeSet:
        """Load a split, or return it from memory.

        Args:
            name: `train`, `val` or `test`.

        Returns:
            The split's shapes.
        """
        require(name in ("train", "val", "test"), f"No split {name!r}; use train, val or test.")
        if name not in self._splits:
            if name == "test":
                self._splits["test"] = self._load_validated("test")
            else:
                shapes = self._load_validated("train")
                is_validation = self._select_validation(shapes)
                self._splits["train"] = shapes.subset(np.flatnonzero(~is_validation))
                self._splits["val"] = shapes.subset(np.flatnonzero(is_validation))
        return self._splits[name]

    def _load_validated(self, split: StoredSplit) -> ShapeSet:
        shapes = self.load(split)
        loaded = [] if shapes.normals is None else [NORMAL]
        require(
            list(self.channels) == loaded,
            f"{type(self).__name__}.channels is {self.channels!r}, but its {split} shapes have "
            f"{loaded}. Set `channels` to ('normal',) if `load` gives normals, and else to ().",
        )
        return shapes

    def _select_validation(self, shapes: ShapeSet) -> np.ndarray:
        return hold_out(shapes.labels, self.val_fraction, self.seed)

    def generate_names(self, labels: Iterable[int], group: str) -> tuple[str, ...]:
        """Return names such as `chair_test_0012` for unnamed shapes."""
        return tuple(f"{self.class_names[c]}_{group}_{row:04d}" for row, c in enumerate(labels))

    def get_device_batch_size(self) -> int:
        """Return the batch size per device."""
        devices = self.trainer.world_size if self.trainer else 1
        return self.batch_size or max(round(DEFAULT_BATCH_SIZE / devices), 2)

    def train_dataloader(self) -> DataLoader:
        size = self.get_device_batch_size()
        require(size >= 2, "Batch norm cannot train on one shape; raise batch_size.")
        require(
            self.up_axis or not self.augmentation.rotate,
            "augmentation.rotate rotates shapes about the up axis, which this dataset does not "
            "record. Set its `up` option, or disable rotate.",
        )
        trainer = self.trainer
        rank, world_size = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        shapes = self.split("train")
        loader = make_shuffled_loader(
            shapes, size, self.seed, rank, world_size, self._count_consumed_shapes
        )
        loader.pin_memory = bool(trainer and trainer.strategy.root_device.type == "cuda")
        return loader

    def _count_consumed_shapes(self) -> int:
        """Return the number of shapes that this rank consumed in the epoch before resuming."""
        loop = self.trainer.fit_loop if self.trainer else None
        return (
            (loop.batch_idx + 1) * self.get_device_batch_size() if loop and loop.restarting else 0
        )

    def val_dataloader(self) -> DataLoader:
        return make_ordered_loader(self.split("val"), self.get_device_batch_size())

    def test_dataloader(self) -> DataLoader:
        return make_ordered_loader(self.split("test"), self.get_device_batch_size())

    @cached_property
    def _transforms(self) -> list[CloudTransform]:
        return self.augmentation.build_transforms(self.channels)

    def on_before_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        if self.trainer is None or not self.trainer.training:
            return batch
        points, labels, index = batch
        # The indices identify the step and the rank, also when gradients are accumulated.
        # Reading them after the transfer would synchronise with the device.
        self._step_seed = derive_seed(self.seed, self.trainer.current_epoch, *index.tolist())
        rng = np.random.default_rng(self._step_seed)
        for transform in self._transforms:
            points = torch.from_numpy(np.stack([transform(cloud, rng) for cloud in points.numpy()]))
        return points, labels, index

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        if self.trainer is None or not self.trainer.training:
            return batch
        points, labels, index = batch
        generator = torch.Generator(points.device).manual_seed(self._step_seed)
        points = self._subsample(points, self.trainer.current_epoch, generator)
        return self.augmentation.apply(points, self.up_axis, generator), labels, index

    def _subsample(self, points: Tensor, epoch: int, generator: torch.Generator) -> Tensor:
        started = [start for start in self.point_schedule if start <= epoch]
        count = self.point_schedule[max(started)] if started else self.num_points
        if count == self.num_points:
            return points
        order = torch.randperm(self.num_points, generator=generator, device=points.device)
        return points[:, order[:count]]


def track_progress[Item](shapes: Iterable[Item], split: str) -> Iterable[Item]:
    """Show a progress bar if reading takes longer than 2 seconds."""
    return tqdm(shapes, f"Reading {split} shapes", unit=" shapes", delay=2, mininterval=1)
