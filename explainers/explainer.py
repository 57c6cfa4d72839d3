"""What a method must implement."""

from __future__ import annotations  # signatures resolve without importing SceneTask

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from explainers.constants import Role
from explainers.task import Task
from pointlens.utils.fingerprint import compute_fingerprint

if TYPE_CHECKING:
    from explainers.scenes.task import SceneTask


class Attribution(NamedTuple):
    """A method's maps, with its optional estimates of their quality."""

    values: Tensor
    """`(B, N)` on any scale."""
    scale: Tensor | None = None
    """`(B,)`: the score gained by keeping the most important tenth, and not the least."""
    reliability: Tensor | None = None
    """`(B,)` from 0 to 1: how well the maps from two halves of the evidence agree."""
    on_vertices: Sequence[np.ndarray | None] | None = None
    """For each of `task.sources` that it worked on: `(V,)`, on the scale of `values`."""


class Explainer(ABC):
    """A saliency method. Subclass it as a dataclass, and pass it as an object or a `class_path`."""

    role: ClassVar[Role] = "method"
    """`control` for a baseline that ignores the model, and that every method is tested against."""
    by_module: ClassVar[dict[str, type[Explainer]]] = {}
    """The last subclass that each module defines. `methods/NAME.py` thereby registers `NAME`."""

    def __init_subclass__(cls) -> None:
        Explainer.by_module[cls.__module__] = cls

    def check_dependencies(self) -> None:  # noqa: B027 (optional)
        """Raise before any work starts if an optional package is missing."""

    @property
    def name(self) -> str:
        """In results and file names. By default, the class's name in snake case."""
        return re.sub(
            r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(self).__name__
        ).lower()

    def settings(self) -> str:
        """What its results depend on, so that a resumed run can tell when that has changed."""
        values = json.dumps(compute_fingerprint(vars(self)), sort_keys=True)
        return f"{compute_fingerprint(type(self))} {values}"

    @abstractmethod
    def attribute(self, task: Task) -> Tensor | Attribution:
        """Return `(B, N)` values on any scale. A higher value means a more important point."""

    def attribute_scene(self, scene: SceneTask) -> list[Tensor | Attribution]:
        """Return a `(1, N)` map of each object's context. Override it to share passes."""
        return [self.attribute(scene.create_task(index)) for index in range(len(scene.contexts))]
