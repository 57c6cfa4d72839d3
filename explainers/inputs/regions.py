"""From a scene and its regions to the points that a segmenter receives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from explainers.adapters.classifier import Classifier
from explainers.inputs.preprocessing import preprocess_shape, resolve_class_index
from explainers.inputs.sample import Sample
from explainers.scenes.segments import SegmentTarget, predict_points, require_surroundings
from explainers.targets import PREDICTED, Region
from point_geometry import AXES, MIN_POINTS, Cloud, SampledShape, Shape
from point_geometry.card import ModelCard
from point_geometry.cloud import REGION, SCENE_POSITION
from point_geometry.sampling import to_float32
from pointlens.utils.errors import require

MAX_OBJECT_POINTS = 8192
"""One region of a cloud up to this size is explained with all other points as its context."""
MAX_SCENE_POINTS = 2_000_000
MIN_BLOCK_POINTS = 100  # emptier columns are skipped when a class or an error is searched for


def wrap_scan(name: str, shape: Shape) -> Sample:
    """Return the finite points of `shape` as they are."""
    count = int(shape.valid.sum())
    require(
        MIN_POINTS <= count <= MAX_SCENE_POINTS,
        f"{name} has {count:,} finite points; expected {MIN_POINTS} to {MAX_SCENE_POINTS:,}.",
    )
    points = shape.vertices[shape.valid]
    channels = {key: values[shape.valid] for key, values in shape.channels.items()}
    cloud = Cloud.from_arrays(to_float32(points), channels)
    return Sample(name, cloud, shape.up, source=SampledShape(shape, cloud, points), frame="given")


def build_region_sample(
    classifier: Classifier,
    name: str,
    shape: Shape,
    regions: Sequence[Region],
    truth: np.ndarray | None,
    seed: int,
) -> Sample:
    """Return the model's input, with a target that holds the regions' masks over its points.

    Args:
        classifier: A segmenter.
        name: Of the input.
        shape: The whole input.
        regions: Over `shape`. If there are none, `truth` selects the wrongly labelled segments.
        truth: A class index for each vertex of `shape`.
        seed: For sampling.
    """
    card = classifier.card or ModelCard()
    indices = [
        PREDICTED if region.label is None else resolve_class_index(region.label, card.class_names)
        for region in regions
    ]
    masks = [_get_region_mask(shape, region) for region in regions]
    # The truth and the masks follow the points through sampling as the columns of one channel.
    columns = [np.full(len(shape.vertices), -1) if c is None else c for c in (truth, *masks)]
    marked = replace(shape, channels={**shape.channels, REGION: np.stack(columns, 1, dtype="i4")})
    if not card.block:
        sample = _preprocess_scene(card, name, marked, seed)
    elif known := [mask for mask in masks if mask is not None]:
        centre = shape.vertices[np.any(known, 0)].mean(0)
        sample = _build_block_sample(card, name, marked, centre, seed)
    else:
        centres = _iterate_block_centres(shape, card.block)
        blocks = (_build_block_sample(card, name, marked, centre, seed) for centre in centres)
        sample = max(blocks, key=lambda block: _rate_block(classifier, block, indices, seed))
    assert sample.source is not None
    channels = dict(sample.cloud.channels)
    sampled_truth, *sampled = channels.pop(REGION).T
    require(
        all(column.any() for column in sampled),
        "None of a region's points reach the model. Choose a larger region, or one in each block.",
    )
    regions = [
        Region(None if mask is None else column > 0, r.label, index=index, interior=r.interior)
        for r, mask, column, index in zip(regions, masks, sampled, indices, strict=True)
    ]
    cloud = replace(sample.cloud, channels=channels)
    sample = replace(sample, cloud=cloud, source=replace(sample.source, shape=shape, cloud=cloud))
    is_scene = card.block or len(cloud.index) > MAX_OBJECT_POINTS or len(regions) != 1
    if is_scene or regions[0].interior:
        return replace(
            sample, target=SegmentTarget(regions, None if truth is None else sampled_truth)
        )
    return _split_region(classifier, sample, regions[0], seed)


def _split_region(classifier: Classifier, sample: Sample, region: Region, seed: int) -> Sample:
    """Return the surroundings as the cloud to explain, with the region's own points beside them."""
    assert sample.source is not None
    inside = region.mask
    if inside is None:
        inside = (
            predict_points(classifier, sample.cloud, seed).argmax(1).cpu().numpy() == region.index
        )
        require(inside.any(), f"The model finds no {region.label!r} in {sample.name}.")
    require_surroundings(inside)
    order, free_count = np.argsort(inside, kind="stable"), int((~inside).sum())
    cloud = replace(sample.cloud, channels={**sample.cloud.channels, REGION: inside[:, None]})[
        order
    ]
    return replace(
        sample,
        cloud=cloud[:free_count],
        region=cloud[free_count:],
        source=replace(
            sample.source, cloud=cloud, source_points=sample.source.source_points[order]
        ),
        target=replace(region, mask=None),
    )


