"""Measuring how far each object's context reaches, and which objects interfere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from explainers.scenes.targets import Instance
from point_geometry import MIN_POINTS

ScoreMasks = Callable[[np.ndarray], np.ndarray]
"""From `(M, N)` masks of the kept points to `(M, K)` scores."""

MIN_MARGIN, BOX_TOLERANCE = 0.5, 0.05
"""Relative to the object's size. A scanned surface lies on its box, so partly just outside it."""
MARGIN_TOLERANCE, INTERFERENCE_TOLERANCE = 0.15, 0.3
"""Changes of a score, relative to its unperturbed value or to `MIN_REFERENCE_SCORE`."""
MIN_MARGIN_TOLERANCE, MIN_REFERENCE_SCORE = 0.02, 0.5
MAX_INTERFERENCE_PASSES, MAX_REDUNDANCY_PASSES = 4, 2


@dataclass(frozen=True, eq=False)
class Context:
    """The points that are perturbed to explain one object."""

    indices: np.ndarray
    """Of those points in the scan, ascending."""
    margin: float
    isolated_score: float
    """With only the objects' own points."""
    neighbours: list[int]
    """The objects whose contexts overlap this one."""
    slot: int
    period: int
    """The object is perturbed in the passes whose number is `slot` modulo `period`."""


def measure_contexts(instances: Sequence[Instance], score_masks: ScoreMasks) -> list[Context]:
    """Return each object's context, from a few passes that all objects share."""
    distances = np.stack([instance.distances for instance in instances])
    scores = np.array([instance.score for instance in instances])
    sizes = np.array([instance.size for instance in instances])
    has_box = np.array([instance.box is not None for instance in instances])
    is_own = distances <= (BOX_TOLERANCE * sizes * has_box)[:, None]
    is_fixed = is_own & np.array([[instance.is_fixed] for instance in instances])
    own_points, references = is_own.any(0), scores.clip(MIN_REFERENCE_SCORE)
    isolated = score_masks(own_points[None])[0] if own_points.any() else scores

    def measure_changes(kept: np.ndarray, expected: np.ndarray = scores) -> np.ndarray:
        return np.abs(score_masks(kept[None])[0] - expected) / references

    free = np.where(is_fixed, np.inf, distances)
    nearest = np.partition(free, MIN_POINTS - 1, axis=1)[:, MIN_POINTS - 1, None]
    margins = np.maximum(MIN_MARGIN * sizes, nearest[:, 0]).clip(1e-6)
    effects = np.abs(isolated - scores) / references
    # The map of a fixed region shows only its surroundings, so even a small effect is located.
    tolerances = np.where(is_fixed.any(1), effects / 2, MARGIN_TOLERANCE)
    tolerances = tolerances.clip(MIN_MARGIN_TOLERANCE, MARGIN_TOLERANCE)
    margins = _expand_margins(margins, distances, lambda kept: measure_changes(kept) > tolerances)
    # A margin that suffices may still cut a cue in two, whose outer part then hides the inner.
    is_pending = effects > INTERFERENCE_TOLERANCE
    for _ in range(MAX_REDUNDANCY_PASSES):
        if is_pending.any():
            kept = own_points | (distances > margins[:, None])[is_pending].all(0)
            is_pending &= measure_changes(kept, isolated) > effects / 2
            margins = np.where(is_pending, 2 * margins, margins)

    reachable = np.where(distances <= margins[:, None], distances, np.inf)
    owned = (reachable == reachable.min(0)) & (reachable < np.inf) | (distances <= nearest)
    depends_on = _find_dependencies(distances, owned, measure_changes)
    masks = np.stack([owned[row].any(0) for row in depends_on])
    conflicts = np.stack([masks[:, mask].any(1) for mask in masks])
    np.fill_diagonal(conflicts, False)
    slots, periods = _schedule_passes(conflicts)
    return [
        Context(
            np.flatnonzero(masks[index] & ~is_fixed[index]),
            float(margins[index]),
            float(isolated[index]),
            np.flatnonzero(conflicts[index]).tolist(),
            slots[index],
            periods[index],
        )
        for index in range(len(instances))
    ]


def _expand_margins(
    margins: np.ndarray, distances: np.ndarray, is_changed: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Double each margin until removing all points beyond the margins preserves the score."""
    is_pending, farthest = np.ones(len(margins), bool), distances.max(1)
    while is_pending.any() and not (kept := (distances <= margins[:, None]).any(0)).all():
        is_pending &= is_changed(kept) & (margins < farthest)
        margins = np.where(is_pending, np.minimum(2 * margins, farthest), margins)
    return margins


def _find_dependencies(
    distances: np.ndarray, owned: np.ndarray, measure_changes: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return `(K, K)`: whether the row's score depends on the points that the column owns.

    Groups of distant objects are removed in turn. A change is attributed to the group's nearest.
    """
    count = len(owned)
    depends_on = np.eye(count, dtype=bool)
    if count == 1:
        return depends_on
    gaps = np.stack([distances[:, mask].min(1) for mask in owned], 1)
    groups = np.full(count, -1)
    for index in np.argsort(np.sort(gaps, 1)[:, 1], kind="stable"):
        clearances = [
            gaps[index, groups == group].min(initial=np.inf)
            for group in range(MAX_INTERFERENCE_PASSES)
        ]
        groups[index] = np.argmax(clearances)
    for group in np.unique(groups):
        is_removed = groups == group
        kept = ~owned[is_removed].any(0) | owned[~is_removed].any(0)
        (rows,) = np.nonzero((measure_changes(kept) > INTERFERENCE_TOLERANCE) & ~is_removed)
        depends_on[rows, np.where(is_removed, gaps[rows], np.inf).argmin(1)] = True
    return depends_on


def _schedule_passes(conflicts: np.ndarray) -> tuple[list[int], list[int]]:
    """Colour the conflict graph greedily. A connected component's colour count is its period."""
    from scipy.sparse.csgraph import connected_components

    slots = np.full(len(conflicts), -1)
    for index in np.argsort(-conflicts.sum(1), kind="stable"):
        slots[index] = np.setdiff1d(np.arange(len(slots)), slots[conflicts[index]])[0]
    components = connected_components(conflicts, directed=False)[1]
    return slots.tolist(), [int(slots[components == c].max()) + 1 for c in components]
