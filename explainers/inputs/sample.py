"""One model input with its label and target, and its lazily loaded form."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from explainers.targets import Target
from point_geometry.card import Frame
from point_geometry.cloud import Cloud
from point_geometry.frames import Axis
from point_geometry.sampling import SampledShape


@dataclass(frozen=True)
class Sample:
    """One input as the model takes it."""

    name: str
    cloud: Cloud[np.ndarray]
    up: Axis | None = None
    """The up axis of `cloud`, where it is known."""
    label: int | None = None
    target: Target | None = None
    """None explains the predicted class."""
    source: SampledShape | None = field(default=None, repr=False)
    """The original mesh or scan, when `cloud` was sampled or normalised from one."""
    region: Cloud[np.ndarray] | None = field(default=None, repr=False)
    """A `Region`'s own points. They are never removed, and `cloud` holds their surroundings."""
    frame: Frame | None = None
    """Whether `cloud` was normalised."""


@dataclass(frozen=True)
class LazySample:
    """A named input that is read and preprocessed only when `load` is called."""

    name: str
    load: Callable[[], Sample]
    fingerprint: str = ""
    """Changes when the input does, so that a resumed run detects it."""

    def map(self, function: Callable[[Sample], Sample]) -> LazySample:
        """Return the same input with `function` applied after loading."""
        return replace(self, load=lambda: function(self.load()))
