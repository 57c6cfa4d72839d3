"""Figures of the perturbed clouds that were scored."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image

from explainers.constants import PROTOCOLS, Protocol
from explainers.results import ExplainedShape, Heatmap
from point_geometry.frames import Axis
from pointlens.utils.errors import require
from saliency_reports.figures.cameras import DEFAULT_CAMERA, Camera
from saliency_reports.figures.colours import DEFAULT_COLORMAP, apply_palette, get_heatmap_palette
from saliency_reports.figures.coordinates import (
    append_region,
    get_region_points,
    rotate_to_z_up,
    to_display_frame,
)
from saliency_reports.figures.heatmap import make_shared_colour_bars
from saliency_reports.figures.layout import PRINT_TEXT_SCALE, Panel, PanelRow, Text, compose_figure
from saliency_reports.figures.renderer import Renderer
from saliency_reports.figures.style import Style
from saliency_reports.figures.surfaces import Surface
from saliency_reports.replay import build_replays
from saliency_reports.text.captions import describe_prediction, describe_target, get_warning_label

# One hue, so that shading by height is not mistaken for saliency.
_LOW_COLOUR, _HIGH_COLOUR = np.array([58, 116, 178]), np.array([160, 208, 240])
_POINT_SIZE = 0.7
_STRIP_SIZE, _LEVEL_SIZE, _LEVEL_COLUMNS = 280, 240, 6


def _render_cloud(
    points: np.ndarray, colours: np.ndarray, bounds: np.ndarray, camera: Camera, size: int
) -> Image.Image:
    """Render `points` as spheres, in a view that is fitted to the points `bounds`."""
    surface = Surface.from_points(points, _POINT_SIZE, reconstruct=False)
    buffer = surface.render(camera.fit(bounds.reshape(-1, 3), size))
    return buffer.to_image(buffer.blend(colours))


def _colour_by_height(points: np.ndarray) -> np.ndarray:
    height = points[:, 2:] - points[:, 2].min()
    return _LOW_COLOUR + (_HIGH_COLOUR - _LOW_COLOUR) * height / (height.max() or 1)


def render_points(points: np.ndarray, up: Axis | None, size: int) -> Image.Image:
    """Render `(N, 3)` `points` with no map, as an RGBA image of `size` pixels."""
    points = rotate_to_z_up(np.asarray(points, np.float64), up)
    return _render_cloud(points, _colour_by_height(points), points, DEFAULT_CAMERA, size)


def save_smoothing_sequence(pyramid: np.ndarray, up: Axis | None, stem: Path | str) -> None:
    """Write each level of a smoothing pyramid, at one scale.

    Args:
        pyramid: `(11, N, 3)` positions.
        up: Their up axis, or None for y.
        stem: The output path, without `.png` and `.pdf`.
    """
    levels = rotate_to_z_up(np.asarray(pyramid, np.float64), up)
    colours = _colour_by_height(levels[0])
    panels = [
        Panel(
            _render_cloud(points, colours, levels, DEFAULT_CAMERA, _LEVEL_SIZE),
            below=[Text(f"Level {level}" if level else "Original")],
        )
        for level, points in enumerate(levels)
    ]
    rows = [PanelRow(row) for row in batched(panels, _LEVEL_COLUMNS, strict=False)]
    compose_figure(rows, Style(), text_scale=PRINT_TEXT_SCALE).save_png_and_pdf(stem)


def _render_smoothed(renderer: Renderer, heatmap: Heatmap, points: np.ndarray) -> Image.Image:
    shape, style = renderer.shape, renderer.style
    bounds = np.concatenate([*np.asarray(shape.pyramid), get_region_points(shape)])
    palette = get_heatmap_palette(heatmap, style.colormap)
    colours = apply_palette(heatmap.saliency, palette, heatmap.signed)
    cloud = append_region(shape, to_display_frame(shape, points), colours)
    return _render_cloud(*cloud, to_display_frame(shape, bounds), renderer.camera, style.size)


def _render_strip_row(
    renderer: Renderer, heatmap: Heatmap, protocol: Protocol
) -> Iterator[tuple[Image.Image, str]]:
    """Yield each cell's image and caption."""
    shape, is_smoothing = renderer.shape, protocol == "smoothing"
    curves, replays = heatmap.curves[protocol], build_replays(shape, heatmap)[protocol]
    pyramid = np.asarray(shape.pyramid)
    if is_smoothing:
        yield _render_smoothed(renderer, heatmap, pyramid[0]), f"score {curves.deletion[0]:.2f}"
    else:
        yield renderer.render_heatmap(heatmap), f"score {curves.deletion[0]:.2f}"
    for replay, step, state in (
        (replays["deletion"], curves.min_deletion_step, "smoothed" if is_smoothing else "removed"),
        (replays["insertion"], curves.min_insertion_step, "intact"),
    ):
        if step is None:
            yield Image.new("RGBA", (_STRIP_SIZE, _STRIP_SIZE)), "never reached"
            continue
        caption = f"{replay.fractions[step]:.0%} {state}: {replay.scores[step]:.2f}"
        if is_smoothing:
            yield _render_smoothed(renderer, heatmap, replay.cloud(pyramid, step)), caption
        else:
            yield renderer.render_subset(heatmap, replay.codes[:, step]), caption
    if is_smoothing:
        yield _render_smoothed(renderer, heatmap, pyramid[-1]), f"score {curves.deletion[-1]:.2f}"


def get_scored_protocols(shape: ExplainedShape) -> list[Protocol]:
    return [p for p in PROTOCOLS if any(p in heatmap.curves for heatmap in shape.heatmaps)]


def save_strip(
    shape: ExplainedShape,
    class_names: Sequence[str],
    stem: Path | str,
    colormap: str = DEFAULT_COLORMAP,
    protocol: Protocol | None = None,
) -> None:
    """Write a row for each heatmap: the original, the least deletion and the least insertion.

    Args:
        shape: One of `result.shapes`.
        class_names: `result.class_names`.
        stem: The output path, without `.png` and `.pdf`.
        colormap: A Matplotlib name.
        protocol: By default `dropping`, if it was run. `smoothing` adds the fully smoothed shape.
    """
    scored = [name for name in get_scored_protocols(shape) if protocol in (None, name)]
    require(scored, f"{shape.name!r} has no such curves. Explain it with scoring on.")
    heatmaps = [heatmap for heatmap in shape.heatmaps if scored[0] in heatmap.curves]
    renderer = Renderer(shape, Style(colormap=colormap, size=_STRIP_SIZE))
    titles = ("Original", "Least deletion", "Least insertion", "Fully smoothed")
    rows: list[PanelRow] = []
    for heatmap in heatmaps:
        cells = zip(titles, _render_strip_row(renderer, heatmap, scored[0]), strict=False)
        panels = [
            Panel(image, [] if rows else [Text(title, 15)], [Text(caption)])
            for title, (image, caption) in cells
        ]
        target = Text(f"for {describe_target(heatmap, class_names)}", tone="muted")
        warning = Text(get_warning_label(heatmap) or "", tone="warning")
        rows.append(PanelRow(panels, left=[Text(heatmap.method, 15), target, warning]))
    compose_figure(
        rows,
        renderer.style,
        header=[Text(shape.name, 18), Text(describe_prediction(shape, class_names), tone="muted")],
        colour_bars=make_shared_colour_bars(heatmaps, class_names, colormap),
        text_scale=PRINT_TEXT_SCALE,
    ).save_png_and_pdf(stem)
