"""Line charts as figure panels. Forty Matplotlib `Axes` would take seconds to lay out."""

from collections.abc import Mapping, Sequence

import numpy as np

from saliency_reports.figures.canvas import Canvas, Label, Polyline
from saliency_reports.figures.colours import BORDER_COLOUR
from saliency_reports.figures.fonts import measure_text, shorten_text
from saliency_reports.figures.style import Style

_MAX_LEGEND_TEXT_WIDTH = 22  # in font sizes


def draw_chart(
    lines: Sequence[Polyline],
    x_ticks: Mapping[float, str],
    y_ticks: Mapping[float, str],
    style: Style,
    text_size: int,
) -> Canvas:
    """Draw `lines`, given in data coordinates, on axes that span the first to the last tick."""
    canvas = Canvas(style.size, round(0.85 * style.size))
    left, right = 3.2 * text_size, canvas.width - 1.5 * text_size
    top, bottom = 0.5 * text_size, canvas.height - 1.6 * text_size
    (x_min, *_, x_max), (y_min, *_, y_max) = x_ticks, y_ticks
    scale = np.array([(right - left) / (x_max - x_min), (top - bottom) / (y_max - y_min)])
    frame = np.array([(left, top), (left, bottom), (right, bottom), (right, top), (left, top)])
    canvas.lines.append(Polyline(frame, BORDER_COLOUR, text_size / 12))
    for line in lines:
        points = line.points[np.isfinite(line.points).all(1)] - (x_min, y_min)
        canvas.lines.append(line._replace(points=points * scale + (left, bottom)))
    colour = style.text_colours["muted"]
    for value, text in x_ticks.items():
        x = left + (value - x_min) * scale[0]
        canvas.labels.append(Label(x, bottom + 1.2 * text_size, text, text_size, colour, "center"))
    for value, text in y_ticks.items():
        y = bottom + (value - y_min) * scale[1] + text_size / 3
        canvas.labels.append(Label(left - text_size / 3, y, text, text_size, colour, "right"))
    return canvas


def compute_score_range(scores: np.ndarray) -> tuple[float, float]:
    """Return (0, 1) if that holds all finite `scores`, and otherwise a non-empty range of them."""
    finite = scores[np.isfinite(scores)]
    if ((finite >= 0) & (finite <= 1)).all():
        return 0, 1
    return finite.min(), finite.min() + (np.ptp(finite) or 1)


def draw_legend(
    entries: Sequence[tuple[str, str, bool]], width: int, style: Style, text_size: int
) -> Canvas:
    """Draw a sample line for each (label, colour, is dashed), wrapped to `width` pixels."""
    canvas, x, y = Canvas(width, 0), 0.0, float(text_size)
    for text, colour, dashed in entries:
        text = shorten_text(text, min(_MAX_LEGEND_TEXT_WIDTH * text_size, width / 2), text_size)
        entry_width = measure_text(text, text_size) + 4 * text_size
        if x and x + entry_width > width:
            x, y = 0, y + 1.4 * text_size
        sample = np.array([(0, -0.3), (2, -0.3)]) * text_size + (x, y)
        canvas.lines.append(Polyline(sample, colour, text_size / 6, dashed))
        text_colour = style.text_colours["plain"]
        canvas.labels.append(Label(x + 2.5 * text_size, y, text, text_size, text_colour))
        x += entry_width
    canvas.height = round(y + text_size / 2)
    return canvas
