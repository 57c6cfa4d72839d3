"""A detection dataset of generated street scans, with no download."""

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from datamodules.street_scene import CLASS_NAMES, generate_street_scan
from pointlens.utils.errors import require

_SEEDS_PER_SPLIT = 10**6


class StreetScans(LightningDataModule):
    """Batches are `{"points": [(N, 4), ...], "boxes": [(D, 8), ...]}`, with the class last.

    Args:
        train_size: Scans for training.
        val_size: Scans for validation, and as many others for testing.
        batch_size: Scans in a batch.
    """

    class_names, channels = CLASS_NAMES, ("intensity",)
    __str__ = object.__str__  # Lightning's loads every split, and the option parser calls it

    def __init__(self, train_size: int = 600, val_size: int = 32, batch_size: int = 4) -> None:
        super().__init__()
        self.save_hyperparameters()
        for name, value in self.hparams.items():
            require(0 < value < _SEEDS_PER_SPLIT, f"{name} is {value}; expected 1 to 999999.")
        self.train_size, self.val_size, self.batch_size = train_size, val_size, batch_size

    def train_dataloader(self) -> DataLoader:
        return self._create_loader(1, self.train_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self._create_loader(2, self.val_size)

    def test_dataloader(self) -> DataLoader:
        return self._create_loader(3, self.val_size)

    def _create_loader(self, split: int, size: int, shuffle: bool = False) -> DataLoader:
        scans = [generate_street_scan(split * _SEEDS_PER_SPLIT + index) for index in range(size)]
        return DataLoader(scans, self.batch_size, shuffle, collate_fn=_collate_scans)  # type: ignore[arg-type]


def _collate_scans(scans: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, list[Tensor]]:
    points, boxes = (list(map(torch.from_numpy, arrays)) for arrays in zip(*scans, strict=True))
    return {"points": points, "boxes": boxes}
