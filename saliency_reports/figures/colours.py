"""Colour maps, and the faded palettes of maps that are not evidence."""

from collections.abc import Container, Iterable, Sequence
from functools import cache
from itertools import cycle

import numpy as np

from explainers.metrics.statistics import Statistics
from explainers.results import Heatmap
from pointlens.utils.errors import require
from saliency_reports.text.captions import quote_class

DEFAULT_COLORMAP = "plasma"
DIVERGING_COLORMAP = "coolwarm"
"""For signed maps. Its midpoint is grey, so it stays visible on white."""
PALETTE_SIZE = 256
GREY = np.array([176, 180, 188], np.uint8)
REGION_COLOUR = np.array([40, 170, 110], np.uint8)
MUTED_TEXT_COLOUR, BORDER_COLOUR = "#5d6678", "#dde1e8"
DARK_TEXT_COLOURS = {"plain": "#1c2230", "muted": MUTED_TEXT_COLOUR, "warning": "#9a4a00"}
LIGHT_TEXT_COLOURS = {"plain": "#f2f4f8", "muted": "#b4bccb", "warning": "#ffb866"}
_FADED_SATURATION = 0.4
_CONTROL_LINE_COLOURS = ("#8a919e", "#4d535e", "#bcc1cb")
# Okabe and Ito's colour-blind-safe colours, then three of Paul Tol's.
_LINE_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933"),
)


@cache
def get_palette(colormap: str) -> np.ndarray:
    """Return the `(256, 3)` uint8 colours of a Matplotlib colour map."""
    from matplotlib import colormaps

    require(
        colormap in colormaps,
        f"Unknown colour map {colormap!r}. Use a Matplotlib name, such as plasma, viridis or jet.",
    )
    return colormaps[colormap](np.linspace(0, 1, PALETTE_SIZE), bytes=True)[:, :3]


def get_scale_palette(colormap: str, signed: bool) -> np.ndarray:
    return get_palette(DIVERGING_COLORMAP if signed else colormap)


def get_heatmap_palette(heatmap: Heatmap, colormap: str) -> np.ndarray:
    """Return a palette that is grey for a constant map, and faded for a faint or unreliable one."""
    colours = get_scale_palette(colormap, heatmap.signed)
    is_faded = heatmap.faint or heatmap.unreliable
    saturation = 0 if heatmap.constant else _FADED_SATURATION if is_faded else 1
    return (saturation * colours + (1 - saturation) * GREY).astype(np.uint8)


def get_colour_bar_labels(heatmap: Heatmap, class_names: Sequence[str]) -> tuple[str, str]:
    """Return the labels of the low and the high end of a heatmap's colour bar."""
    if heatmap.centred:
        return "suppresses the object", "supports the object"
    if heatmap.versus is None:
        return "least important", "most important"
    low, high = (f"for {quote_class(class_names, i)}" for i in (heatmap.versus, heatmap.target))
    return low, high


def to_palette_indices(saliency: np.ndarray, signed: bool = False) -> np.ndarray:
    unit = (saliency + 1) / 2 if signed else saliency
    return np.rint(np.nan_to_num(unit).clip(0, 1) * (PALETTE_SIZE - 1)).astype(np.uint8)


def apply_palette(saliency: np.ndarray, palette: np.ndarray, signed: bool = False) -> np.ndarray:
    """Return `(N, 3)` uint8 colours, which are grey where `saliency` is NaN."""
    colours = palette.take(to_palette_indices(saliency, signed), axis=0)
    colours[np.isnan(saliency)] = GREY
    return colours


def assign_line_colours(names: Iterable[str], controls: Container[str] = ()) -> dict[str, str]:
    """Return a line colour for each of `names`. Those in `controls` get greys."""
    colours, greys = cycle(_LINE_COLOURS), cycle(_CONTROL_LINE_COLOURS)
    return {name: next(greys if name in controls else colours) for name in names}


def assign_method_colours(statistics: Statistics) -> dict[str, str]:
    methods = statistics["methods"]
    return assign_line_colours(methods, [m for m in methods if methods[m]["role"] == "control"])
