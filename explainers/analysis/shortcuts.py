"""Small regions that decide a class: proposed by a map, confirmed by removal and insertion."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import scipy

from explainers.adapters.classifier import Classifier
from explainers.analysis.descriptors import compute_descriptors, find_majority_labels, format_labels
from explainers.analysis.findings import Shortcut
from explainers.analysis.regions import build_examples
from explainers.analysis.removal import Selection, remove_points
from explainers.results import ExplainedShape, Heatmap
from point_geometry.cloud import Cloud
from point_geometry.frames import match_frame
from point_geometry.patches import Patch, extract_patch, insert_patch, sample_random_patch

REGION_FRACTIONS = np.array([4, 8, 12, 16, 20, 24, 32, 40, 48, 64]) / 1024
"""The candidate region sizes, as fractions of the points."""
MIN_DROP_FRACTION = 0.9
MIN_REMOVAL_FLIP_RATE = 0.5
"""The fraction of the class's shapes whose prediction must change without the region."""
MIN_INSERTION_FLIP_RATE = 0.2
"""The fraction of other shapes that the region must convert, beyond what a random patch does."""
MAX_STORED_PATCHES = 10


def find_shortcut(
    classifier: Classifier,
    maps: Sequence[tuple[ExplainedShape, Heatmap]],
    others: Sequence[ExplainedShape],
    name: str,
    alpha: float,
    rng: np.random.Generator,
) -> Shortcut | None:
    """Test one class for a shortcut.

    Args:
        classifier: The model, inside its session.
        maps: Shapes that are predicted as the class, each with its heatmap.
        others: Shapes that are predicted as another class.
        name: The class's name.
        alpha: The significance level of the insertion test.
        rng: Draws the random patches and the points that an insertion replaces.
    """
    target = maps[0][1].target
    largest = [(shape, heatmap.order[: _get_region_sizes(shape)[-1]]) for shape, heatmap in maps]
    flipped = _predict_after_removal(classifier, largest).argmax(1) != target
    if flipped.mean() < MIN_REMOVAL_FLIP_RATE:
        return None
    regions = _shrink_regions(classifier, [largest[i] for i in np.flatnonzero(flipped)], target)
    patches = [extract_patch(shape.subject.cloud, indices) for shape, indices in regions]
    controls = [
        _sample_control_patch(*region, rng) for region in islice(cycle(regions), len(others))
    ]

    def find_converted(sources: list[Patch], attached: bool) -> np.ndarray:
        clouds = [
            insert_patch(shape.subject.cloud, patch, rng, attached)
            for shape, patch in zip(others, cycle(sources))
        ]
        return _predict_edited(classifier, clouds, others).argmax(1) == target

    # A detached blob acts at its own coordinates, but a spike there may end up inside the shape.
    placements = {attached: find_converted(patches, attached) for attached in (False, True)}
    attached = max(placements, key=lambda key: placements[key].sum())
    converted, by_control = placements[attached], find_converted(controls, attached)
    if converted.mean() - by_control.mean() < MIN_INSERTION_FLIP_RATE:
        return None
    wins, trials = int((converted & ~by_control).sum()), int((converted != by_control).sum())
    if scipy.stats.binomtest(wins, trials, alternative="greater").pvalue > alpha / len(placements):
        return None
    regions.sort(key=lambda region: len(region[1]))
    labels = np.concatenate([compute_descriptors(*region).labels for region in regions])
    return {
        "class": name,
        "points": len(regions[len(regions) // 2][1]),
        "description": format_labels("a small region", *find_majority_labels(labels)[1:]),
        "shapes": len(maps),
        "lost_on": len(regions),
        "hosts": len(others),
        "turned": int(converted.sum()),
        "ordinary_turned": int(by_control.sum()),
        "examples": build_examples(regions),
        "patches": patches[:MAX_STORED_PATCHES],
        "attached": attached,
    }


def _get_region_sizes(shape: ExplainedShape) -> np.ndarray:
    return np.ceil(REGION_FRACTIONS * len(shape.points)).astype(int)


def _predict_after_removal(classifier: Classifier, selections: Sequence[Selection]) -> np.ndarray:
    shapes = [shape for shape, _ in selections]
    return _predict_edited(classifier, remove_points(classifier, selections), shapes)


def _shrink_regions(
    classifier: Classifier, regions: Sequence[Selection], target: int
) -> list[Selection]:
    """Shorten each region to the smallest prefix whose removal has nearly the same effect."""
    candidates = [(s, order[:size]) for s, order in regions for size in _get_region_sizes(s)]
    after = _predict_after_removal(classifier, candidates)
    after = after.reshape(len(regions), len(REGION_FRACTIONS), -1)
    drops = np.array([[shape.probabilities[target]] for shape, _ in regions]) - after[..., target]
    sufficient = (drops >= MIN_DROP_FRACTION * drops[:, -1:]) & (after.argmax(2) != target)
    sufficient[:, -1] = True
    return [candidates[i * len(REGION_FRACTIONS) + j] for i, j in enumerate(sufficient.argmax(1))]


def _sample_control_patch(
    shape: ExplainedShape, region: np.ndarray, rng: np.random.Generator
) -> Patch:
    """Return a random patch of the same size as `region`, and disjoint from it."""
    outside = np.delete(np.arange(len(shape.points)), region)
    indices = outside[sample_random_patch(shape.points[outside], len(region), rng)]
    return extract_patch(shape.subject.cloud, indices)


def _predict_edited(
    classifier: Classifier, clouds: Sequence[Cloud[np.ndarray]], shapes: Sequence[ExplainedShape]
) -> np.ndarray:
    """Renormalise each cloud like its shape, so that its scale does not reveal the edit."""
    pairs = zip(clouds, shapes, strict=True)
    framed = [replace(c, positions=match_frame(c.positions, shape.points)) for c, shape in pairs]
    return classifier.predict(framed).cpu().numpy()
