"""Shapes packed for the page's 3-D viewer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from explainers.results import ExplainedShape, Heatmap
from point_geometry.boxes import BOX_EDGES
from saliency_reports.figures import colours
from saliency_reports.figures.cards import Thumbnail
from saliency_reports.figures.coordinates import get_region_points, to_display_frame
from saliency_reports.figures.renderer import NO_VALUE_COLOUR, Renderer
from saliency_reports.figures.style import Style
from saliency_reports.html.packing import pack
from saliency_reports.html.surfaces import (
    MappedSurface,
    build_mapped_surface,
    compute_splat_factors,
    to_unit_sphere,
)
from saliency_reports.names import sanitize_text
from saliency_reports.replay import Replay, build_replays
from saliency_reports.text import captions, report_text

MAX_VIEWS, LARGE_RUN_VIEWS = 80, 24
MAX_BYTES = 20_000_000
FACES_PER_PAGE = 600_000
FACES_PER_VIEW = (12_000, 80_000)
"""The minimum and maximum face budget of one view."""
GRID_STEPS = 2048
"""Quantisation steps per unit radius, which is finer than a screen's pixels."""
WEIGHT_STEPS = 100_000
_NO_VALUE, _REGION = colours.PALETTE_SIZE, colours.PALETTE_SIZE + 1  # rows appended to a palette
_POINT_RADIUS = 0.75  # divided by the square root of the point count

type Json = dict[str, Any]


class View(NamedTuple):
    name: str
    packed: str


def count_views(shape_count: int) -> int:
    """Return how many shapes the report selects for 3-D views, apart from those in findings."""
    return shape_count if shape_count <= MAX_VIEWS else LARGE_RUN_VIEWS


def compute_face_budget(view_count: int) -> int:
    return int(np.clip(FACES_PER_PAGE / max(view_count, 1), *FACES_PER_VIEW))


def format_target_key(heatmap: Heatmap) -> str:
    return "-".join(str(index) for index in heatmap.target_key if index is not None)


def _quantise(values: np.ndarray, steps: int = GRID_STEPS) -> np.ndarray:
    return np.rint(values * steps).astype(np.int32)


def _to_palette_rows(heatmap: Heatmap, values: np.ndarray, in_region: np.ndarray) -> np.ndarray:
    rows = colours.to_palette_indices(values, heatmap.signed).astype(int)
    return np.select([in_region, np.isnan(values)], [_REGION, _NO_VALUE], rows)


def extend_palette(palette: np.ndarray) -> np.ndarray:
    return np.vstack([palette, NO_VALUE_COLOUR, colours.REGION_COLOUR])


def _serialise_replay(replay: Replay, heatmap: Heatmap, caption: str) -> Json:
    return {
        "fractions": replay.fractions.tolist(),
        "scores": [float(score) if np.isfinite(score) else None for score in replay.scores],
        "texts": [captions.format_score(s, heatmap.is_probability) for s in replay.scores],
        "caption": caption,
        "codes": replay.codes.T,
        "weights": _quantise(replay.weights, WEIGHT_STEPS),
        "levels": replay.weights.shape[1],
    }


def _serialise_heatmap(
    shape: ExplainedShape, heatmap: Heatmap, class_names: Sequence[str], colormap: str
) -> Json:
    describe = {"deletion": captions.describe_deletion, "insertion": report_text.describe_insertion}
    protocols: Json = {}
    for protocol, replays in build_replays(shape, heatmap).items():
        gap = captions.format_score(heatmap.curves[protocol].gap, heatmap.is_probability)
        protocols[protocol] = {"gap": gap} | {
            kind: _serialise_replay(replay, heatmap, describe[kind](heatmap, class_names, protocol))
            for kind, replay in replays.items()
        }
    values = shape.sampled_saliency(heatmap)
    measure = "probability" if heatmap.is_probability else "score"
    return {
        "method": sanitize_text(heatmap.method),
        "target": format_target_key(heatmap),
        "geometry": 0,
        "role": report_text.ROLE_LABELS[heatmap.role],
        "warning": captions.get_warning_label(heatmap),
        "constant": heatmap.constant,
        "isProbability": heatmap.is_probability,
        "measure": measure if heatmap.versus is None else "log-odds",
        "indices": _to_palette_rows(heatmap, values, np.arange(len(values)) >= len(shape.points)),
        "palette": extend_palette(colours.get_heatmap_palette(heatmap, colormap)),
        "barLabels": colours.get_colour_bar_labels(heatmap, class_names),
        "signNote": report_text.describe_sign(heatmap, class_names),
        "caption": captions.describe_deletion(heatmap, class_names),
        "reliability": captions.describe_reliability(heatmap),
        "protocols": protocols,
    }


