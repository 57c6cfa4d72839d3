from dataclasses import replace

import numpy as np
import pytest

from explainers.results import Explanation
from explainers.scenes.aggregation import summarize_objects
from pointlens import picture, picture_cuts
from saliency_reports.figures.class_means import draw_class_means
from saliency_reports.figures.renderer import Renderer
from saliency_reports.figures.scenes import OUTCOME_COLOURS
from saliency_reports.figures.style import Style
from saliency_reports.figures.surfaces import Surface
from saliency_reports.html.views import serialise_view
from tests.saliency_reports.html.report_builder import make_detections, make_table
from tests.saliency_reports.synthetic import CLASSES

RESULT = Explanation(make_detections("first") + make_detections("second"), CLASSES)


def count_edges(canvas, outcome):
    return sum(line.colour == OUTCOME_COLOURS[outcome] for line in canvas.lines)


def test_detection_picture(texts):
    canvas = picture(RESULT, size=160).canvas
    assert "The scan from above" in texts
    assert {"hit", "miss"} <= {label.text for label in canvas.labels}
    assert count_edges(canvas, "hit") == 2 * 12, "in the overview and in the close-up"
    assert count_edges(canvas, "miss") == 12, "only the boxes of the same scan"
    assert count_edges(picture_cuts(RESULT, shape=1, size=96).canvas, "miss") == 3 * 12


def test_scale_bar_length():
    canvas = picture(RESULT, camera=(0, 90), caption=False, size=200).canvas
    *edges, bar = (np.hypot(*np.diff(line.points, axis=0)[0]) for line in canvas.lines)
    length, unit = canvas.labels[0].text.split()
    assert unit == "m" and max(edges) / bar * float(length) == pytest.approx(4)


def test_close_up_shows_real_points():
    renderer = Renderer(shape := RESULT.shapes[0], Style(size=160))
    crop = renderer.geometry.local_crop
    assert not len(crop.surface.faces) and not crop.surface.is_dense
    assert renderer.camera.direction[:2] @ shape.scene["box"][:2] < -10, "from the sensor's side"
    red, green, blue, alpha = np.moveaxis(
        np.asarray(renderer.render_heatmap(shape.heatmaps[0])), 2, 0
    )
    rows = [
        np.nonzero((a > b + 60.0) & (alpha > 0))[0].mean() for a, b in ((green, blue), (blue, red))
    ]
    assert rows[0] < rows[1] - 15, "high points are yellow, and the ground is blue"


def test_sweep_has_no_surface():
    sweep = RESULT.shapes[0].subject.source.shape.vertices
    for points in sweep, sweep[:3000]:
        surface = Surface.from_points(points)
        assert not len(surface.faces) and not surface.is_dense


def test_thin_parts_are_spheres():
    points = make_table().points
    surface, is_leg = Surface.from_points(points), points[:, 1] < 0.3
    assert surface.radii[is_leg].min() > 3 * np.median(surface.radii)
    corners = points[surface.faces[is_leg[surface.faces].all(1)]]
    assert np.ptp(corners[..., [0, 2]], axis=1).max() < 0.03


def test_class_means(texts):
    canvas = draw_class_means(summarize_objects(RESULT.shapes), "plasma")
    assert {"chair", "2 detections", "At 0 to 20 m", "50% from outside"} <= set(texts)
    _, green, blue, alpha = np.moveaxis(np.asarray(canvas.images[0][0], float), 2, 0)
    column = (green - blue)[:, 150][alpha[:, 150] == 255]
    assert column[0] > 50 > -50 > column[-1]


def test_empty_box():
    shape = RESULT.shapes[1]
    heatmaps = [replace(shape.heatmaps[0], saliency=np.zeros(len(shape.points)))]
    shape = replace(shape, scene=shape.scene | {"box": [60, 0, 1, 1, 1, 2, 0]}, heatmaps=heatmaps)
    assert count_edges(picture(Explanation([shape], CLASSES), size=96).canvas, "miss") == 2 * 12
    assert serialise_view(shape, CLASSES, "plasma", 12_000)["heatmaps"][0]["surfaceIndices"].size
