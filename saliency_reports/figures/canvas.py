"""A display list of images, polylines and text, which Pillow rasterises."""

import os
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from PIL.ImageColor import getrgb

from pointlens.utils.atomic import write_atomically
from saliency_reports.figures.fonts import find_font_file, load_font
from saliency_reports.figures.vector import DPI, write_pdf, write_svg

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINE_OVERSAMPLING = 2
_DASH_LENGTH = 3  # in line widths, and so is each gap

type Alignment = Literal["left", "center", "right"]


class Label(NamedTuple):
    """One line of text. `y` is its baseline, and `size` its font size in pixels."""

    x: float
    y: float
    text: str
    size: int
    colour: str
    align: Alignment = "left"
    bold: bool = False


class Polyline(NamedTuple):
    points: np.ndarray
    """`(K, 2)` pixel coordinates."""
    colour: str
    width: float = 1.0
    dashed: bool = False

    @property
    def dash_pattern(self) -> list[float]:
        return [_DASH_LENGTH * self.width] * 2 * self.dashed

    def split_dashes(self) -> list[np.ndarray]:
        if not self.dashed:
            return [self.points]
        distances = np.r_[0, np.hypot(*np.diff(self.points, axis=0).T).cumsum()]
        starts = np.arange(0, distances[-1], 2 * _DASH_LENGTH * self.width)
        ends = starts[:, None] + (0, _DASH_LENGTH * self.width)
        return list(np.stack([np.interp(ends, distances, axis) for axis in self.points.T], -1))


@dataclass
class Canvas:
    """Coordinates are pixels from the top left corner. A `background` of None is transparent."""

    width: int
    height: int
    background: str | None = None
    images: list[tuple[Image.Image, int, int]] = field(default_factory=list)
    lines: list[Polyline] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

    def paste(self, content: Image.Image | Canvas, x: float = 0, y: float = 0) -> None:
        """Add `content` with its top left corner at `x`, `y`."""
        x, y = round(x), round(y)
        if isinstance(content, Image.Image):
            self.images.append((content.convert("RGBA"), x, y))
            return
        self.images += [(image, left + x, top + y) for image, left, top in content.images]
        self.lines += [line._replace(points=np.add(line.points, (x, y))) for line in content.lines]
        self.labels += [label._replace(x=label.x + x, y=label.y + y) for label in content.labels]

    def to_image(self) -> Image.Image:
        """Rasterise to RGB, or to RGBA if the background is transparent."""
        result = Image.new("RGBA", (self.width, self.height), self.background or "#ffffff00")
        for image, left, top in self.images:
            result.alpha_composite(image, (left, top))
        if self.lines:
            result.alpha_composite(self._rasterise_lines())
        pen = ImageDraw.Draw(result)
        for x, y, text, size, colour, align, bold in self.labels:
            anchor = {"left": "ls", "center": "ms", "right": "rs"}[align]
            pen.text((x, y), text, colour, load_font(find_font_file(text, bold), size), anchor)
        return result.convert("RGB") if self.background else result

    def to_picture(self) -> Picture:
        image = self.to_image()
        picture = Picture()
        picture.__dict__.update(image.__dict__, canvas=self)
        return picture

    def save_png(self, path: Path) -> None:
        with write_atomically(path) as file:
            self.to_image().save(file, "PNG", compress_level=1, dpi=(DPI, DPI))

    def save_png_and_pdf(self, stem: Path | str) -> None:
        self.save_png(Path(f"{stem}.png"))
        with write_atomically(Path(f"{stem}.pdf")) as file:
            write_pdf(self, file)

    def _rasterise_lines(self) -> Image.Image:
        scale = _LINE_OVERSAMPLING
        layer = Image.new("RGBa", (scale * self.width, scale * self.height))
        pen = ImageDraw.Draw(layer)
        for line in self.lines:
            colour, width = (*getrgb(line.colour)[:3], 255), max(round(scale * line.width), 1)
            for points in line.split_dashes():
                pen.line((scale * points).ravel().tolist(), colour, width, joint="curve")
        return layer.reduce(scale).convert("RGBA")


class Picture(Image.Image):
    """A Pillow image whose `save` writes `.svg` and `.pdf` files with vector text and lines."""

    canvas: Canvas | None = None

    def save(self, fp: Any, format: str | None = None, **params: Any) -> None:
        is_path = isinstance(fp, str | os.PathLike)
        file_format = (format or (Path(fp).suffix[1:] if is_path else "")).lower()
        canvas = self.canvas if file_format in ("svg", "pdf") and not params else None
        # Pixels that were edited in place are no longer those of the canvas.
        if canvas is None or canvas.to_image().tobytes() != self.tobytes():
            return super().save(fp, format, **params)
        with write_atomically(Path(fp)) if is_path else nullcontext(fp) as file:
            (write_svg if file_format == "svg" else write_pdf)(canvas, file)


def save_figure(figure: Figure, stem: Path | str) -> None:
    """Write a Matplotlib figure as `stem.png` and `stem.pdf`."""
    from matplotlib import rc_context

    # Publishers reject Matplotlib's default Type 3 fonts.
    with rc_context({"pdf.fonttype": 42}):
        for suffix, metadata in ("png", {}), ("pdf", {"CreationDate": None}):
            with write_atomically(Path(f"{stem}.{suffix}")) as file:
                figure.savefig(file, format=suffix, dpi=DPI, metadata=metadata)
