import re
import zlib

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from saliency_reports.figures import fonts
from saliency_reports.figures.canvas import Canvas, Label


@pytest.fixture
def system_fonts(tmp_path, monkeypatch):
    """A corrupt font file, and a font that draws 椅 as a filled square."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in (0, 1000), (1000, 1000), (1000, 0):
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap({ord("椅"): "square"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics(dict.fromkeys([".notdef", "square"], (1000, 0)))
    builder.setupHorizontalHeader(ascent=1000, descent=0)
    builder.setupNameTable({"familyName": "Squares", "styleName": "Regular", "psName": "Squares"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "squares.ttf")
    (tmp_path / "corrupt.ttf").write_bytes(b"not a font")
    paths = sorted(map(str, tmp_path.glob("*.ttf")))
    monkeypatch.setattr(fonts, "_list_system_fonts", lambda bold: paths)
    yield
    fonts.find_font_file.cache_clear()


def test_chinese_fallback(system_fonts, tmp_path):
    canvas = Canvas(40, 40, "white", labels=[Label(0, 40, "椅", 40, "black")])
    assert np.asarray(canvas.to_image())[2:-2, 2:-2].max() == 0
    canvas.save_png_and_pdf(tmp_path / "figure")
    stream = re.findall(rb"stream\n(.*?)endstream", (tmp_path / "figure.pdf").read_bytes(), re.S)[0]
    page = zlib.decompress(stream)
    assert b"0 40 l 40 40 l 40 0 l" in page, "the glyph is a vector outline"
    assert "DejaVu" in fonts.find_font_file("Stühle") and "DejaVu" in fonts.find_font_file("桌")


def test_wrap_width():
    lines = fonts.wrap_text("word " * 100 + "\0", 200, 13)
    assert len(lines) == 4 and "…" in lines[-1]
    assert max(fonts.measure_text(line, 13) for line in lines) <= 200
