"""What goes into the report. `test_browser.py` tests it in a browser."""

import base64
import html
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

from explainers.results import Explanation
from point_geometry import Shape, sample_shape
from point_geometry.surface import compute_longest_edges, compute_triangle_areas
from pointlens.utils.errors import PointLensError
from saliency_reports import load_summary, save
from saliency_reports.diagnostics import Section
from saliency_reports.figures.cards import Card, Row, Thumbnail
from saliency_reports.figures.coordinates import to_display_frame
from saliency_reports.figures.renderer import Renderer
from saliency_reports.figures.style import Style
from saliency_reports.html.surfaces import build_mapped_surface, to_unit_sphere
from saliency_reports.html.views import compute_face_budget, pack_views, serialise_view
from saliency_reports.text import report_text
from tests.saliency_reports.html.report_builder import (
    make_sampled_box,
    write_test_report,
)
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape


def make_shapes(**gaps):
    """Shapes of one class, on which each method has these gaps."""
    rows = zip(*gaps.values(), strict=True)
    return [
        make_explained_shape(str(i), gaps=dict(zip(gaps, row, strict=True)))
        for i, row in enumerate(rows)
    ]


def read_text(report):
    body = report.read_text("utf-8").partition("<main>")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def test_header(tmp_path):
    shapes = make_shapes(
        gradcam=[0.0, 0.4, 0.3, 0.1], rank=[0.6] * 4, height=[0.2] * 4, random=[0.0] * 4
    )
    shapes.append(make_explained_shape("wrong", 0, 1, gaps={"rank": 0.5}))
    about = {"model": "DGCNN", "data": "ModelNet40"}
    text = read_text(write_test_report(tmp_path, shapes, about=about, settings={"num_points": 64}))
    assert text.startswith(
        "PointLens report This report explains DGCNN on 5 shapes of 64 points from ModelNet40. "
        "It classifies 4 of them correctly. Better than chance under dropping: ‘rank’."
    )
    assert text.count("not better than chance") == 2  # gradcam, in each protocol's table
    assert "height A control. Each point's height" in text


def test_method_description():
    assert report_text.describe_method("igos_2", 2) == report_text.describe_method("igos", 2) != ""
    assert report_text.describe_method("rank", 1) == report_text.describe_method("smooth_rank", 2)
    assert "not part of PointLens" in report_text.describe_method("mine", 2)


