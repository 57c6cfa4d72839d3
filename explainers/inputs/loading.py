"""From a caller's inputs, targets and labels to samples."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from explainers.adapters.classifier import Classifier
from explainers.inputs import preprocessing
from explainers.inputs.argument_binding import bind_arguments
from explainers.inputs.batches import parse_labels
from explainers.inputs.parsing import Content, parse_inputs
from explainers.inputs.sample import LazySample, Sample
from explainers.scenes.inputs import is_scene_request, load_scene, split_scene_requests
from explainers.targets import (
    PREDICTED,
    PREDICTION,
    ClassTarget,
    Embedding,
    Region,
    Similarity,
    Target,
    Value,
    Versus,
)
from point_geometry import AXES, Axis
from point_geometry.boxes import Box
from point_geometry.cloud import FEATURES
from pointlens.utils.errors import PointLensError, require

Classes = int | str | Sequence[int | str] | np.ndarray | Tensor | None
Targets = Classes | Target | Box | Sequence[Target | Box]


def open_samples(
    classifier: Classifier,
    points: Any,
    target: Targets = None,
    labels: Any = None,
    up: Axis | None = None,
    seed: int = 0,
    parts: bool = False,
) -> list[LazySample]:
    """Return one lazy sample for each input. The arguments are those of `explain()`."""
    require(up in (None, *AXES), f"up is {up!r}; expected x, y or z.")
    channels = preprocessing.get_channels_to_read(classifier.card, parts)
    evidence = classifier.adapter.evidence
    names, contents, stored_labels = zip(*parse_inputs(points, channels, evidence), strict=True)
    if is_scene_request(classifier, target, labels, len(names)):
        requests = split_scene_requests(target, labels, len(names))

        def load_row(row: int, content: Content) -> Sample:
            return load_scene(classifier, names[row], content, *requests[row], up, seed)

        return list(
            map(LazySample, names, bind_arguments(classifier, contents, load_row), strict=True)
        )
    if getattr(labels, "ndim", 0) == 2:
        labels = parse_labels(labels, len(names), evidence)
    elif labels is not None:
        evidence.add("classes")
    resolve = partial(resolve_target, classifier, up=up, seed=seed)
    targets = _resolve_for_each(target, len(names), resolve)
    kinds = {type(target or PREDICTION) for target in targets}
    require(len(kinds) == 1, "Every input must have the same kind of target.")
    class_names = classifier.adapter.class_names
    to_index = partial(preprocessing.resolve_class_index, class_names=class_names)
    classes = _resolve_for_each(stored_labels if labels is None else labels, len(names), to_index)

    def load(row: int, content: Content) -> Sample:
        sample = load_sample(classifier, names[row], content, targets[row], up, seed, parts)
        has_label = classes[row] is not None and (targets[row] or PREDICTION).kind == "class"
        return replace(sample, label=classes[row]) if has_label else sample

    return list(map(LazySample, names, bind_arguments(classifier, contents, load), strict=True))


def prepare_samples(classifier: Classifier, points: Any, *args: Any, **kwargs: Any) -> list[Sample]:
    """Return the samples of `open_samples`, loaded."""
    return [sample.load() for sample in open_samples(classifier, points, *args, **kwargs)]


def load_sample(
    classifier: Classifier,
    name: str,
    content: Content,
    target: Target | None,
    up: Axis | None,
    seed: int,
    parts: bool = False,
) -> Sample:
    """Return one input as the model takes it, with a resolved target."""
    card = classifier.card
    if isinstance(content, Sample):
        return content if target is None else replace(content, target=target)
    if isinstance(target, Region):
        return load_scene(classifier, name, content, target, None, up, seed)
    require(not (card and card.block), "`ModelCard(block=...)` needs `target=Region(...)`.")
    if isinstance(content, Path):
        shape = preprocessing.read_model_input(classifier, content, up, seed, target, parts)
        try:
            sample = preprocessing.preprocess_shape(card, name, shape, seed)
            preprocessing.check_frame(classifier, shape, target, seed)
        except PointLensError as error:
            raise PointLensError(f"{content}: {error}") from error
    else:
        if up and card and card.up_axis and FEATURES in content.channels:  # they cannot be rotated
            content = preprocessing.drop_unused_channels(classifier, content)
        sample = preprocessing.preprocess_cloud(card, name, content, up, seed)
        if card and (card.num_points or card.up_axis):  # such a card prepares foreign inputs
            preprocessing.check_frame(
                classifier, preprocessing.to_shape(card, content, up), target, seed
            )
    return replace(sample, target=target)


def resolve_target(
    classifier: Classifier, target: Any, up: Axis | None, seed: int
) -> Target | None:
    """Convert class names to indices, and a reference shape to its embedding."""
    resolve = partial(preprocessing.resolve_class_index, class_names=classifier.adapter.class_names)
    if classifier.returns_values and not isinstance(target, Target):
        return Value(resolve(target or 0))
    if isinstance(target, Similarity):
        return Similarity(_compute_reference_vector(classifier, target, up, seed))
    if isinstance(target, Versus):
        first = PREDICTED if target.index in (None, PREDICTED) else resolve(target.index)
        require(first != resolve(target.versus), f"{target.versus!r} cannot be versus itself.")
        return Versus(first, resolve(target.versus))
    return target if target is None or isinstance(target, Target) else ClassTarget(resolve(target))


def _compute_reference_vector(
    classifier: Classifier, target: Similarity, up: Axis | None, seed: int
) -> Tensor:
    reference = target.reference
    if not (isinstance(reference, str | os.PathLike | dict) or hasattr(reference, "pos")):
        reference = torch.as_tensor(reference).detach().squeeze()
        if reference.dim() == 1:
            require(reference.isfinite().all() and reference.any(), "The reference is zero or NaN.")
            return reference.float()
    samples = open_samples(classifier, reference, Embedding(), up=up, seed=seed)
    require(len(samples) == 1, f"Similarity takes one reference, not {len(samples)}.")
    with classifier.session(seed):
        return classifier.predict([samples[0].load().cloud], Embedding())[0].cpu()


def _resolve_for_each(values: Any, count: int, resolve: Callable[[Any], Any]) -> list[Any]:
    """Return `count` resolved values, from one value for all inputs or one for each."""
    plain = values.tolist() if isinstance(values, np.ndarray | Tensor) else values
    if isinstance(plain, str) or not isinstance(plain, Sequence):
        return [resolve(plain)] * count
    require(len(plain) == count, f"Got {len(plain)} classes for {count} shapes.")
    return [None if value is None else resolve(value) for value in plain]
