from dataclasses import asdict

import numpy as np
import pytest

from pointlens import PointLensError
from saliency_reports import ResultFolder, load_saliency
from tests.saliency_reports.synthetic import CLASSES, make_detections


@pytest.fixture
def results(tmp_path):
    return ResultFolder(tmp_path, CLASSES, {})


def test_scan_stored_once(results):
    shapes = make_detections("street", 3, point_count=50_000)
    results.add_input("street", shapes, "f")
    loaded = [results.load(shape.name) for shape in shapes]
    np.testing.assert_equal(list(map(asdict, loaded)), list(map(asdict, shapes)))
    assert loaded[0].subject.source.shape is loaded[1].subject.source.shape
    size = sum(path.stat().st_size for path in results.path.rglob("*"))
    assert size < 1.2 * (results.path / "scans/street.npz").stat().st_size
    points, _ = load_saliency(min(results.path.glob("heatmaps/*.npz")))
    np.testing.assert_array_equal(points, shapes[0].subject.source.source_points)


def test_scan_resume(results):
    shapes = make_detections("street", 2)
    results.add(shapes[0], "f")  # as a kill between two objects leaves it
    assert not results.has("street", "f") and results.list_inputs() == {"street": "f"}
    results.add_input("street", shapes, "f")
    results.add_input("empty", [], "g")
    assert results.has("street", "f") and results.has("empty", "g")
    with pytest.raises(PointLensError, match="different input"):
        results.has("empty", "changed")
    (results.path / "scans/street.npz").write_bytes(b"truncated")
    assert not results.has("street", "f")
    results.add_input("street", shapes, "f")
    assert results.has("street", "f") and results.load(shapes[1].name).subject.source
