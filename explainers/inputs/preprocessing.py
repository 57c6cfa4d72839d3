"""From arrays, shapes and files to the points that a model receives.

Points reach the model as given, unless its card says otherwise. Only meshes must be sampled.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from explainers.adapters.classifier import Classifier
from explainers.inputs.parsing import get_stored_channels
from explainers.inputs.sample import Sample
from explainers.targets import PREDICTION, Target
from point_geometry import AXES, Axis, Cloud, Shape, read_shape, sample_shape
from point_geometry.batch import PointBatch
from point_geometry.card import DEFAULT_POINT_COUNT, ModelCard
from point_geometry.cloud import FEATURES, PART, SCENE_POSITION
from point_geometry.sampling import to_float32
from pointlens.utils.errors import PointLensError, require

MAX_UNSAMPLED_POINTS = 200_000
_SAMPLE_HINT = f"Set `ModelCard(num_points={DEFAULT_POINT_COUNT})` to have it sampled."


def preprocess_shape(card: ModelCard | None, name: str, shape: Shape, seed: int = 0) -> Sample:
    """Sample, rotate and normalise `shape`, each only as far as the card declares."""
    card = card or ModelCard()
    missing = [channel for channel in card.channels if channel not in shape.channels]
    require(
        not missing,
        f"The model needs {', '.join(missing)}, which {name} lacks."
        + " It is computed for the block around a Region." * (SCENE_POSITION in missing),
    )
    require(
        FEATURES not in shape.channels or shape.up in (None, card.up_axis or shape.up),
        f"{name} must be rotated, and normals would have to rotate with it. Name its further "
        "columns with `ModelCard(channels=...)`, or leave them out.",
    )
    count = card.num_points or DEFAULT_POINT_COUNT
    if shape.faces is None and card.num_points is None:
        count = _check_point_count(name, int(shape.valid.sum()))
    frame = card.frame or "given"
    sampled = sample_shape(
        shape,
        count,
        up=shape.up,
        model_up=card.up_axis,
        seed=seed,
        keep_coordinates=frame != "unit",
    )
    moved = Cloud.from_arrays(sampled.source_points, sampled.cloud.channels)
    sampled = replace(sampled, cloud=moved.move_to(sampled.points, moved.find_position_copy()))
    return Sample(name, sampled.cloud, card.up_axis or shape.up, source=sampled, frame=frame)


def preprocess_cloud(
    card: ModelCard | None,
    name: str,
    cloud: Cloud[np.ndarray],
    up: Axis | None = None,
    seed: int = 0,
) -> Sample:
    """Like `preprocess_shape`, for an array."""
    if card is None:
        return wrap_cloud(name, cloud, up)
    return preprocess_shape(card, name, to_shape(card, cloud, up), seed)


def wrap_cloud(name: str, cloud: Cloud[np.ndarray], up: Axis | None) -> Sample:
    """Return a sample of exactly these points."""
    points = cloud.positions
    require(np.isfinite(points).all(), f"{name} has NaN or infinite points. {_SAMPLE_HINT}")
    _check_point_count(name, len(points))
    return Sample(name, replace(cloud, positions=to_float32(points)), up, frame="given")


def to_shape(card: ModelCard | None, cloud: Cloud[np.ndarray], up: Axis | None) -> Shape:
    """Return the cloud as a shape. A point is missing where a channel that the card names is."""
    vertices = cloud.positions.astype(np.float64)
    for name in cloud.channels.keys() & set(card.channels if card else ()):
        vertices[~np.isfinite(cloud.channels[name]).all(1)] = np.nan
    return Shape(vertices, up=up, channels=cloud.channels)


def drop_unused_channels(classifier: Classifier, cloud: Cloud[np.ndarray]) -> Cloud[np.ndarray]:
    """Return the cloud without the unnamed columns, unless the model turns out to take them."""
    batch = PointBatch.pack([preprocess_cloud(classifier.card, "", cloud).cloud], classifier.device)
    with classifier.session():
        is_used = FEATURES in classifier.adapter.get_traits(batch).channels
    channels = {k: v for k, v in cloud.channels.items() if is_used or k != FEATURES}
    return replace(cloud, channels=channels)


def get_channels_to_read(card: ModelCard | None, parts: bool = False) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*(card.channels if card else ()), *[PART] * parts]))


def read_model_input(
    classifier: Classifier,
    path: Path,
    up: Axis | None,
    seed: int,
    target: Target | None,
    parts: bool = False,
) -> Shape:
    """Read a file with the model's channels. `up` overrides the format's convention."""
    card = classifier.card or ModelCard()
    shape = read_shape(path, get_stored_channels(get_channels_to_read(card, parts)))
    shape = replace(shape, up=up or shape.up)
    if shape.up is None and card.up_axis:
        options = {f'`up="{axis}"`': (card, replace(shape, up=axis)) for axis in AXES}
        has_classes = (target or PREDICTION).kind == "class"
        raise PointLensError(
            f"{path}: this format does not say which axis is up, and the wrong one misleads the "
            "model. Pass x, y or z as `up=...`."
            + (_predict_options(classifier, options, PREDICTION, seed)[1] if has_classes else "")
        )
    return shape


def check_frame(classifier: Classifier, shape: Shape, target: Target | None, seed: int) -> None:
    """Raise if the card declares no frame, and normalising `shape` would change the prediction."""
    card = classifier.card or ModelCard()
    if card.frame:
        return
    target = PREDICTION if target is None or target.kind == "class" else target
    options = {
        '`ModelCard(frame="given")`': (replace(card, frame="given"), shape),
        '`ModelCard(frame="unit")`': (replace(card, frame="unit"), shape),
    }
    (given, unit), text = _predict_options(classifier, options, target, seed)
    is_close = (given - unit).norm() <= 0.1 * torch.maximum(given.norm(), unit.norm())
    require(
        given.argmax() == unit.argmax() if target.kind == "class" else is_close,
        "The prediction depends on whether the points are kept as given, or centred and scaled to "
        f"the unit sphere. Say which the model was trained on.{text}",
    )


def resolve_class_index(value: int | str, class_names: Sequence[str] | None) -> int:
    """Return the index of the class with this name or, failing that, this number."""
    if isinstance(value, str) and class_names and value in class_names:
        return class_names.index(value)
    expected = f"one of {', '.join(class_names)}" if class_names else "a class number"
    require(
        str(value).isdecimal() and (not class_names or int(value) < len(class_names)),
        f"There is no class {value!r}; expected {expected}.",
    )
    return int(value)


def _check_point_count(name: str, count: int) -> int:
    require(
        count <= MAX_UNSAMPLED_POINTS,
        f"{name} has {count:,} points, and the limit is {MAX_UNSAMPLED_POINTS:,}. {_SAMPLE_HINT} "
        "For a scene, use `Detector(model)` or `target=Region(...)`.",
    )
    return count


def _predict_options(
    classifier: Classifier, options: dict[str, tuple[ModelCard, Shape]], target: Target, seed: int
) -> tuple[torch.Tensor, str]:
    """Return the scores under each way to preprocess an input, and a line of text for each."""
    samples = (preprocess_shape(card, "The input", shape, seed) for card, shape in options.values())
    with classifier.session(seed):
        scores = classifier.predict([sample.cloud for sample in samples], target)
    names = classifier.get_score_names(target, scores.shape[1])
    lines = (
        f"\n  {option}: {names[min(int(row.argmax()), len(names) - 1)]} ({row.max():.2f})"
        for option, row in zip(options, scores, strict=True)
    )
    return scores, " The model would predict:" + "".join(lines)
