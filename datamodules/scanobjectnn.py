"""ScanObjectNN: objects cut from real indoor scans."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from datamodules.base import ShapeDataModule, StoredSplit
from datamodules.shape_set import ShapeSet
from datamodules.stored_clouds import (
    find_dataset_directory,
    make_absolute,
    read_hdf5,
    take_first_points,
)
from pointlens.utils.errors import require

_FILE_ENDINGS = {"OBJ_BG": "", "PB_T50_RS": "_augmentedrot_scale75"}


class ScanObjectNN(ShapeDataModule):
    """ScanObjectNN's HDF5 files. Y is up, and `parts` is −1 on the background."""

    class_names = (
        "bag", "bin", "box", "cabinet", "chair", "desk", "display", "door", "shelf", "table",
        "bed", "pillow", "sink", "sofa", "toilet",
    )  # fmt: skip
    up_axis = "y"

    def __init__(
        self,
        root: str | Path,
        variant: Literal["OBJ_BG", "PB_T50_RS"] = "PB_T50_RS",
        **kwargs: Any,
    ) -> None:
        """Configure the dataset. Splits are loaded lazily.

        Args:
            root: The main_split directory, or its parent.
            variant: OBJ_BG is the plain scans; PB_T50_RS is the usual, perturbed benchmark.
        """
        super().__init__(**kwargs)
        require(variant in _FILE_ENDINGS, f"variant is {variant!r}; use OBJ_BG or PB_T50_RS.")
        self.root = make_absolute(root)
        self.variant = variant

    def get_source_settings(self) -> dict[str, Any]:
        return {"root": str(self.root), "variant": self.variant}

    def load(self, split: StoredSplit) -> ShapeSet:
        prefix = "training" if split == "train" else "test"
        name = f"{prefix}_objectdataset{_FILE_ENDINGS[self.variant]}.h5"
        file = find_dataset_directory(self.root, name, "main_split") / name
        clouds, labels, mask = read_hdf5(file, len(self.class_names), "mask")
        return ShapeSet(
            take_first_points(clouds, self.num_points, file),
            labels,
            self.generate_names(labels, split),
            mask[:, : self.num_points].astype(np.int64),
        )
