"""Findings with thumbnails, for the report and as contact sheets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from explainers.results import ExplainedShape, Heatmap
from pointlens.utils.atomic import write_atomically
from saliency_reports.figures.colours import DEFAULT_COLORMAP, get_heatmap_palette, get_palette
from saliency_reports.figures.heatmap import make_shared_colour_bars
from saliency_reports.figures.layout import ColourBar, Panel, PanelRow, Text, compose_figure
from saliency_reports.figures.renderer import Renderer, flatten_image
from saliency_reports.figures.style import Style
from saliency_reports.text.captions import get_warning_label

THUMBNAIL_SIZE = 150
_MIN_SHEET_COLUMNS = 5


@dataclass(frozen=True)
class Thumbnail:
    """A shape with `region` marked or, if that is empty, coloured by `heatmap`."""

    shape: ExplainedShape
    heatmap: Heatmap | None = None
    region: Sequence[int] = ()
    """Row indices into `shape.points`."""
    opposes: bool = False
    """Whether `region` opposes the target. It is then blue instead of red."""
    caption: str | None = None
    """By default, the shape's name."""

    @property
    def warning(self) -> str:
        return (self.heatmap and get_warning_label(self.heatmap)) or ""

    @property
    def region_mask(self) -> np.ndarray:
        return np.isin(np.arange(len(self.shape.points)), self.region).astype(np.float32)

    @property
    def region_palette(self) -> np.ndarray:
        return get_palette("Blues" if self.opposes else "OrRd")[
            np.linspace(20, 217, 256, dtype=int)
        ]

    def render(self, renderer: Renderer) -> Image.Image:
        if self.heatmap is None or len(self.region):
            return flatten_image(renderer.render_values(self.region_mask, self.region_palette))
        values, palette = (
            self.heatmap.saliency,
            get_heatmap_palette(self.heatmap, renderer.style.colormap),
        )
        return flatten_image(renderer.render_values(values, palette, self.heatmap.signed))


class Row(NamedTuple):
    text: str
    thumbnails: Sequence[Thumbnail] = ()


@dataclass(frozen=True)
class Card:
    stem: str
    title: str
    rows: list[Row]
    colormap: str = DEFAULT_COLORMAP
    class_names: Sequence[str] = ()
    """They label the colour bar of signed maps."""

    @property
    def thumbnails(self) -> list[Thumbnail]:
        return [thumbnail for row in self.rows for thumbnail in row.thumbnails]

    @cached_property
    def images(self) -> list[list[Image.Image]]:
        """The rendered thumbnails of each row."""
        style = Style(size=THUMBNAIL_SIZE, colormap=self.colormap)
        shapes = {id(thumbnail.shape): thumbnail.shape for thumbnail in self.thumbnails}
        renderers = {key: Renderer(shape, style) for key, shape in shapes.items()}
        return [[t.render(renderers[id(t.shape)]) for t in row.thumbnails] for row in self.rows]

    @property
    def colour_bars(self) -> list[ColourBar]:
        heatmaps = [t.heatmap for t in self.thumbnails if t.heatmap and not len(t.region)]
        palettes = {t.opposes: t.region_palette for t in self.thumbnails if len(t.region)}
        return make_shared_colour_bars(heatmaps, self.class_names, self.colormap) + [
            ColourBar(palette[[0, -1]], "other points", f"the {'opposing ' * opposes}region")
            for opposes, palette in palettes.items()
        ]


def render_contact_sheet(card: Card) -> Image.Image:
    """Draw the card's sentences, thumbnails and colour bars."""
    rows = [PanelRow([Panel(Image.new("RGBA", (_MIN_SHEET_COLUMNS * THUMBNAIL_SIZE, 1)))])]
    for row, images in zip(card.rows, card.images, strict=True):
        panels = [
            Panel(
                image,
                (),
                [Text(t.caption or t.shape.name, 11, "muted"), Text(t.warning, 11, "warning")],
            )
            for t, image in zip(row.thumbnails, images, strict=True)
        ]
        rows.append(PanelRow(panels, above=[Text(row.text, 14)]))
    header = [Text(card.title, 20, bold=True)]
    return compose_figure(rows, Style(), header=header, colour_bars=card.colour_bars).to_image()


def save_contact_sheet(card: Card, path: Path) -> None:
    with write_atomically(path) as file:
        render_contact_sheet(card).save(file, "PNG", compress_level=1)
