"""Deletion of a map's most important points, as a figure and as an animation."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from explainers.results import Curves, Explanation, Heatmap
from pointlens.utils.atomic import write_atomically
from pointlens.utils.errors import require
from saliency_reports.figures.canvas import Canvas, Polyline
from saliency_reports.figures.charts import compute_score_range, draw_chart, draw_legend
from saliency_reports.figures.heatmap import make_colour_bars, make_warnings, select_heatmap
from saliency_reports.figures.layout import Panel, PanelRow, Text, compose_figure
from saliency_reports.figures.renderer import Renderer
from saliency_reports.figures.scenes import draw_close_up
from saliency_reports.figures.style import Style
from saliency_reports.replay import build_replays
from saliency_reports.text.captions import describe_target

_MAX_FRACTION = 0.5
_FRAME_MS, _PAUSE_MS = 350, 1600
_LINE_COLOURS = ("#e4572e", "#8a919e")  # most and least important points first


def _get_dropping_curves(heatmap: Heatmap) -> Curves:
    require(
        "dropping" in heatmap.curves,
        'This map was not scored by dropping points. Pass `protocols=["dropping"]`.',
    )
    return heatmap.curves["dropping"]


def _format_score(heatmap: Heatmap, score: float) -> str:
    return f"{score:.0%}" if heatmap.is_probability else f"{score:.3g}"


def _describe_score(heatmap: Heatmap, class_names: Sequence[str]) -> str:
    prefix = "log-odds of " if heatmap.signed else "confidence in " * heatmap.is_probability
    return prefix + describe_target(heatmap, class_names)


def _get_extreme_names(heatmap: Heatmap) -> tuple[str, str]:
    return ("Reddest", "Bluest") if heatmap.signed else ("Most important", "Least important")


def _make_footer(heatmap: Heatmap, caption: str | None) -> list[Text]:
    return make_warnings(heatmap, 17) + ([Text(caption, 17)] if caption else [])


def picture_cuts(
    result: Explanation,
    method: str | Heatmap | None = None,
    shape: int | str = 0,
    *,
    caption: str | None = None,
    **style: Any,
) -> Image.Image:
    """Draw a heatmap, and the shape without its most and without its least important points.

    The step shown is the first that loses the class, or else the lowest score within half of the
    points. Every score was measured.

    Args:
        result: The return value of `explain`, scored under the `dropping` protocol.
        method: A method name, by default the first; or one of the shape's `heatmaps`.
        shape: A shape's name, or its index in `result.shapes`.
        caption: Text for the footer.
        style: The fields of `Style`.

    Returns:
        A Pillow image, as from `picture`.
    """
    selected, heatmap = select_heatmap(result, method, shape)
    curves, options = _get_dropping_curves(heatmap), Style(**style)
    lowest = 1 + int(curves.deletion[curves.fractions <= _MAX_FRACTION][1:].argmin())
    step = min((heatmap.is_probability and curves.min_deletion_step) or lowest, lowest)
    renderer, replays = Renderer(selected, options), build_replays(selected, heatmap)["dropping"]
    title = "What the model relies on" if heatmap.relied_on else "The whole shape"
    views = [(renderer.render_heatmap(heatmap), title, curves.deletion[0])]
    steps = (replays["deletion"], step), (replays["insertion"], -1 - step)
    for (replay, index), name in zip(steps, _get_extreme_names(heatmap), strict=True):
        image = renderer.render_subset(heatmap, replay.codes[:, index])
        views.append((image, f"{name} {curves.fractions[step]:.0%} removed", replay.scores[index]))
    meaning = Text(_describe_score(heatmap, result.class_names), 21, "muted")
    panels = [
        Panel(
            draw_close_up(renderer, image),
            [Text(text, 27)],
            [Text(_format_score(heatmap, value), 42, bold=True), meaning],
        )
        for image, text, value in views
    ]
    bars = make_colour_bars(heatmap, result.class_names, options, 21)
    footer = _make_footer(heatmap, caption)
    return compose_figure([PanelRow(panels)], options, colour_bars=bars, footer=footer).to_picture()


def _draw_progress_chart(heatmap: Heatmap, step: int, last: int, style: Style) -> Canvas:
    """Chart the scores up to `step`, removing the most and the least important points first."""
    curves, text_size = heatmap.curves["dropping"], max(style.size // 30, 1)
    scores = np.stack([curves.deletion, curves.insertion[::-1]])[:, : last + 1]
    lines = [
        Polyline(np.column_stack([curves.fractions[: step + 1], row[: step + 1]]), colour, 3)
        for row, colour in zip(scores, _LINE_COLOURS, strict=True)
    ]
    end = curves.fractions[last]
    x_ticks = {0: "0%", end / 2: "points removed", end: f"{end:.0%}"}
    y_ticks = {score: _format_score(heatmap, score) for score in compute_score_range(scores)}
    chart = draw_chart(lines, x_ticks, y_ticks, style, text_size)
    names = [f"{name} first" for name in _get_extreme_names(heatmap)]
    entries = list(zip(names, _LINE_COLOURS, (False, False), strict=True))
    chart.paste(draw_legend(entries, style.size, style, text_size), text_size, chart.height)
    chart.height = style.size
    return chart


def save_animation(
    result: Explanation,
    path: str | os.PathLike[str],
    method: str | Heatmap | None = None,
    shape: int | str = 0,
    *,
    caption: str | None = None,
    **style: Any,
) -> None:
    """Write a GIF of the shape losing its most important points, beside its score.

    Args:
        result: The return value of `explain`, scored under the `dropping` protocol.
        path: The output file. It gets a frame for each scored step, up to half of the points or
            until the class is lost.
        method: A method name, by default the first; or one of the shape's `heatmaps`.
        shape: A shape's name, or its index in `result.shapes`.
        caption: Text for the footer.
        style: The fields of `Style`.
    """
    require(Path(path).suffix.lower() == ".gif", f"path must end in .gif, but is {path}.")
    selected, heatmap = select_heatmap(result, method, shape)
    curves, options = _get_dropping_curves(heatmap), Style(**style)
    require(options.background, "background cannot be None, as a GIF has no alpha channel.")
    renderer = Renderer(selected, options)
    replay = build_replays(selected, heatmap)["dropping"]["deletion"]
    lost_step = (heatmap.is_probability and curves.min_deletion_step) or 0
    last = max(lost_step, int((curves.fractions <= _MAX_FRACTION).sum()) - 1)
    bars = make_colour_bars(heatmap, result.class_names, options, 16)
    meaning, footer = _describe_score(heatmap, result.class_names), _make_footer(heatmap, caption)
    frames = []
    for step in range(last + 1):
        removed = f"{_get_extreme_names(heatmap)[0]} {curves.fractions[step]:.0%} removed"
        image = renderer.render_subset(heatmap, replay.codes[:, step])
        score = Text(f"{_format_score(heatmap, curves.deletion[step])} {meaning}", 22, bold=True)
        panels = [
            Panel(image, [Text(removed if step else "The whole shape", 22)]),
            Panel(_draw_progress_chart(heatmap, step, last, options), [score]),
        ]
        figure = compose_figure([PanelRow(panels)], options, colour_bars=bars, footer=footer)
        frames.append(figure.to_image())
    # A shared palette prevents flicker.
    reference = Image.fromarray(np.concatenate([frames[0], frames[-1]]))
    palette = reference.quantize(method=Image.Quantize.MAXCOVERAGE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    durations = [_PAUSE_MS, *[_FRAME_MS] * (last - 1), _PAUSE_MS]
    with write_atomically(Path(path)) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
