"""Options for a user's model, on a network whose predictions are known by construction."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from explain.options import build_parser
from saliency_reports import ResultFolder, load_summary
from tests.commands import run_explain

SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.tensor(5.0))

    def forward(self, points):
        return self.scale * (points @ torch.eye(3)).abs().amax(1)[:, :2]

class Voxels(Net):
    def forward(self, data):
        return torch.cat([super(Voxels, self).forward(p[None]) for p in data["clouds"]])

def collate(batch):
    return {"clouds": batch.to_list()}
"""
EXTENTS = {"wide": [1, 0.1, 0.1], "tall": [0.1, 1, 0.1]}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("saliency_reports.reporting.draw_report", lambda *_: None)
    monkeypatch.setattr("saliency_reports.reporting.write_pictures", lambda *_: [])
    Path("extent_net.py").write_text(SOURCE)
    torch.save({"state_dict": {"scale": torch.tensor(5.0)}, "classes": list(EXTENTS)}, "a.pt")
    points = np.random.default_rng(0).uniform(-1, 1, (64, 3))
    for name, extent in EXTENTS.items():
        Path("data", name).mkdir(parents=True)
        np.save(f"data/{name}/{name}.npy", points * extent)
    np.save("data/tall/mislabelled.npy", points * EXTENTS["wide"])
    common = "--ckpt=a.pt", "--model=extent_net.py:Net", "--input=data", "--out=out"
    return lambda *more: run_explain(*common, "--protocols=dropping", "--budget=40", *more)


def test_labels_from_directories(run, capsys):
    run("--frame=given", "--errors")
    (record,) = ResultFolder.open("out").records()
    shape = record.load()
    assert (shape.name, shape.subject.label, shape.predicted) == ("mislabelled", 1, 0)
    assert 30 < shape.heatmaps[0].evaluations <= 40
    output, errors = capsys.readouterr()
    assert "mislabelled: wide 0.99 (labelled tall by its directory" in output
    assert len(re.findall("Model input: 64 points.*softmax", errors)) == 1


def test_collate(run, capsys):
    run("--frame=given", "--model=extent_net.py:Voxels", "--collate=extent_net.py:collate")
    assert "tall: tall 0.99" in capsys.readouterr().out


def test_comparison_survives_bad_file(run):
    Path("data/tall/empty.ply").touch()
    with pytest.raises(SystemExit, match="1 of 4 shapes failed"):
        run("--frame=given", "--ckpt", "a.pt", "a.pt")
    assert Path("out/comparison.html").exists()
    assert [load_summary(f"out/{model}/summary.json")["shapes"] for model in "ab"] == [3, 3]


def test_all_missing_settings(run):
    np.save("far.npy", np.load("data/tall/tall.npy") + np.array([9, 0, 0]))
    with pytest.raises(SystemExit, match="2 settings need") as stop:
        run("--input=far.npy", "--model_up=y")
    assert not Path("out").exists()
    command = re.search("pointlens explain (.*)", str(stop.value))[1]
    assert "--up x|y|z" in command and "--frame " in command
    run_explain(*shlex.split(re.sub(r"\|\S+", "", command)))
    assert load_summary("out/summary.json")["shapes"] == 1


def test_missing_model_hint(run):
    with pytest.raises(SystemExit, match=r"--model my_file.py:MyNet\n.*trained: --num_points N"):
        run_explain("--ckpt=a.pt", "--input=data")


def test_expected_time(run, monkeypatch, capsys):
    monkeypatch.setattr("explain.monitor.ESTIMATE_DELAY", 0)
    run("--frame=given", "--budget=120")
    assert len(re.findall(r"Expected time: .*\d\d:\d\d.*--budget", capsys.readouterr().out)) == 1


def test_help_is_short(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    text = build_parser().format_help()
    assert "type:" not in text and "Literal" not in text
    assert max(len(group.splitlines()) for group in text.split("\n\n")) <= 30


def test_bin_columns_from_channels(run):
    Path("extent_net.py").write_text(SOURCE.replace("torch.eye(3)", "torch.eye(5, 3)"))
    rows = np.column_stack([np.load("data/tall/tall.npy"), np.arange(64), np.full(64, 7)])
    rows.astype(np.float32).tofile("scan.bin")
    run("--frame=given", "--input=scan.bin", "--channels", "intensity", "ring")
    channels = ResultFolder.open("out").load("scan").subject.cloud.channels
    assert channels["intensity"].ravel().tolist() == list(range(64))
    assert (channels["ring"] == 7).all()