def test_view_selection(tmp_path, monkeypatch):
    monkeypatch.setattr("saliency_reports.html.views.MAX_VIEWS", 9)
    monkeypatch.setattr("saliency_reports.html.views.LARGE_RUN_VIEWS", 4)
    shapes = [make_explained_shape(f"s{i}", i // 3, gaps={"rank": 0.5}) for i in range(9)]
    text = write_test_report(tmp_path, [*shapes, make_explained_shape("wrong", 0, 1)]).read_text(
        "utf-8"
    )
    listed = json.loads(re.search(r'id="overview-data">(.*?)</script>', text)[1])["shapes"]
    assert [s["name"] for s in listed if s["view"] is not None] == ["s0", "s3", "s6", "wrong"]
    assert len(listed) == 10
    assert "4 of the 10 shapes have a 3-D view" in text


def test_surface_subdivision():
    source = make_sampled_box(256)
    shape = make_explained_shape(source=source, gaps={"rank": 0.5, "song": 0.5})
    height = (source.shape.vertices[:, 2] - 100) / 4
    shape.heatmaps[1] = replace(shape.heatmaps[1], on_vertices=height)
    mapped, samples = (
        build_mapped_surface(Renderer(shape, Style()), shape.heatmaps, 12_000),
        to_display_frame(shape, shape.points),
    )
    surface, samples = mapped.surface, to_unit_sphere(samples, samples)
    np.testing.assert_allclose(np.ptp(surface.vertices, axis=0), np.ptp(samples, axis=0), atol=0.01)
    np.testing.assert_allclose(surface.vertices.min(0), samples.min(0), atol=0.01)
    assert compute_longest_edges(surface.vertices, surface.faces).max() < 0.15
    assert np.corrcoef(mapped.values[:, 0], shape.heatmaps[0].saliency[mapped.nearest])[0, 1] > 0.98
    up = surface.vertices[:, 2]
    np.testing.assert_allclose(mapped.values[:, 1], (up - up.min()) / np.ptp(up), atol=1e-6)


def test_surface_crop():
    block = np.random.default_rng(0).uniform(-1, 1, (300, 3))
    source = sample_shape(Shape(block, up="z"), 64, up="z", model_up="z")
    scan = Shape(np.vstack([block, block + 0.2, [[1e6, 0, 0]]]), up="z")
    for covered, shown in (None, 600), (np.arange(601) < 300, 300):
        shape = make_explained_shape(source=replace(source, shape=scan, covered=covered))
        assert (
            len(build_mapped_surface(Renderer(shape, Style()), shape.heatmaps, 12_000).nearest)
            == shown
        )


@pytest.mark.parametrize("is_mesh", [True, False], ids=["mesh", "scan"])
def test_surface_budget(is_mesh, monkeypatch):
    ball = trimesh.creation.icosphere(subdivisions=6)
    vertices = np.array(ball.vertices)
    vertices[0] = np.nan
    whole = Shape(vertices, np.array(ball.faces) if is_mesh else None, "z")
    shape = make_explained_shape(
        gaps=dict.fromkeys("abcd", 0.5), source=sample_shape(whole, 1024, up="z", model_up="y")
    )
    surface = build_mapped_surface(Renderer(shape, Style()), shape.heatmaps, 5000).surface
    assert np.ptp(np.linalg.norm(surface.vertices - surface.vertices.mean(0), axis=1)) < 0.1
    if is_mesh:
        assert len(surface.faces) <= 5000
        radius = np.ptp(surface.vertices[:, 0]) / 2
        area = compute_triangle_areas(surface.vertices, surface.faces).sum()
        assert area == pytest.approx(4 * np.pi * radius**2, rel=0.05)
    noisy = replace(shape, pyramid=np.random.default_rng(0).normal(shape.pyramid, 0.05))
    view = "a", serialise_view(noisy, CLASSES, "plasma", compute_face_budget(40))
    size = len(pack_views([view])[0].packed)
    assert 40 * size < 10e6
    monkeypatch.setattr("saliency_reports.html.views.MAX_BYTES", 1.5 * size)
    assert len(pack_views([view] * 5)) == 1


@pytest.mark.parametrize(
    "shapes",
    [
        [],
        [make_explained_shape(scored=False)],
        [make_explained_shape(label=0, predicted=1, gaps={"rank": np.nan})],
    ],
    ids=["empty", "unscored", "not finite"],
)
def test_report_without_means(tmp_path, shapes):
    save(Explanation(shapes, CLASSES), tmp_path)
    assert "No mean scores" in (tmp_path / "report.html").read_text("utf-8")


def test_save_idempotent(tmp_path):
    result = Explanation([make_explained_shape(scored=False)], CLASSES)
    assert save(result, tmp_path) == save(result, tmp_path)
    before = load_summary(tmp_path / "summary.json")
    with pytest.raises(PointLensError, match="other settings"):
        save(Explanation([make_explained_shape("b", scored=False)], CLASSES), tmp_path)
    with pytest.raises(PointLensError, match="share a name"):
        save(Explanation(result.shapes * 2, CLASSES), tmp_path / "twins")
    assert load_summary(tmp_path / "summary.json") == before


def test_pictured_shapes_get_views(tmp_path, monkeypatch):
    monkeypatch.setattr("saliency_reports.html.report.count_views", lambda _: 1)
    shapes = make_shapes(rank=[0.5] * 3)
    card = Card("card", "Title", [Row("Text.", [Thumbnail(shapes[2], region=[0, 1])])])
    page = write_test_report(tmp_path, shapes, options={"shortcuts": [card]}).read_text("utf-8")
    assert 'href="#shape=2&amp;region=card.0" data-view="1"' in page
    assert "2 of the 3 shapes have a 3-D view" in page


def test_sections(tmp_path):
    Image.new("RGB", (2, 2)).save(figure := tmp_path / "plot.png")
    fields = {"key": "robustness", "title": "Robustness", "text": "<b>", "figures": [figure]}
    section = Section(**fields, columns=["Class"], rows=[["<i>"]])
    report = write_test_report(tmp_path, make_shapes(rank=[0.5]), options={"sections": [section]})
    assert "Robustness <b> Class <i>" in read_text(report)
    assert base64.b64encode(figure.read_bytes()) in report.read_bytes()
