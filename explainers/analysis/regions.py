"""Regions that recur in the maps of a group of shapes, and labelled parts."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from explainers.analysis.descriptors import compute_descriptors, find_majority_labels, format_labels
from explainers.analysis.findings import Example, Part, RecurringRegion, Removal
from explainers.analysis.removal import Selection
from explainers.results import ExplainedShape, Heatmap
from point_geometry.cloud import PART
from point_geometry.files.channels import NO_PART

TOP_FRACTION = 0.25
MAX_REGIONS = 3
MIN_POINT_FRACTION = 0.2
"""A shape contains a region if this fraction of its selected points are in it."""
MIN_SHAPE_FRACTION = 0.25
MAX_EXAMPLES = 3
SIZE_STEPS = 32
DESCRIPTOR_WEIGHTS = np.array([1.0, 0.8, 0.6, 0.5, 1.0])
Measure = Callable[[Sequence[Selection]], Removal]


def select_most_important(heatmap: Heatmap) -> np.ndarray:
    """Return the most important quarter of the points or, of a signed map, the positive ones."""
    order = heatmap.dropping_order
    count = (heatmap.saliency > 0).sum() if heatmap.signed else round(TOP_FRACTION * len(order))
    return _truncate(order[: np.clip(count, 1, len(order) - 1)], len(order))


def select_least_important(heatmap: Heatmap) -> np.ndarray:
    return heatmap.dropping_order[::-1][: max(round(TOP_FRACTION * len(heatmap.order)), 1)]


def _truncate(indices: np.ndarray, point_count: int) -> np.ndarray:
    """Round the length down to one of `SIZE_STEPS` sizes, so that shapes share model calls."""
    step = max(point_count // SIZE_STEPS, 1)
    return indices[: len(indices) // step * step or None]


def build_examples(selections: Sequence[Selection]) -> list[Example]:
    return [
        Example(shape=shape.name, points=sorted(indices.tolist()))
        for shape, indices in selections[:MAX_EXAMPLES]
    ]


def find_recurring_regions(
    selections: Sequence[Selection], measure: Measure, rng: np.random.Generator
) -> list[RecurringRegion]:
    """Cluster the selected points by descriptor, and return the clusters that pass `measure`.

    A shape counts toward a region only if the description holds for that shape's own points.
    """
    from scipy.cluster.vq import kmeans2  # slow to import, and unused for a single shape

    values, labels = zip(*(compute_descriptors(*s) for s in selections), strict=True)
    pooled, pooled_labels = np.concatenate(values) * DESCRIPTOR_WEIGHTS, np.concatenate(labels)
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is harmless
        clusters = kmeans2(pooled, MAX_REGIONS, minit="++", seed=rng)[1]
    merged = defaultdict(list)  # clusters with the same description form one region
    for cluster in np.unique(clusters):
        merged[find_majority_labels(pooled_labels[clusters == cluster])].append(cluster)
    assignments = np.split(clusters, np.cumsum([len(rows) for rows in values])[:-1])
    regions = []
    for words, region_clusters in merged.items():
        members = []
        for (shape, indices), assigned, rows in zip(selections, assignments, labels, strict=True):
            inside = np.flatnonzero(np.isin(assigned, region_clusters))
            if len(inside) >= MIN_POINT_FRACTION * len(indices):
                inside = _truncate(inside, len(shape.points))
                actual = find_majority_labels(rows[inside])
                if all(word in ("", other) for word, other in zip(words, actual, strict=True)):
                    members.append((shape, indices[inside]))
        fraction = len(members) / len(selections)
        if any(words) and len(members) > 1 and fraction >= MIN_SHAPE_FRACTION:
            text, examples = format_labels(*words), build_examples(members)
            regions.append(
                RecurringRegion(
                    description=text, share=fraction, examples=examples, **measure(members)
                )
            )
    passed = [region for region in regions if region["passed"]]
    return sorted(passed, key=lambda region: -abs(region["lost"]) * region["share"])


def measure_parts(
    shapes: Sequence[ExplainedShape], measure: Measure, names: Sequence[str]
) -> list[Part]:
    """Return the effect of removing each labelled part, by decreasing score drop."""
    selections: dict[int, list[Selection]] = defaultdict(list)
    for shape in shapes:
        labels = shape.subject.cloud.channels.get(PART, np.zeros(1)).ravel()
        unique = np.unique(labels)
        for label in unique if len(unique) > 1 else ():
            selections[int(label)].append((shape, np.flatnonzero(labels == label)))
    known = dict(enumerate(names)) | {NO_PART: "background"}
    parts = [Part(name=known.get(i, f"part {i}"), **measure(s)) for i, s in selections.items()]
    return sorted(parts, key=lambda part: -part["lost"])