def _get_region_mask(shape: Shape, region: Region) -> np.ndarray | None:
    if region.centre is not None:
        require(region.radius and len(region.centre) == 3, "Give a centre as x, y, z and a radius.")
        inside = np.linalg.norm(shape.vertices - region.centre, axis=1) <= float(region.radius or 0)
    elif region.mask is not None:
        inside = torch.as_tensor(region.mask).cpu().numpy().squeeze()
        require(
            inside.shape == (len(shape.vertices),) and np.isin(inside, (0, 1)).all(),
            f"The region's mask must hold a boolean for each of {len(shape.vertices)} points.",
        )
    else:
        require(region.label is not None, "Give Region a mask, a centre and a radius, or a class.")
        return None
    inside = inside.astype(bool) & shape.valid
    require(inside.any(), "The region holds no point.")
    return inside


def _preprocess_scene(card: ModelCard, name: str, shape: Shape, seed: int) -> Sample:
    is_rotated = card.up_axis and shape.up not in (None, card.up_axis)
    if card.num_points or card.frame == "unit" or is_rotated or shape.faces is not None:
        return preprocess_shape(card, name, shape, seed)
    return wrap_scan(name, replace(shape, up=shape.up or card.up_axis))


def _get_ground_axes(shape: Shape) -> list[int]:
    require(shape.up, "A block is an upright column, so say which axis is up, with `up=...`.")
    return [axis for axis in range(3) if AXES[axis] != shape.up]


def _iterate_block_centres(shape: Shape, width: float) -> Iterator[np.ndarray]:
    """Yield the centres of the blocks that tile the scene."""
    ground, points = _get_ground_axes(shape), shape.vertices[shape.valid]
    low = points.min(0)
    cells, counts = np.unique((points - low)[:, ground] // width, axis=0, return_counts=True)
    for cell in cells[counts >= min(MIN_BLOCK_POINTS, int(counts.max()))]:
        centre = low.copy()
        centre[ground] += (cell + 0.5) * width
        yield centre


def _build_block_sample(
    card: ModelCard, name: str, shape: Shape, centre: np.ndarray, seed: int
) -> Sample:
    """Return the model's input for the upright column around `centre`."""
    ground, points = _get_ground_axes(shape), shape.vertices[shape.valid]
    offsets = np.abs(shape.vertices[:, ground] - centre[ground])
    covered = (offsets <= (card.block or 0) / 2).all(1) & shape.valid
    low, channels = points.min(0), dict(shape.channels)
    if SCENE_POSITION in card.channels:
        fractions = (shape.vertices - low) / np.ptp(points, axis=0).clip(1e-30)
        channels[SCENE_POSITION] = fractions.astype(np.float32)
    origin = low.copy()  # the middle of the column, on the floor
    origin[ground] = centre[ground]
    moved = np.where(covered[:, None], shape.vertices - origin, np.nan)
    block = replace(shape, vertices=moved, channels=channels)
    sample = preprocess_shape(card, name, block, seed)
    assert sample.source is not None
    source = SampledShape(shape, sample.cloud, sample.source.source_points + origin, covered)
    return replace(sample, source=source)


def _rate_block(classifier: Classifier, block: Sample, indices: Sequence[int], seed: int) -> float:
    """Return how much of the classes `indices`, or without any how many errors, a block holds."""
    probabilities = predict_points(classifier, block.cloud, seed).cpu().numpy()
    predicted, truth = probabilities.argmax(1), block.cloud.channels[REGION][:, 0]
    if not indices:
        return ((predicted != truth) & (truth >= 0) & (truth < probabilities.shape[1])).sum()
    confidences = probabilities.max(1) * np.isin(predicted, indices)
    # Where a class fills its block, as a floor does, too little is left to explain it with.
    return min(np.square(confidences).sum(), (confidences == 0).sum())
