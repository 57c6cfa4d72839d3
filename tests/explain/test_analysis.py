import json

import numpy as np
import pytest
import torch

from saliency_reports import ResultFolder, load_saliency, load_summary
from tests.commands import run_explain
from tests.explainers.analysis.synthetic import (
    BLOB_SIZE,
    POINT_COUNT,
    make_rods,
)

USER_MODEL = """
import torch
from torch import nn
from tests.explainers.analysis.synthetic import classify_by_shortcut

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("bias", torch.zeros(3))

    def forward(self, points):
        return classify_by_shortcut(points) + self.bias
"""
DATASET = """
import numpy as np
from datamodules import ShapeDataModule, ShapeSet
from tests.explainers.analysis.synthetic import CLASSES, make_rods

class Rods(ShapeDataModule):
    class_names, up_axis = CLASSES, "y"

    def source_settings(self):
        return {}

    def load(self, split):
        points, labels = make_rods(6)
        labels[:2] = 1  # two tall shapes that carry the mark
        return ShapeSet(points, labels, tuple(f"rod{row:02}" for row in range(len(labels))))
"""
METHOD = "tests.explainers.analysis.synthetic.DistanceMap"


@pytest.fixture(autouse=True)
def limit_pictures(monkeypatch):
    monkeypatch.setattr("saliency_reports.figures.curves.iterate_figure_jobs", lambda *_: ())
    monkeypatch.setattr("saliency_reports.findings.cards.MAX_THUMBNAILS", 1)
    monkeypatch.setattr("explainers.analysis.regions.MAX_EXAMPLES", 1)


@pytest.fixture
def skip_pictures(monkeypatch):
    monkeypatch.setattr("saliency_reports.reporting.write_pictures", lambda *_: [])


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rod_net.py").write_text(USER_MODEL)
    (tmp_path / "rod_data.py").write_text(DATASET)
    (tmp_path / "rods.yaml").write_text("{class_path: rod_data.Rods, init_args: {num_points: 256}}")
    torch.save({"bias": torch.zeros(3)}, "a.pt")
    torch.save({"bias": torch.tensor([-30.0, 0, 0])}, "b.pt")
    model = (
        "--model=rod_net.py:Net",
        "--num_points=256",
        "--frame=given",
        "--output=logits",
        "--layout=BN3",
    )
    common = (
        *model,
        "--class_names",
        "marked",
        "tall",
        "wide",
        "--protocols=dropping",
        "--out=out",
    )
    return lambda *arguments: run_explain(*common, "--methods", METHOD, "random", *arguments)


def test_shortcut_reported_first(run, tmp_path, capsys, skip_pictures):
    run("--ckpt=a.pt", "--data=rods.yaml")
    summary = load_summary("out/summary.json")
    assert [shortcut["class"] for shortcut in summary["shortcuts"]] == ["marked"]
    sentence = (
        f"Removing these {BLOB_SIZE} points loses ‘marked’ on 4 of 4 shapes; adding them turns"
    )
    assert sentence in " ".join(capsys.readouterr().out.split())
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert page.index(sentence) < page.index('id="ranking"')
    sheets = {path.name for path in tmp_path.glob("out/figures/*")}
    assert "shortcut.marked.png" in sheets and "error.marked+tall.png" not in sheets  # 2 shapes

    (tmp_path / "out/findings.json").unlink()
    run("--ckpt=a.pt", "--analyse=out")
    assert load_summary("out/summary.json") == summary
    with pytest.raises(SystemExit, match="does not give the predictions"):
        run("--ckpt=b.pt", "--analyse=out")


def test_confused_pair(run, tmp_path, capsys):
    run("--ckpt=a.pt", "--data=rods.yaml", "--errors", "tall", "marked")
    errors = load_summary("out/summary.json")["errors"]
    assert errors["pairs"] == [{"label": "tall", "predicted": "marked", "shapes": 2}]
    assert errors["methods"]["distance_map"]["protocols"]["dropping"]["gap"]["mean"] > 10
    values = load_saliency("out/heatmaps/rod00.distance_map.npz").saliency
    assert values[:BLOB_SIZE].min() > 0 > values.min()
    assert (
        b"comment blue for 'tall', red for 'marked'"
        in (tmp_path / "out/heatmaps/rod00.distance_map.ply").read_bytes()
    )
    assert "Errors under dropping" in capsys.readouterr().out
    assert "Lead over random" in (tmp_path / "out/report.html").read_text("utf-8")


def test_versus_with_parts(run, tmp_path, skip_pictures):
    for row, points in enumerate(make_rods(1)[0]):
        np.save(
            f"rod{row}.npy", np.column_stack([points, points, np.arange(POINT_COUNT) < BLOB_SIZE])
        )
    files = [f"rod{row}.npy" for row in range(3)]
    run(
        "--ckpt=a.pt",
        "--versus=tall",
        "--classes=marked",
        "--parts",
        "rod",
        "blob",
        "--input",
        *files,
    )
    (group,) = json.loads((tmp_path / "out/findings.json").read_bytes())["groups"]
    assert (group["target"], group["versus"], group["shapes"]) == ("marked", "tall", ["rod0"])
    assert group["parts"][0]["name"] == "blob"


def test_compare_checkpoints(run, tmp_path, capsys, skip_pictures):
    run("--ckpt", "a.pt", "b.pt", "--data=rods.yaml", "--errors")
    first, second = (ResultFolder.open(f"out/{letter}") for letter in "ab")
    assert [record.name for record in second.records()] == ["rod00", "rod01"]
    assert first.load("rod00").target_key == second.load("rod00").target_key == (0, 1)
    (row,) = json.loads((tmp_path / "out/comparison.json").read_bytes())["classes"]
    assert row["scores"] == pytest.approx([1, 0], abs=0.01)
    assert "comparison.html" in capsys.readouterr().out


def test_config_scalar_checkpoint(run, tmp_path, skip_pictures):
    (tmp_path / "c.yaml").write_text("{ckpt: a.pt, data_config: rods.yaml, limit: 1}")
    run("--config=c.yaml")
    assert load_summary("out/summary.json")["about"]["model"] == "Net with a.pt"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ckpt", "a.pt", "a.pt", "a.pt"], "two to compare"),
        (["--ckpt=a.pt", "--errors", "--input=rods.yaml"], "need labels"),
        (["--ckpt=a.pt", "--data=rods.yaml", "--errors=wide"], "No shape is misclassified"),
        (["--ckpt=a.pt", "--data=rods.yaml", "--classes=round"], "no class 'round'"),
        (["--ckpt=a.pt", "--analyse=."], "not a directory of PointLens results"),
    ],
)
def test_invalid_selection_no_output(run, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run(*arguments)
    assert not (tmp_path / "out").exists()
