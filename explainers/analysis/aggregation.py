"""Grouping of explained shapes by target, and the analysis of each group."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from explainers.adapters.classifier import Classifier
from explainers.analysis.findings import MIN_CLASS_SHAPES, MIN_OTHER_SHAPES, Findings, Group
from explainers.analysis.regions import (
    MAX_REGIONS,
    find_recurring_regions,
    measure_parts,
    select_least_important,
    select_most_important,
)
from explainers.analysis.removal import measure_removal
from explainers.analysis.shortcuts import find_shortcut
from explainers.metrics.statistics import ALPHA
from explainers.results import ExplainedShape, Heatmap, TargetKey
from point_geometry.cloud import PART
from point_geometry.selection import order_by_class
from pointlens.utils.errors import PointLensError

MAX_GROUP_SIZE = 20
"""Bounds the time and memory that one group takes."""
MAX_OTHER_SHAPES = 40
PART_CONTROL_COUNT = 3
Loader = Callable[[], ExplainedShape]


class _GroupKey(NamedTuple):
    target_key: TargetKey
    mistaken: bool


def list_candidate_heatmaps(shape: ExplainedShape, key: TargetKey) -> list[Heatmap]:
    """Return the non-constant maps that use the model, those with a reliability estimate first."""
    heatmaps = [h for h in shape.get_heatmaps(key) if h.role == "method" and not h.constant]
    return sorted(heatmaps, key=lambda heatmap: heatmap.reliability is None)


def aggregate_explanations(
    classifier: Classifier,
    loaders: Iterable[Loader],
    class_names: Sequence[str],
    part_names: Sequence[str] = (),
    seed: int = 0,
) -> Findings:
    """Test what each class relies on, why classes are confused, and which have a shortcut.

    Args:
        classifier: The model that the shapes were explained with.
        loaders: One function for each explained shape, which returns it.
        class_names: The name of each class index.
        part_names: The name of each part label.
        seed: Seeds the clustering and the random patches.

    Returns:
        Every group that was measured, and the confirmed shortcuts. Each kind of test is
        Bonferroni-corrected for the number of groups.
    """
    groups, method, candidates = _group_loaders(loaders)
    findings = Findings(groups=[], shortcuts=[], tested=[], part_names=list(part_names))
    # Halved, because real maps are not exactly exchangeable with the random patches.
    alpha = ALPHA / 2 / max(sum(len(members) > 1 for members in groups.values()), 1)
    class_count = sum(
        key.target_key[1] is None and len(members) >= MIN_CLASS_SHAPES
        for key, members in groups.items()
    )
    with classifier.session(seed):
        for key, members in sorted(groups.items(), key=lambda item: _get_sort_key(*item)):
            target, versus = key.target_key
            name, rng = class_names[target], np.random.default_rng([seed, target])
            shapes = _select_compatible(members, members[0]())
            maps = [
                (s, h) for s in shapes for h in s.get_heatmaps(key.target_key) if h.method == method
            ]
            predicted = [(shape, heatmap) for shape, heatmap in maps if shape.predicted == target]
            # A model that returns NaN for a perturbed shape loses this group, not the run.
            with suppress(PointLensError):
                group = _analyse_group(classifier, key, maps, class_names, part_names, alpha, rng)
                findings["groups"].append(group)
                if versus is not None or len(predicted) < MIN_CLASS_SHAPES:
                    continue
                others = [
                    s for s in _select_compatible(candidates, shapes[0]) if s.predicted != target
                ]
                if len(others := others[:MAX_OTHER_SHAPES]) >= MIN_OTHER_SHAPES:
                    shortcut = find_shortcut(
                        classifier, predicted, others, name, ALPHA / class_count, rng
                    )
                    findings["shortcuts"] += [shortcut] if shortcut else []
                    findings["tested"].append(name)
    return findings


def _group_loaders(
    loaders: Iterable[Loader],
) -> tuple[dict[_GroupKey, list[Loader]], str | None, list[Loader]]:
    """Return each group's shapes with reliable maps, their method, and a class-balanced sample."""
    groups: dict[_GroupKey, list[Loader]] = defaultdict(list)
    method, with_parts = None, set()
    classified, predictions = [], []
    for load in loaders:
        shape = load()
        if shape.kind != "class":
            continue
        classified.append(load)
        predictions.append(shape.predicted)
        mistaken = shape.misclassified and bool(shape.get_heatmaps(shape.error_key))
        key = _GroupKey(shape.error_key if mistaken else shape.target_key, mistaken)
        heatmaps = list_candidate_heatmaps(shape, key.target_key)
        method = method or next((heatmap.method for heatmap in heatmaps), None)
        if any(heatmap.method == method and not heatmap.unreliable for heatmap in heatmaps):
            groups[key].append(load)
            if PART in shape.subject.cloud.channels:
                with_parts.add(key)
    return (
        {k: m[:MAX_GROUP_SIZE] for k, m in groups.items() if len(m) > 1 or k in with_parts},
        method,
        [cache(classified[i]) for i in order_by_class(predictions)[: 2 * MAX_OTHER_SHAPES]],
    )


def _get_sort_key(key: _GroupKey, members: list[Loader]) -> tuple[int, ...]:
    """Sort confusions by decreasing frequency, followed by the classes."""
    target, versus = key.target_key
    return -len(members) * key.mistaken, target, -1 if versus is None else versus


def _select_compatible(
    loaders: Iterable[Loader], reference: ExplainedShape
) -> list[ExplainedShape]:
    """Load the shapes that have the channels of `reference`, and so can share a batch."""
    shapes = (load() for load in loaders)
    channels = reference.subject.cloud.channels.keys()
    return [shape for shape in shapes if shape.subject.cloud.channels.keys() == channels]


def _analyse_group(
    classifier: Classifier,
    key: _GroupKey,
    maps: Sequence[tuple[ExplainedShape, Heatmap]],
    class_names: Sequence[str],
    part_names: Sequence[str],
    alpha: float,
    rng: np.random.Generator,
) -> Group:
    target, versus = key.target_key
    shapes = [shape for shape, _ in maps]
    measure = partial(measure_removal, classifier, key.target_key, rng)
    important = [(shape, select_most_important(heatmap)) for shape, heatmap in maps]
    top = measure(important, alpha)
    regions, opposing = [], []
    if top["passed"]:
        region_alpha = alpha / (MAX_REGIONS * (1 if versus is None else 2))
        regions = find_recurring_regions(important, partial(measure, alpha=region_alpha), rng)
        if versus is not None:
            unimportant = [(shape, select_least_important(heatmap)) for shape, heatmap in maps]
            measure_increase = partial(measure, alpha=region_alpha, sign=-1)
            opposing = find_recurring_regions(unimportant, measure_increase, rng)
    measure_part = partial(measure, alpha=0, control_count=PART_CONTROL_COUNT)
    return Group(
        target=class_names[target],
        versus=None if versus is None else class_names[versus],
        mistaken=key.mistaken,
        method=maps[0][1].method,
        shapes=[shape.name for shape in shapes],
        score=float(np.mean([shape.probabilities[target] for shape in shapes])),
        top=top,
        regions=regions,
        against=opposing[0] if opposing else None,
        parts=measure_parts(shapes, measure_part, part_names),
    )
