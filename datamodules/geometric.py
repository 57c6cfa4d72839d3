"""Any torch-geometric classification dataset."""

import random
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pytorch_lightning.utilities.seed import isolate_rng
from torch.utils.data import Dataset

from datamodules.base import StoredSplit, track_progress
from datamodules.recorded_split import RecordedSplit, compute_digest
from datamodules.shape_set import ShapeSet, assign_splits, hold_out, hold_out_test
from point_geometry import AXES, Axis, Shape, sample_shape
from pointlens.utils.errors import PointLensError, require


class GeometricDataset(RecordedSplit):
    """Items with `pos` and one `y`. Those that have a `face` are sampled as meshes."""

    def __init__(
        self,
        train: Dataset,
        test: Dataset | None = None,
        classes: list[str] | None = None,
        up: Axis | None = None,
        test_fraction: float = 0.2,
        **kwargs: Any,
    ) -> None:
        """Wrap datasets. Their transforms run once for each shape, from the seed.

        Args:
            train: The training dataset.
            test: The test dataset. Default: test_fraction of train.
            classes: Class names in label order. Default: class_0, class_1 and so on.
            up: The axis that points up after the transforms, if there is one.
            test_fraction: Fraction of each class that is kept for testing, without `test`.
        """
        super().__init__(test_fraction=test_fraction, **kwargs)
        require(up is None or up in AXES, f"up is {up!r}; use x, y or z.")
        self.train_data = train
        self.test_data = test
        self.up_axis = up
        with isolate_rng(include_cuda=False):  # Counting the classes can run the transforms.
            count = len(classes or ()) or getattr(train, "num_classes", 0)
        require(
            count >= 2, "Cannot find two or more classes in the dataset. Name them in `classes`."
        )
        self.class_names = tuple(classes or (f"class_{label}" for label in range(count)))

    def load(self, split: StoredSplit) -> ShapeSet:
        if split == "test" and self.test_data is not None:
            return self._read_shapes(self.test_data, split)
        return self._pool.subset(self._get_rows(split))

    @cached_property
    def _pool(self) -> ShapeSet:
        return self._read_shapes(self.train_data, "all" if self.test_data is None else "train")

    def _propose_splits(self) -> np.ndarray:
        labels = self._pool.labels
        test = hold_out_test(labels, self.test_fraction if self.test_data is None else 0)
        return assign_splits(test, hold_out(labels[~test], self.val_fraction, self.seed))

    def _compute_digests(self) -> dict[str, str]:
        """Key each item by its content before transforms, since items have no names."""
        data: Any = self.train_data
        stored = hasattr(data, "get") and callable(getattr(data, "indices", None))
        copies: Counter[str] = Counter()
        digests = {}
        for row, cloud in enumerate(self._pool.points):
            with isolate_rng(include_cuda=False):
                item = data.get(data.indices()[row]) if stored else data[row]
            pos = getattr(item, "pos", None)
            content = compute_digest((cloud if pos is None else pos.numpy()).tobytes())
            copies[content] += 1
            digests[f"{content} {copies[content]}"] = content
        return digests

    def _read_shapes(self, dataset: Any, split: str) -> ShapeSet:
        require(len(dataset), f"The {split} dataset is empty. Check its root and its filters.")
        clouds, labels = [], []
        # Transforms draw from all three global generators.
        with isolate_rng(include_cuda=False):
            random.seed(self.seed)
            np.random.seed(self.seed)  # noqa: NPY002
            torch.default_generator.manual_seed(self.seed)
            for row in track_progress(range(len(dataset)), split):
                item = dataset[row]
                try:
                    labels.append(self._read_label(item))
                    clouds.append(self._sample_cloud(item))
                except PointLensError as error:
                    raise PointLensError(f"Item {row} of the dataset: {error}") from error
        return ShapeSet(np.stack(clouds), np.array(labels), self.generate_names(labels, split))

    def _read_label(self, item: Any) -> int:
        y = np.asarray(getattr(item, "y", None)).ravel().tolist()
        require(
            len(y) == 1 and y[0] in range(len(self.class_names)),
            f"`y` must be one class index from 0 to {len(self.class_names) - 1}, and starts with "
            f"{y[:3]}. Check `classes`, or add a transform that sets `y`.",
        )
        return int(y[0])

    def _sample_cloud(self, item: Any) -> np.ndarray:
        pos, face = getattr(item, "pos", None), getattr(item, "face", None)
        if pos is None or pos.shape[1:] != (3,):
            raise PointLensError("`pos` must have shape (N, 3). Add a transform that sets it.")
        shape = Shape(pos.double().numpy(), None if face is None else face.T.numpy())
        return sample_shape(shape, self.num_points, up=None, model_up=None, seed=self.seed).points
