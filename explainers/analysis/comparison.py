"""Comparison of two models' maps of the same shapes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata

from explainers.analysis.aggregation import list_candidate_heatmaps
from explainers.analysis.findings import ClassComparison
from explainers.metrics.statistics import is_significantly_positive
from explainers.results import ExplainedShape, Heatmap

MAX_EXAMPLES = 3
POSITION_TOLERANCE = 0.025
"""As a fraction of the shape's extent. It allows for normalising different point counts."""
MIN_DIFFERENCE = 0.1
"""How far a class's agreement must be below its noise floor, which is only an estimate."""


@dataclass(frozen=True)
class MapPair:
    """Two models' heatmaps of one shape, for the same target and method."""

    shapes: tuple[ExplainedShape, ExplainedShape]
    maps: tuple[Heatmap, Heatmap]

    @cached_property
    def ranks(self) -> np.ndarray:
        """`(2, N)` in [0, 1]: the normalised ranks of both maps, on the first model's points."""
        first, second = map(_get_source_points, self.shapes)
        nearest = KDTree(second).query(first)[1]
        values = np.stack([self.maps[0].saliency, self.maps[1].saliency[nearest]])
        return (rankdata(values, axis=1) - 1) / (len(first) - 1)

    @property
    def agreement(self) -> float:
        """The Spearman correlation of the maps."""
        return float(np.nan_to_num(np.corrcoef(self.ranks)[0, 1]))

    @property
    def noise_floor(self) -> float:
        """The agreement expected if only the seed differed. NaN without reliability estimates."""
        return float(np.sqrt(np.array([h.reliability for h in self.maps], float).clip(0).prod()))

    def compute_difference(self) -> np.ndarray:
        """Return `(N,)` values in [-1, 1], positive where the first model ranks a point higher."""
        return self.ranks[0] - self.ranks[1]


class _PairSummary(NamedTuple):
    agreement: float
    name: str
    noise_floor: float
    unreliable: bool
    scores: list[float]


def match_maps(first: ExplainedShape, second: ExplainedShape) -> MapPair | None:
    """Pair maps of one method: for the label if both have one, else for `first`'s target."""
    if not _is_same_input(first, second):
        return None
    for key in (*([] if first.label is None else [(first.label, None)]), first.target_key):
        others = {heatmap.method: heatmap for heatmap in list_candidate_heatmaps(second, key)}
        for heatmap in list_candidate_heatmaps(first, key):
            if heatmap.method in others:
                return MapPair((first, second), (heatmap, others[heatmap.method]))
    return None


def compare_classes(pairs: Iterable[MapPair], class_names: Sequence[str]) -> list[ClassComparison]:
    """Return a row for each class: significant differences first, then by increasing agreement."""
    classes: dict[int, list[_PairSummary]] = defaultdict(list)
    methods: dict[int, str] = {}
    for pair in pairs:
        target, unreliable = pair.maps[0].target, any(h.unreliable for h in pair.maps)
        scores = [float(shape.probabilities[target]) for shape in pair.shapes]
        name = pair.shapes[0].name
        classes[target].append(
            _PairSummary(pair.agreement, name, pair.noise_floor, unreliable, scores)
        )
        methods.setdefault(target, pair.maps[0].method)
    rows: list[ClassComparison] = []
    for index, summaries in classes.items():
        reliable = sorted(summary for summary in summaries if not summary.unreliable)
        agreements, floors = np.array(
            [(s.agreement, s.noise_floor) for s in reliable or summaries]
        ).T
        significant = is_significantly_positive(floors - agreements, test_count=len(classes))
        rows.append(
            {
                "class": class_names[index],
                "method": methods[index],
                "shapes": len(summaries),
                "unreliable": len(summaries) - len(reliable),
                "agreement": float(agreements.mean()),
                "noise_floor": None if np.isnan(floors).any() else float(floors.mean()),
                "differs": bool(
                    reliable and significant and (floors - agreements).mean() > MIN_DIFFERENCE
                ),
                "scores": np.mean([summary.scores for summary in summaries], axis=0).tolist(),
                "examples": [summary.name for summary in reliable[:MAX_EXAMPLES]],
            }
        )
    return sorted(rows, key=lambda row: (not row["differs"], not row["examples"], row["agreement"]))


def _get_source_points(shape: ExplainedShape) -> np.ndarray:
    """Return the points in the input's frame, since each model may preprocess it differently."""
    source = shape.subject.source
    return shape.points if source is None else source.source_points[: len(shape.points)]


def _is_same_input(first: ExplainedShape, second: ExplainedShape) -> bool:
    """Compare coordinates, because equal names do not imply equal inputs."""
    a, b = (
        shape.points if shape.subject.source is None else shape.subject.source.shape.vertices
        for shape in (first, second)
    )
    count = min(len(a), len(b))  # a dataset gives each model a prefix of the same points
    tolerance = POSITION_TOLERANCE * (np.nanmax(a, 0) - np.nanmin(a, 0)).max()
    return np.allclose(a[:count], b[:count], rtol=0, atol=tolerance, equal_nan=True)
