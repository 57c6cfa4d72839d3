"""What explaining returns: plain arrays, with no tie to the model or its device."""

from __future__ import annotations  # signatures stay readable without the slow imports

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypedDict

import numpy as np

import pointlens
from explainers.analysis.findings import Findings, PatchTest
from explainers.constants import Protocol, Role
from explainers.inputs.sample import Sample
from explainers.scenes.records import SceneObject
from explainers.targets import Kind
from pointlens.utils.errors import require

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor

SHAPES_IN_REPR = 3
DELETED_BELOW = 0.2
INSERTED_ABOVE = 0.8
SURVIVES_ABOVE = 0.8
RELIABLE_FROM = 0.5
FAINT_BELOW = 0.02
"""A map's scale, as a fraction of the untouched score."""


TargetKey = tuple[int, int | None]
"""The class that is explained, and the one that it is contrasted with, if any."""


class ModelInput(TypedDict):
    """What the model received, and how its output was read."""

    point_count: int
    frame: str
    up_axis: str | None
    channels: list[str]
    output: str


def format_model_input(record: ModelInput) -> str:
    """Return the record as one line."""
    frame = "centred and scaled" if record["frame"] == "unit" else "coordinates as given"
    return (
        f"Model input: {record['point_count']:,} points, {frame}, up axis "
        f"{record['up_axis'] or 'unknown'}, {', '.join(['xyz', *record['channels']])}. "
        f"Output: {record['output']}."
    )


class ChannelScores(TypedDict):
    """The target's score with one channel shuffled among the points, and set to zero."""

    shuffled: float
    zeroed: float


@dataclass(frozen=True)
class Curves:
    """The target class's probability as the most important points are deleted, or inserted."""

    fractions: np.ndarray
    """`(Q,)`, rising: the fraction of points deleted."""
    deletion: np.ndarray
    """`(Q,)`: the score with the top `fractions` of the points deleted."""
    inserted_fractions: np.ndarray
    """`(Q,)`, rising to 1: the fraction of points left intact."""
    insertion: np.ndarray
    """`(Q,)`: the score with only the top `inserted_fractions` intact."""

    @property
    def deletion_auc(self) -> float:
        return float(self.deletion.mean())

    @property
    def insertion_auc(self) -> float:
        return float(self.insertion.mean())

    @property
    def gap(self) -> float:
        return self.insertion_auc - self.deletion_auc

    @property
    def span(self) -> float:
        return float(np.ptp([*self.deletion, *self.insertion]))

    def score_without_least_important(self, step: int) -> float:
        """The score with as many points deleted as at `step`, but from the other end of the map."""
        return float(self.insertion[-1 - step])

    @property
    def min_deletion_step(self) -> int | None:
        """The first step that takes the score below 0.2 of the original, if any does."""
        steps = np.flatnonzero(self.deletion < DELETED_BELOW * self.deletion[0])
        return int(steps[0]) if len(steps) else None

    @property
    def min_insertion_step(self) -> int | None:
        """The first step that brings the score above 0.8 of the original, if any does."""
        steps = np.flatnonzero(self.insertion > INSERTED_ABOVE * self.deletion[0])
        return int(steps[0]) if len(steps) else None


@dataclass(frozen=True)
class Heatmap:
    """One method's map for one shape and class."""

    method: str
    target: int
    saliency: np.ndarray = field(repr=False)
    """`(N,)` on the points that the model saw: in [0, 1], or in [-1, 1] if it is `signed`.

    A constant map is all zeros.
    """
    order: np.ndarray = field(repr=False)
    """`(N,)` point indices, most salient first, with ties broken as they were for smoothing."""
    curves: dict[Protocol, Curves] = field(repr=False)
    """Empty when scoring was switched off."""
    evaluations: int
    """Clouds that the method sent through the network, scoring aside."""
    blurred_order: np.ndarray | None = field(default=None, repr=False)
    """The order in which points were dropped. Results of format 1 used `order`, and lack it."""
    scale: float | None = None
    """The score gained by keeping the top tenth of the points, not the bottom tenth."""
    reliability: float | None = None
    """From 0 to 1: how well the maps from two halves of the method's evidence agree."""
    faint: bool = False
    """Whether `scale` is tiny beside the untouched probability."""
    is_probability: bool = True
    versus: int | None = None
    """The class that values below 0 support."""
    on_vertices: np.ndarray | None = field(default=None, repr=False)
    """`(V,)`, from a method that worked on the input itself and not on the sampled points."""
    role: Role = "method"
    centred: bool = False
    """Whether values below 0 mark points that suppress the score, as for a missed object."""
    patch_test: PatchTest | None = field(default=None, repr=False)
    """None without the dropping protocol, and for a map that is constant or ignores the model."""

    @property
    def target_key(self) -> TargetKey:
        return self.target, self.versus

    @property
    def signed(self) -> bool:
        return self.versus is not None or self.centred

    @property
    def dropping_order(self) -> np.ndarray:
        return self.order if self.blurred_order is None else self.blurred_order

    @property
    def constant(self) -> bool:
        return not self.saliency.any()

    @property
    def unreliable(self) -> bool:
        return self.reliability is not None and self.reliability < RELIABLE_FROM

    @property
    def relied_on(self) -> bool:
        """Whether the map is reliable and passed its test against random patches."""
        return self.patch_test is not None and self.patch_test["passed"] and not self.unreliable

    @property
    def surviving_score(self) -> float | None:
        """The target's probability on the fully smoothed shape."""
        smoothing = self.curves.get("smoothing")
        return None if smoothing is None else float(smoothing.deletion[-1])

    @property
    def survives_smoothing(self) -> bool:
        """Whether the fully smoothed shape keeps its score."""
        smoothing = self.curves.get("smoothing")
        return (
            smoothing is not None
            and not self.signed
            and bool(smoothing.deletion[-1] > SURVIVES_ABOVE * smoothing.deletion[0])
        )


