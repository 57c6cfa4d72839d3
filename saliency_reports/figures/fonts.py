"""Font lookup, text measurement and line wrapping."""

from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageFont

from saliency_reports.names import sanitize_text

_MAX_LINES, _MAX_CHARACTERS = 4, 600


@cache
def _read_code_points(path: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    with suppress(RuntimeError, OSError):  # a font file that FreeType cannot read
        if (font := FT2Font(path)).scalable:
            return frozenset(font.get_charmap())
    return frozenset()


@cache
def _list_system_fonts(bold: bool) -> list[str]:
    """Font files, with those of the requested weight first."""
    from matplotlib.font_manager import findSystemFonts

    weight = "Bold" if bold else "Regular"
    return sorted(findSystemFonts(), key=lambda path: ("Serif" in path, weight not in path, path))


@lru_cache(4096)
def find_font_file(text: str, bold: bool = False) -> str:
    """Return DejaVu Sans or, if it lacks a character of `text`, a system font that has them all."""
    from matplotlib import get_data_path

    default = str(Path(get_data_path(), "fonts", "ttf", f"DejaVuSans{'-Bold' * bold}.ttf"))
    required = set(map(ord, text))
    if text.isascii() or required <= _read_code_points(default):
        return default
    matches = (path for path in _list_system_fonts(bold) if required <= _read_code_points(path))
    return next(matches, default)


@cache
def load_font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, max(size, 1))


def measure_text(text: str, size: int, bold: bool = False) -> float:
    """Return the width of `text` in pixels, at a font size of `size` pixels."""
    return load_font(find_font_file(text, bold), size).getlength(text)


def shorten_text(text: str, width: float, size: int, bold: bool = False) -> str:
    """Elide the middle of `text` until it is at most `width` pixels wide."""
    while len(text) > 3 and (length := measure_text(text, size, bold)) > width:
        text = sanitize_text(text, max(min(int(len(text) * width / length), len(text) - 1), 3))
    return text


def wrap_text(text: str, width: float, size: int, bold: bool = False) -> list[str]:
    """Break `text` into at most four lines, each at most `width` pixels wide."""
    lines: list[str] = []
    line_width, space = 0.0, measure_text(" ", size, bold)
    for word in sanitize_text(" ".join(text.split()), _MAX_CHARACTERS).split():
        word_width = measure_text(word, size, bold)
        line_width += space + word_width
        if lines and (len(lines) == _MAX_LINES or line_width <= width):
            lines[-1] += f" {word}"
        else:
            lines.append(word)
            line_width = word_width
    return [shorten_text(line, width, size, bold) for line in lines]
