"""Targets with one score for each object of a scan."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from torch import Tensor

from explainers.adapters.classifier import Classifier
from explainers.adapters.outputs import Output
from explainers.scenes.records import Outcome
from explainers.targets import Target
from point_geometry.batch import PointBatch
from point_geometry.cloud import Cloud


@dataclass(frozen=True, eq=False)
class Instance:
    """One object to explain, located on the unperturbed scan."""

    outcome: Outcome
    class_index: int
    score: float
    size: float
    """A characteristic length, which sets the scale of its context."""
    distances: np.ndarray = field(repr=False)
    """`(N,)` from each point of the scan to the object: 0 for its own points."""
    box: np.ndarray | None = None
    true_class_name: str | None = None
    is_fixed: bool = False
    """Whether its own points are never removed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SceneTarget(Target):
    """What to explain in one scan. `locate` turns the request into `instances`."""

    is_scene = is_multi_score = True
    instances: tuple[Instance, ...] = ()
    class_names: tuple[str, ...] = ()
    score_name: str = "probability"
    min_score: float = 0.5
    """The score from which a miss counts as recovered."""

    @property
    def batch_key(self) -> Hashable:
        return id(self)

    @abstractmethod
    def locate(self, classifier: Classifier, cloud: Cloud[np.ndarray], seed: int) -> Self:
        """Run the model once, and return this target with its `instances`."""

    def get_class_name(self, index: int) -> str:
        """Return the name of a class, for an object's name and caption."""
        return self.class_names[index]


@dataclass(frozen=True, eq=False)
class InstanceScore(Target):
    """One column of a `SceneTarget`, for a method that explains one object at a time."""

    kind = "value"
    scene: SceneTarget
    column: int

    def compute_scores(self, output: Output, batch: PointBatch) -> Tensor:
        return self.scene.compute_scores(output, batch)[:, self.column, None]
