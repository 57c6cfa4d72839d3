"""The PDF and SVG back ends of a `Canvas`, in which text and lines stay vectors.

ReportLab writes a PDF several times faster than Matplotlib, which subsets each font anew.
"""

import base64
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np
from PIL.ImageColor import getrgb

from saliency_reports.figures.fonts import find_font_file, load_font, measure_text

if TYPE_CHECKING:
    from saliency_reports.figures.canvas import Canvas, Label

DPI = 200
_POINTS_PER_PIXEL = 72 / DPI
_CONFIG_LOCK = threading.Lock()
_OUTLINE_SIZE = 200  # the font size at which glyph curves are flattened


def _to_unit_rgb(colour: str) -> list[float]:
    return [channel / 255 for channel in getrgb(colour)[:3]]


@cache
def _register_font(bold: bool) -> str:
    from reportlab.pdfbase import pdfmetrics, ttfonts

    name = f"pointlens-{'bold' if bold else 'regular'}"
    pdfmetrics.registerFont(ttfonts.TTFont(name, find_font_file("", bold)))
    return name


def _draw_outlines(pdf: Any, label: Label, x: float, y: float) -> None:
    """Draw text in a system font as filled paths, because ReportLab embeds only TrueType."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import TextPath

    font = FontProperties(fname=find_font_file(label.text, label.bold))
    glyphs, path = (
        TextPath((0, 0), label.text.replace("$", r"\$"), _OUTLINE_SIZE, font),
        pdf.beginPath(),
    )
    for polygon in glyphs.to_polygons():
        first, *rest = (
            np.multiply(polygon, label.size / _OUTLINE_SIZE) + np.array([x, y])
        ).tolist()
        path.moveTo(*first)
        for point in rest:
            path.lineTo(*point)
    pdf.drawPath(path, stroke=0, fill=1, fillMode=1)


@contextmanager
def _use_binary_streams() -> Iterator[None]:
    """ReportLab's default ASCII85 encoder is pure Python, and would take most of the time."""
    from reportlab import rl_config

    with _CONFIG_LOCK:
        previous, rl_config.useA85 = rl_config.useA85, 0
        try:
            yield
        finally:
            rl_config.useA85 = previous


@_use_binary_streams()
def write_pdf(canvas: Canvas, file: IO[bytes]) -> None:
    from reportlab.lib.utils import ImageReader
    from reportlab.pdfgen.canvas import Canvas as PdfCanvas

    height, size = (
        canvas.height,
        (canvas.width * _POINTS_PER_PIXEL, canvas.height * _POINTS_PER_PIXEL),
    )
    pdf = PdfCanvas(file, size, invariant=True, initialFontName=_register_font(False))
    pdf.scale(_POINTS_PER_PIXEL, _POINTS_PER_PIXEL)
    pdf.setLineJoin(1)
    if canvas.background:
        pdf.setFillColorRGB(*_to_unit_rgb(canvas.background))
        pdf.rect(0, 0, canvas.width, height, stroke=0, fill=1)
    for image, x, y in canvas.images:
        pdf.drawImage(ImageReader(image), x, height - y - image.height, *image.size, mask="auto")
    for line in canvas.lines:
        pdf.setStrokeColorRGB(*_to_unit_rgb(line.colour))
        pdf.setLineWidth(line.width)
        pdf.setDash(line.dash_pattern)
        path = pdf.beginPath()
        for index, (x, y) in enumerate(line.points.tolist()):
            (path.lineTo if index else path.moveTo)(x, height - y)
        pdf.drawPath(path)
    for label in canvas.labels:
        width = measure_text(label.text, label.size, label.bold)
        left = label.x - {"left": 0, "center": width / 2, "right": width}[label.align]
        pdf.setFillColorRGB(*_to_unit_rgb(label.colour))
        if find_font_file(label.text, label.bold) == find_font_file("", label.bold):
            pdf.setFont(_register_font(label.bold), label.size)
            pdf.drawString(left, height - label.y, label.text)
        else:
            _draw_outlines(pdf, label, left, height - label.y)
    pdf.save()


def write_svg(canvas: Canvas, file: IO[bytes]) -> None:
    width, height = canvas.width, canvas.height
    root = ElementTree.Element(
        "svg",
        {"xmlns": "http://www.w3.org/2000/svg", "xmlns:xlink": "http://www.w3.org/1999/xlink"},
        viewBox=f"0 0 {width} {height}",
        width=str(width),
        height=str(height),
    )

    def add_element(tag: str, text: str | None = None, **attributes: object) -> None:
        names = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        ElementTree.SubElement(root, tag, names).text = text

    if canvas.background:
        add_element("rect", width=width, height=height, fill=canvas.background)
    for image, x, y in canvas.images:
        image.save(png := io.BytesIO(), "PNG")
        link: Any = {
            "xlink:href": f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        }
        add_element("image", x=x, y=y, width=image.width, height=image.height, **link)
    for line in canvas.lines:
        add_element(
            "polyline",
            points=" ".join(f"{x:.1f},{y:.1f}" for x, y in line.points),
            fill="none",
            stroke=line.colour,
            stroke_width=line.width,
            stroke_dasharray=" ".join(map(str, line.dash_pattern)) or "none",
        )
    for label in canvas.labels:
        family = load_font(find_font_file(label.text, label.bold), label.size).getname()[0]
        add_element(
            "text",
            label.text,
            x=f"{label.x:.1f}",
            y=f"{label.y:.1f}",
            fill=label.colour,
            font_family=f"'{family}', Verdana, sans-serif",
            font_size=label.size,
            font_weight="bold" if label.bold else "normal",
            text_anchor={"left": "start", "center": "middle", "right": "end"}[label.align],
        )
    ElementTree.ElementTree(root).write(file, "utf-8")