@dataclass(frozen=True)
class ExplainedShape:
    """A shape with all of its heatmaps."""

    subject: Sample
    pyramid: np.ndarray | None
    """`(11, N, 3)`, or None when neither a method nor the scoring needed it."""
    probabilities: np.ndarray
    """`(classes,)` for the untouched shape."""
    target: int
    """The class asked about: the prediction, unless the caller chose one."""
    heatmaps: list[Heatmap]
    """One a method for `target`. A misclassified shape then has one a method for `label`, and one
    a method for the prediction against `label`."""
    kind: Kind = "class"
    """Of the target. One with no classes has its score as the only entry of `probabilities`."""
    channels: dict[str, ChannelScores] = field(default_factory=dict)
    versus: int | None = None
    """The class that the caller contrasted `target` with."""
    model_input: ModelInput | None = None
    """None in results of formats 1 and 2."""
    scene: SceneObject | None = None
    """For a detection or a region of a scan."""

    def __repr__(self) -> str:
        methods = ", ".join(dict.fromkeys(heatmap.method for heatmap in self.heatmaps))
        return f"ExplainedShape({self.name!r}, {len(self.points)} points, {methods})"

    @property
    def name(self) -> str:
        return self.subject.name

    @property
    def points(self) -> np.ndarray:
        """`(N, 3)`, as the model saw them."""
        return self.subject.cloud.positions

    @property
    def label(self) -> int | None:
        return self.subject.label

    @property
    def target_key(self) -> TargetKey:
        return self.target, self.versus

    @property
    def error_key(self) -> TargetKey:
        """The prediction against the label."""
        return self.predicted, self.label

    @property
    def asked(self) -> list[Heatmap]:
        """Each method's heatmap for `target_key`."""
        return self.get_heatmaps(self.target_key)

    def get_heatmaps(self, key: TargetKey) -> list[Heatmap]:
        return [heatmap for heatmap in self.heatmaps if heatmap.target_key == key]

    @property
    def predicted(self) -> int:
        return int(self.probabilities.argmax())

    @property
    def misclassified(self) -> bool:
        return self.label is not None and self.label != self.predicted

    def input_saliency(self, heatmap: Heatmap) -> np.ndarray:
        """The heatmap on every point of the original input, in its order."""
        if heatmap.on_vertices is not None:
            return heatmap.on_vertices
        if (source := self.subject.source) is None:
            return heatmap.saliency
        values = source.to_vertices(self.sampled_saliency(heatmap))
        if self.scene and source.covered is not None:
            values[source.shape.valid & ~source.covered] = 0
        return values

    def sampled_saliency(self, heatmap: Heatmap) -> np.ndarray:
        """The heatmap on all that the model saw. A region's own points come last, and get 0."""
        region = self.subject.region
        return np.pad(heatmap.saliency, (0, 0 if region is None else len(region.index)))


@dataclass(frozen=True)
class Explanation:
    """The result of `explain()`."""

    shapes: list[ExplainedShape]
    class_names: tuple[str, ...]
    findings: Findings | None = None
    """What recurs across the shapes. None when scoring was switched off."""

    def __repr__(self) -> str:
        shown = [
            f"{shape.name}: {name} {shape.probabilities[shape.target]:.3g}"
            for shape, name in zip(self.shapes[:SHAPES_IN_REPR], self.targets, strict=False)
        ]
        more = [f"{len(self.shapes) - len(shown)} more"] * (len(self.shapes) > len(shown))
        methods = dict.fromkeys(h.method for shape in self.shapes for h in shape.heatmaps)
        return f"Explanation({'; '.join(shown + more)} | {', '.join(methods)})"

    def _repr_html_(self) -> str:
        """In a notebook, the 3-D viewer."""
        return pointlens.show(self)._repr_html_()

    def to_dataframe(self) -> DataFrame:
        """The rows of `shapes.csv`: one for each shape, method and explained class."""
        return pointlens.to_dataframe(self)

    @property
    def saliency(self) -> Tensor:
        """`(B, N)`: the first method's map on every point of the input, in [0, 1] unless signed."""
        import torch

        maps = [shape.input_saliency(shape.heatmaps[0]) for shape in self.shapes]
        require(
            len({len(values) for values in maps}) <= 1,
            f"Cannot stack maps with different point counts: {sorted({len(m) for m in maps})}. "
            "Call shape.input_saliency(shape.heatmaps[0]) on each shape.",
        )
        return torch.from_numpy(np.stack(maps)) if maps else torch.zeros(0, 0)

    @property
    def boxes(self) -> Tensor:
        """`(D, 7)`: each detection's centre x y z, length, width, height and heading."""
        import torch

        return torch.tensor([shape.scene["box"] for shape in self.shapes if shape.scene]).view(
            -1, 7
        )

    @property
    def targets(self) -> list[str]:
        """The class that each shape was explained for."""
        return [self.class_names[shape.target] for shape in self.shapes]