def _serialise_geometry(renderer: Renderer, mapped: MappedSurface) -> Json:
    shape, geometry, surface = renderer.shape, renderer.geometry, mapped.surface
    samples = to_display_frame(shape, np.concatenate([shape.points, get_region_points(shape)]))
    levels = to_display_frame(shape, shape.points[None] if shape.pyramid is None else shape.pyramid)
    arrays = {"positions": _quantise(surface.vertices), "nearest": mapped.nearest}
    if len(surface.faces):
        arrays["faces"] = surface.faces
    if mapped.colours is not None:
        arrays["paleColours"] = _quantise((1 + mapped.colours) / 2, 255)
    if surface.is_dense:
        arrays["splats"] = _quantise(compute_splat_factors(surface.vertices))
    elif surface.radii is not None:
        arrays["radii"] = _quantise(surface.radii)
    edges = geometry.samples[:0] if geometry.box is None else geometry.box[BOX_EDGES]
    radius = np.linalg.norm(geometry.samples - geometry.samples.mean(0), axis=1).max()
    point_radius = _POINT_RADIUS / np.sqrt(len(samples))
    if geometry.is_outdoors and surface.radii is not None:
        point_radius = surface.radii.max()
    return {
        "count": len(shape.points),
        "levels": _quantise(to_unit_sphere(levels, samples)),
        "region": _quantise(to_unit_sphere(samples[len(shape.points) :], samples)),
        "surface": arrays,
        "pointRadius": float(point_radius),
        "boxEdges": _quantise(to_unit_sphere(edges.reshape(-1, 3), geometry.samples)),
        "scaleBar": {"length": float(radius), "unit": geometry.unit} if geometry.is_scene else None,
    }


def _describe_target(shape: ExplainedShape, heatmap: Heatmap, class_names: Sequence[str]) -> str:
    roles = {shape.label: "True", shape.predicted: "Predicted"}
    role = "Why" if heatmap.signed else roles.get(heatmap.target, "Chosen")
    return f"{role} {captions.describe_target(heatmap, class_names)}"


def serialise_view(
    shape: ExplainedShape,
    class_names: Sequence[str],
    colormap: str,
    max_faces: int,
    regions: Mapping[str, Thumbnail] | None = None,
) -> Json:
    """Return the viewer's data. Each of `regions` becomes a panel that a link opens by its key."""
    regions, renderer = regions or {}, Renderer(shape, Style())
    masks = [
        Heatmap("finding", shape.target, region.region_mask, np.empty(0), {}, 0)
        for region in regions.values()
    ]
    heatmaps = [*shape.heatmaps, *masks]
    mapped = build_mapped_surface(renderer, heatmaps, max_faces)
    in_region = (mapped.nearest >= len(shape.points)) & ~np.isnan(mapped.values[:, 0])
    entries = [
        _serialise_heatmap(shape, heatmap, class_names, colormap)
        | {"surfaceIndices": _to_palette_rows(heatmap, values, in_region)}
        for heatmap, values in zip(heatmaps, mapped.values.T, strict=True)
    ]
    for entry, (key, region) in zip(entries[len(shape.heatmaps) :], regions.items(), strict=True):
        entry["regionKey"], entry["palette"] = key, extend_palette(region.region_palette)
        entry["caption"] = f"The finding’s region is {'blue' if region.opposes else 'red'}."
        entry["camera"] = renderer.select_camera([region.region_mask])._asdict()
    targets = {
        format_target_key(h): _describe_target(shape, h, class_names) for h in shape.heatmaps
    }
    return {
        "prediction": captions.describe_prediction(shape, class_names),
        "camera": renderer.camera._asdict(),
        "targets": list(targets.items()),
        "geometries": [_serialise_geometry(renderer, mapped)],
        "heatmaps": entries,
    }


def pack_views(views: Iterable[tuple[str, Json]]) -> list[View]:
    """Pack named `views` until they exceed `MAX_BYTES`, and at least one."""
    packed: list[View] = []
    size = 0
    for name, view in views:
        size += len(text := pack(view))
        if packed and size > MAX_BYTES:
            break
        packed.append(View(sanitize_text(name), text))
    return packed
