import io
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import wandb
from rich.console import Console

from saliency_reports import (
    ResultFolder,
    build_summary_table,
    scalar_metrics,
    wandb_confusion,
    wandb_media,
    wandb_report,
)
from saliency_reports.figures.colours import apply_palette, get_palette
from saliency_reports.reporting import finish_results
from tests.saliency_reports.synthetic import CLASSES, make_detections, make_explained_shape


def write_results(path, shapes):
    results = ResultFolder(path, CLASSES, {})
    for shape in shapes:
        results.add(shape, "f")
    return results, finish_results(results, report=False)


def render_table(summary):
    console = Console(file=io.StringIO(), width=80)
    console.print(build_summary_table(summary))
    return console.file.getvalue()


def test_summary_table(tmp_path):
    shapes = [
        make_explained_shape(
            str(i), i, gaps={"random": 0.1, "[/bold]:cat:": -0.2 * i, "mask_only": 0.5}
        )
        for i in range(3)
    ]
    text = render_table(
        write_results(tmp_path, [*shapes, make_explained_shape("x", 0, 1, constant=["rank"])])[1]
    )
    lines = text.splitlines()[3:6]
    assert [line.split()[0] for line in lines] == ["mask_only", "random", "[/bold]:cat:"]
    assert text.startswith("Dropping protocol") and "Over random" in text
    assert "0.525 [ 0.5" in lines[0] and "0.420" in lines[0]
    assert "…" not in text
    assert "Excluded: 1 misclassified." in " ".join(text.split())
    assert "rank on 1 shape" in text


def test_empty_means(tmp_path):
    _, summary = write_results(tmp_path, [make_explained_shape(label=0, predicted=1)])
    assert render_table(summary).startswith("No mean scores")
    metrics = scalar_metrics(summary, "val")
    assert metrics["val_shapes/left_out"] == 1
    assert not [key for key in metrics if "gap" in key]


def test_lazy_imports():
    code = (
        "import sys; from saliency_reports import ResultFolder, scalar_metrics;"
        "print({'wandb', 'plotly', 'matplotlib', 'pytorch_lightning'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_stable_heatmap_keys(tmp_path):
    def get_keys(epoch, predictions):
        shapes = [
            make_explained_shape(f"s{i}", i // 2, p, {"rank": 0.5})
            for i, p in enumerate(predictions)
        ]
        media = wandb_media(*write_results(tmp_path / epoch, shapes), "val", max_shapes=2)
        return [key for key in media if key.startswith("val_heatmaps/")]

    expected = ["val_heatmaps/s0.rank", "val_heatmaps/s2.rank"]
    assert get_keys("early", [2, 0, 2, 2]) == get_keys("late", [0, 0, 1, 1]) == expected


def test_large_confusion_table(tmp_path):
    matrix = np.tri(150, dtype=int)
    chart = wandb_confusion(matrix, list(map(str, range(150))))
    run = mock.Mock(dir=str(tmp_path))
    with mock.patch.object(wandb.Table, "MAX_ROWS", 10_000):
        chart.table.bind_to_run(run, "confusion", 0)
    (path,) = tmp_path.rglob("*.json")
    rows = json.loads(path.read_text())["data"]
    assert len(rows) == sum(row[2] for row in rows) == matrix.sum() > 10_000


def test_offline_run(tmp_path, monkeypatch):
    for variable in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr("saliency_reports.loggers.wandb_objects.MAX_POINTS", 40)
    misclassified = make_explained_shape("b", label=1, predicted=2)
    results, summary = write_results(tmp_path / "out", [make_explained_shape("a"), misclassified])
    results.report_path.write_text("<html><head></head>page</html>")
    metrics = scalar_metrics(summary, "val")
    assert metrics["val_smoothing/rank_gap"] == pytest.approx(0.6)
    assert metrics["val_smoothing/rank_gap_over_random"] == pytest.approx(0.5)
    confusion = wandb_confusion(np.array([[2, 1, 0], [0, 3, 0], [4, 0, 0]]), CLASSES)
    with wandb.init(mode="offline", dir=tmp_path, settings={"console": "off"}) as run:
        extras = {"confusion": confusion, "report": wandb_report(results)}
        run.log(metrics | wandb_media(results, summary, "val") | extras)
    wandb.teardown()

    def read_media(pattern):
        (path,) = tmp_path.glob(f"wandb/offline-run-*/files/media/**/{pattern}")
        return path.read_text()

    cloud = np.array(json.loads(read_media("b.rank_*.pts.json")))
    true_class = misclassified.heatmaps[2]
    np.testing.assert_allclose(cloud[:, 2], misclassified.points[::2, 1], atol=1e-4)
    np.testing.assert_array_equal(
        cloud[:, 3:], apply_palette(true_class.saliency[::2], get_palette("plasma"))
    )
    assert len(json.loads(read_media("shapes_*.json"))["data"]) == 6
    assert json.loads(read_media("classes_*.json"))["data"][0][:3] == ["chair", "rank", "smoothing"]
    assert len(json.loads(read_media("dropping_insertion_*.json"))["data"]) == 2 * 20
    assert ["lamp", "chair", 4] in json.loads(read_media("confusion_*.json"))["data"]
    assert read_media("report_*.html") == results.report_path.read_text()


def test_scene_media(tmp_path, monkeypatch):
    monkeypatch.setattr("saliency_reports.reporting.write_pictures", lambda *_: None)
    shapes = make_detections("street", 2)
    results, summary = write_results(tmp_path, shapes)
    media = wandb_media(results, summary, "val")
    assert scalar_metrics(summary, "val")["val_objects/detection"] == 2
    assert not [key for key in media if key.startswith("val_heatmaps/")]
    scene = json.loads(Path(media["val_scenes/street.rank"]._path).read_text())
    cloud, source = np.array(scene["points"]), shapes[0].subject.source
    assert scene["type"] == "lidar/beta" and cloud.shape == (len(source.shape.vertices), 6)
    peak = source.source_points[shapes[0].heatmaps[0].saliency.argmax()]
    row = np.linalg.norm(cloud[:, :3] - peak, axis=1).argmin()
    np.testing.assert_array_equal(cloud[row, 3:], get_palette("plasma")[-1])
    centres = [np.mean(box["corners"], axis=0) for box in scene["boxes"]]
    np.testing.assert_allclose(centres, [shape.scene["box"][:3] for shape in shapes], atol=1e-3)
    assert scene["boxes"][0]["label"] == "chair 0.90 (detection)"
