"""Per-cloud transforms that repair a model's weaknesses. They work in any Dataset."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from point_geometry.cloud import FEATURES, NORMAL, PART, Cloud
from point_geometry.corruptions import Points, add_outliers, occlude
from point_geometry.files.channels import get_channel_width
from point_geometry.frames import match_frame
from point_geometry.patches import Patch, insert_patch, sample_random_patch
from pointlens.utils.errors import PointLensError, require

_ERASURE_MARGIN = 2
"""A stored patch holds only the points needed to change a prediction, so more are erased."""


class CloudTransform(ABC):
    """Changes a cloud with some `probability`, and keeps its point count and its frame."""

    probability: float
    channels: Sequence[str] = ()

    def __post_init__(self) -> None:
        require(0 <= self.probability <= 1, f"probability is {self.probability}, outside [0, 1].")

    @abstractmethod
    def transform(self, cloud: Points, rng: Generator) -> Points:
        """Return the changed cloud, with any number of points."""

    def __call__(self, points: Any, rng: Generator | None = None) -> Any:
        """Transform one cloud.

        Args:
            points: An `(N, 3 + C)` array or tensor. It is not modified.
            rng: By default, seeded from PyTorch's generator, which differs between workers.

        Returns:
            `(N, 3 + C)` points of the same type. Removed points are replaced by repeats. A cloud
            that was centred with radius 1 is normalised again.
        """
        rng = rng or np.random.default_rng(int(torch.randint(2**62, ())))
        array = points.numpy(force=True) if isinstance(points, torch.Tensor) else np.asarray(points)
        widths = [3, *map(get_channel_width, self.channels)]
        require(
            array.ndim == 2 and array.shape[1] >= sum(widths),
            f"Expected one cloud of shape (N, {sum(widths)} or more), not {array.shape}.",
        )
        if rng.random() >= self.probability:
            return points
        positions, *columns = np.hsplit(array, np.cumsum(widths))
        channels = dict(zip([*self.channels, FEATURES], columns, strict=True))
        cloud = self.transform(Cloud.from_arrays(positions, channels), rng)
        result = np.hstack([match_frame(cloud.positions, positions), *cloud.channels.values()])
        result = result[np.arange(len(array)) % len(result)].astype(array.dtype)
        return points.new_tensor(result) if isinstance(points, torch.Tensor) else result


@dataclass
class RandomOcclusion(CloudTransform):
    """Remove the points beyond a random plane.

    Args:
        probability: Of changing a cloud.
        max_fraction: The removed fraction is uniform from 0 to this.
    """

    probability: float = 0.5
    max_fraction: float = 0.7

    def transform(self, cloud: Points, rng: Generator) -> Points:
        return occlude(cloud, rng.uniform(0, self.max_fraction), rng, None)


@dataclass
class RandomOutliers(CloudTransform):
    """Move some points to random positions around the cloud.

    Args:
        probability: Of changing a cloud.
        max_fraction: The outlier count is log-uniform from 1 to this fraction of the points.
    """

    probability: float = 0.3
    max_fraction: float = 0.05

    def transform(self, cloud: Points, rng: Generator) -> Points:
        count = math.ceil((self.max_fraction * len(cloud.index)) ** rng.random())
        return add_outliers(cloud, count, rng, None)


class RandomShortcut(CloudTransform):
    """Make each confirmed shortcut independent of the class.

    The points that most resemble the shortcut are removed from every cloud, and the shortcut is
    inserted into a random half. Insertion alone would leave its class without clean examples.

    Args:
        findings: A result directory, its `findings.json`, or `Explanation.findings`.
        channels: The columns after x, y and z, as in the model's card.
        insertion_probability: Of inserting each shortcut into a cloud.
    """

    probability = 1.0

    def __init__(
        self, findings: Any, channels: Sequence[str] = (), insertion_probability: float = 0.5
    ) -> None:
        self.channels, self.insertion_probability = channels, insertion_probability
        if isinstance(findings, str | Path):
            path = Path(findings) / "findings.json" if Path(findings).is_dir() else Path(findings)
            try:
                findings = json.loads(path.read_bytes())
            except (OSError, ValueError) as error:
                raise PointLensError(f"Cannot read the findings {path}: {error}") from error
        self.shortcuts = findings.get("shortcuts", []) if isinstance(findings, dict) else []
        require(
            self.shortcuts and all(shortcut.get("patches") for shortcut in self.shortcuts),
            "The findings hold no confirmed shortcut with its points. If an earlier version "
            "wrote them, run `analyse` on the results first.",
        )
        stored = set(self.shortcuts[0]["patches"][0]["channels"]) - {PART, FEATURES}
        require(
            stored <= set(channels),
            f"The shortcut has the channels {sorted(stored)}, but channels is {tuple(channels)}.",
        )

    def transform(self, cloud: Points, rng: Generator) -> Points:
        for shortcut in self.shortcuts:
            patch = shortcut["patches"][rng.integers(len(shortcut["patches"]))]
            erased = _erase_patch(cloud, patch, shortcut["attached"])
            cloud = replace(erased, positions=match_frame(erased.positions, cloud.positions))
            if rng.random() < self.insertion_probability:
                cloud = insert_patch(
                    _paint_patch(cloud, patch, rng), patch, rng, shortcut["attached"]
                )
        return cloud


def _erase_patch(cloud: Points, patch: Patch, attached: bool) -> Points:
    """Remove the points nearest to the patch in position, and those nearest in each channel."""
    count = math.ceil(_ERASURE_MARGIN * patch["fraction"] * len(cloud.index))
    pairs = [(cloud.channels[name], patch["channels"][name]) for name in _get_painted(cloud, patch)]
    pairs += [] if attached else [(cloud.positions, patch["positions"])]
    keys = [np.linalg.norm(values - np.median(source, axis=0), axis=1) for values, source in pairs]
    keys += [-cloud.positions @ patch["direction"]] if attached else []
    return cloud[np.delete(np.arange(len(cloud.index)), [key.argsort()[:count] for key in keys])]


def _get_painted(cloud: Points, patch: Patch) -> list[str]:
    """Return the channels that can carry a shortcut without any change of geometry."""
    return [name for name in cloud.channels if name in patch["channels"] and name != NORMAL]


def _paint_patch(cloud: Points, patch: Patch, rng: Generator) -> Points:
    """Copy the patch's values, such as a colour, onto a random region of the surface."""
    channels = {name: values.copy() for name, values in cloud.channels.items()}
    size = math.ceil(patch["fraction"] * len(cloud.index))
    rows = sample_random_patch(cloud.positions, size, rng)
    source = rng.integers(len(patch["positions"]), size=size)
    for name in _get_painted(cloud, patch):
        channels[name][rows] = np.array(patch["channels"][name])[source]
    return replace(cloud, channels=channels)
