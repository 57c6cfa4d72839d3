"""ModelNet as released in `modelnet40_normal_resampled`."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from datamodules.base import ShapeDataModule, StoredSplit, track_progress
from datamodules.shape_set import ShapeSet
from datamodules.stored_clouds import find_dataset_directory, make_absolute, take_first_points
from point_geometry.cloud import NORMAL
from point_geometry.files.channels import from_columns
from pointlens.utils.errors import PointLensError, require


class ModelNetResampled(ShapeDataModule):
    """ModelNet as a text file of points and normals for each shape. Y is up."""

    up_axis = "y"

    def __init__(
        self, root: str | Path, variant: Literal[10, 40] = 40, normals: bool = False, **kwargs: Any
    ) -> None:
        """Configure the dataset.

        Args:
            root: The modelnet40_normal_resampled directory, or its parent.
            variant: Use the lists of ModelNet10 or of ModelNet40.
            normals: Give the network each point's normal after its x, y and z.
        """
        super().__init__(**kwargs)
        require(variant in (10, 40), f"variant is {variant!r}; use 10 or 40.")
        self.variant = variant
        self.channels = (NORMAL,) if normals else ()
        self.root = find_dataset_directory(
            make_absolute(root), f"modelnet{variant}_shape_names.txt", "modelnet40_normal_resampled"
        )
        self.class_names = self._read_list("shape_names")

    def get_source_settings(self) -> dict[str, Any]:
        return {"root": str(self.root), "variant": self.variant, "normals": bool(self.channels)}

    def load(self, split: StoredSplit) -> ShapeSet:
        names = self._read_list(split)
        classes = [name.rpartition("_")[0] for name in names]
        unknown = sorted(set(classes) - set(self.class_names))
        require(
            not unknown,
            f"The {split} list in {self.root} has classes that the list of shape names lacks: "
            f"{unknown[:5]}. Get the dataset again.",
        )
        files = [self.root / c / f"{name}.txt" for c, name in zip(classes, names, strict=True)]
        if missing := [file for file in files if not file.is_file()]:
            raise PointLensError(
                f"The dataset in {self.root} is incomplete: {len(missing)} of its {len(files)} "
                f"{split} shapes are missing, such as {missing[0].relative_to(self.root)}. "
                "Download and unpack it again."
            )
        points, normals = zip(*map(self._read_file, track_progress(files, split)), strict=True)
        labels = np.array([self.class_names.index(c) for c in classes])
        return ShapeSet(
            np.stack(points), labels, names, normals=np.stack(normals) if self.channels else None
        )

    def _read_list(self, kind: str) -> tuple[str, ...]:
        file = self.root / f"modelnet{self.variant}_{kind}.txt"
        words = tuple(file.read_text().split()) if file.is_file() else ()
        require(words, f"The dataset is incomplete: {file} is missing or empty. Get it again.")
        return words

    def _read_file(self, file: Path) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the points and, if requested, the normals."""
        columns = range(6 if self.channels else 3)
        try:
            cloud = np.loadtxt(
                file, delimiter=",", usecols=columns, max_rows=self.num_points, ndmin=2
            )
            channels = from_columns(cloud[:, 3:], self.channels)
            require(np.isfinite(cloud).all(), "It holds NaN or infinite values.")
        except ValueError as error:
            raise PointLensError(f"Cannot read {file}: {error} Get the dataset again.") from error
        return take_first_points(cloud, self.num_points, file), channels.get(NORMAL)
