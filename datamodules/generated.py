"""A dataset that needs no files."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from datamodules.base import ShapeDataModule, StoredSplit
from datamodules.primitives import sample_surfaces
from datamodules.shape_recipes import PART_NAMES, RECIPES
from datamodules.shape_set import ShapeSet
from datamodules.shortcut_injection import count_shortcut_points, inject_shortcut
from point_geometry.frames import normalise
from pointlens.utils.errors import require


class GeneratedShapes(ShapeDataModule):
    """Ten classes with part labels, among them three pairs that differ by one part. Y is up."""

    class_names = tuple(RECIPES)
    up_axis = "y"
    part_names = (*PART_NAMES, "shortcut")

    def __init__(
        self,
        train_size: int = 64,
        test_size: int = 16,
        max_heading: float = 30.0,
        shortcut: str | None = None,
        classes: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        """Configure the generator.

        Args:
            train_size: Shapes of each class for training and validation together.
            test_size: Shapes of each class for testing.
            max_heading: Maximum rotation about the up axis, in degrees either way.
            shortcut: A class whose every shape gets a small floating blob, as a spurious cue.
            classes: The classes to generate, in label order. Default: all ten.
        """
        super().__init__(**kwargs)
        for name, size in ("train_size", train_size), ("test_size", test_size):
            require(size >= 1, f"{name} is {size}; give 1 or more shapes for each class.")
        require(0 <= max_heading <= 180, f"max_heading is {max_heading}; give 0 to 180 degrees.")
        self.classes, self.class_names = classes, tuple(classes or RECIPES)
        require(
            len(RECIPES.keys() & self.class_names) == len(self.class_names) > 1,
            f"classes is {classes}; give two or more different ones of {', '.join(RECIPES)}.",
        )
        require(
            shortcut in (None, *self.class_names),
            f"shortcut must be one of {', '.join(self.class_names)}.",
        )
        self.shortcut = shortcut
        self.train_size = train_size
        self.test_size = test_size
        self.max_heading = max_heading

    def get_source_settings(self) -> dict[str, Any]:
        names = "train_size", "test_size", "max_heading", "shortcut", "classes"
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def load(self, split: StoredSplit) -> ShapeSet:
        size = self.train_size if split == "train" else self.test_size
        labels = range(len(self.class_names))
        return ShapeSet.join(
            [self._generate_shape(split, c, n) for c in labels for n in range(size)]
        )

    def _generate_shape(self, split: StoredSplit, label: int, index: int) -> ShapeSet:
        # A generator for each shape keeps it the same when the sizes or the classes change.
        name = self.class_names[label]
        rng = np.random.default_rng(
            [self.seed, int(split == "test"), [*RECIPES].index(name), index]
        )
        parts = RECIPES[name](rng)
        heading = Rotation.from_euler("y", rng.uniform(-1, 1) * self.max_heading, degrees=True)
        grids = [grid for part_grids in parts.values() for grid in part_grids]
        part_ids = np.array(
            [PART_NAMES.index(part) for part, part_grids in parts.items() for _ in part_grids]
        )
        points, grid_indices = sample_surfaces(grids, self.num_points, rng)
        points, labels = normalise(heading.apply(points)), part_ids[grid_indices]
        if name == self.shortcut:
            labels[: count_shortcut_points(points)] = len(PART_NAMES)
            # Training may take only the first points, which must stay a fair sample.
            permutation = rng.permutation(len(points))
            points, labels = inject_shortcut(points, "blob", rng)[permutation], labels[permutation]
        names = (f"{name}_{split}_{index:04d}",)
        return ShapeSet(points[None], np.array([label]), names, labels[None])
