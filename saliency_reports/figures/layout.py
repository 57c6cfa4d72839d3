"""The layout of every figure: a header, rows of panels, colour bars and a footer."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from saliency_reports.figures.canvas import Alignment, Canvas, Label
from saliency_reports.figures.fonts import wrap_text
from saliency_reports.figures.style import DEFAULT_SIZE, Style

PRINT_TEXT_SCALE = 1.7
"""The `text_scale` that gives 8-point text in a PDF."""
TEXT_SIZE = 13
# In pixels at a `text_scale` of 1.
_MARGIN, _MIN_WIDTH, _GAP, _ROW_LABEL_WIDTH = 20, 560, 10, 150
_BAR_WIDTH, _BAR_HEIGHT = 200, 10
_LINE_HEIGHT, _ASCENT = 1.35, 0.93  # in font sizes


class Text(NamedTuple):
    text: str
    size: int = TEXT_SIZE
    tone: Literal["plain", "muted", "warning"] = "plain"
    bold: bool = False


class Panel(NamedTuple):
    content: Image.Image | Canvas
    above: Sequence[Text] = ()
    below: Sequence[Text] = ()


class PanelRow(NamedTuple):
    panels: Sequence[Panel]
    left: Sequence[Text] = ()
    above: Sequence[Text] = ()


class ColourBar(NamedTuple):
    colours: np.ndarray
    """`(K, 3)` uint8."""
    low_label: str
    high_label: str
    text_size: int = TEXT_SIZE


class _Typesetter:
    """Writes wrapped text on a canvas. Each method returns the y at which its content ends."""

    def __init__(self, canvas: Canvas, style: Style, scale: float) -> None:
        self.canvas, self.colours, self.scale = canvas, style.text_colours, scale

    def write_texts(
        self, texts: Sequence[Text], x: float, y: float, width: float, align: Alignment = "left"
    ) -> float:
        for text, size, tone, bold in texts:
            size = round(size * self.scale)
            for line in wrap_text(text, width, size, bold):
                label = Label(x, y + _ASCENT * size, line, size, self.colours[tone], align, bold)
                self.canvas.labels.append(label)
                y += _LINE_HEIGHT * size
        return y

    def write_panels(self, panels: Sequence[Panel], x: float, y: float) -> float:
        widths = np.array([panel.content.width for panel in panels])
        centres, text_widths = x + widths.cumsum() - widths / 2, widths - _GAP * self.scale
        placed = list(zip(panels, centres.tolist(), text_widths.tolist(), strict=True))
        y = max((self.write_texts(p.above, x, y, w, "center") for p, x, w in placed), default=y)
        bottom = y
        for (content, _, below), x, width in placed:
            self.canvas.paste(content, x - content.width / 2, y)
            bottom = max(bottom, self.write_texts(below, x, y + content.height, width, "center"))
        return bottom

    def write_colour_bar(self, bar: ColourBar, y: float) -> float:
        scale, centre = self.scale * bar.text_size / TEXT_SIZE, self.canvas.width / 2
        width, height, gap = scale * _BAR_WIDTH, scale * _BAR_HEIGHT, scale * _GAP
        image = Image.fromarray(bar.colours[None].copy())
        size = max(round(width), 1), max(round(height), 1)
        self.canvas.paste(
            image.resize(size, Image.Resampling.NEAREST), centre - width / 2, y + gap + height / 3
        )
        low, high = ([Text(text, bar.text_size, "muted")] for text in bar[1:3])
        offset, text_width = width / 2 + gap, centre - width / 2 - 2 * gap
        return max(
            self.write_texts(low, centre - offset, y + gap, text_width, "right"),
            self.write_texts(high, centre + offset, y + gap, text_width, "left"),
        )


def compose_figure(
    rows: Sequence[PanelRow],
    style: Style,
    *,
    header: Sequence[Text] = (),
    colour_bars: Sequence[ColourBar] = (),
    footer: Sequence[Text] = (),
    text_scale: float | None = None,
) -> Canvas:
    """Lay out a figure from top to bottom.

    Args:
        rows: The panels, each at its own size. Rows are left-aligned, and centred as a block.
        style: Gives the background and the text colours.
        header: Text above the rows.
        colour_bars: Drawn below the rows.
        footer: Text below the colour bars.
        text_scale: Multiplies font sizes and margins. By default it grows with `style.size`.

    Returns:
        The figure, which has no margin if it has no text.
    """
    scale = text_scale or style.size / DEFAULT_SIZE
    padding = scale * bool(text_scale or header or colour_bars or footer)
    margin, gap = padding * _MARGIN, padding * _GAP
    label_width = scale * _ROW_LABEL_WIDTH * any(row.left for row in rows)
    block_width = label_width + max(sum(p.content.width for p in row.panels) for row in rows)
    width = round(max(block_width + 2 * margin, padding * _MIN_WIDTH))
    canvas = Canvas(width, 0, style.background)
    typesetter, text_width = _Typesetter(canvas, style, scale), width - 2 * margin
    left = margin if any(row.above for row in rows) else (width - block_width) / 2
    y = typesetter.write_texts(header, margin, margin, text_width)
    for index, row in enumerate(rows):
        top = typesetter.write_texts(row.above, margin, y + gap * bool(index or header), text_width)
        y = typesetter.write_panels(row.panels, left + label_width, top)
        y = max(y, typesetter.write_texts(row.left, left, top + (y - top) / 3, label_width - gap))
    for bar in colour_bars:
        y = typesetter.write_colour_bar(bar, y)
    y = typesetter.write_texts(footer, margin, y + gap * bool(footer), text_width)
    canvas.height = round(y + margin)
    return canvas
