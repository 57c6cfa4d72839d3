"""The options for detectors and segmenters."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from lightning_modules import load_classifier
from lightning_modules.detector import PillarDetector
from saliency_reports import ResultFolder
from tests.commands import run_explain

SOURCE = """
import torch

class Detector(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("box", torch.zeros(7))

    def forward(self, clouds):
        counts = [(cloud[:, :3] - self.box[:3]).abs().le(1).all(1).sum() for cloud in clouds]
        label = torch.zeros(1, dtype=torch.long)
        return [{"boxes": self.box[None], "scores": n[None] / 125, "labels": label} for n in counts]

class Segmenter(Detector):
    def forward(self, points):
        distance = (points @ torch.eye(3) - self.box[:3]).norm(dim=2)
        return torch.stack([2 - distance, distance - 2], 2) * points[..., 2].amax(1)[:, None, None]
"""
CAR, HIDDEN = [5, 0, 0, 2, 2, 2, 0], [5, 9, 0, 2, 2, 2, 0]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("saliency_reports.reporting.draw_report", lambda *_: None)
    monkeypatch.setattr("saliency_reports.reporting.write_pictures", lambda *_: [])
    Path("scene_net.py").write_text(SOURCE)
    torch.save({"box": torch.tensor(CAR).float()}, "a.pt")
    points = np.random.default_rng(0).uniform(-1, 1, (100, 3))
    np.save("scan.npy", np.concatenate([points + CAR[:3], points + HIDDEN[:3]]))
    Path("labels").mkdir()

    def run(model, *more):
        common = "--ckpt=a.pt", "--input=scan.npy", "--class_names", "car", "road", "--out=out"
        run_explain(*common, f"--model=scene_net.py:{model}", "--budget=80", *more)
        return [record.load().scene for record in ResultFolder.open("out").records()]

    return run


def test_detect_with_labels(run, capsys):
    np.savetxt("labels/scan.txt", [CAR, HIDDEN])
    objects = run("Detector", "--detect", "--labels=labels")
    assert {o["outcome"]: o["score"] for o in objects} == pytest.approx({"hit": 0.8, "miss": 0})
    assert "scan/0_car: Correctly detected" in capsys.readouterr().out
    np.savetxt("labels/scan.txt", [CAR])
    with pytest.raises(SystemExit, match="different input"):
        run("Detector", "--detect", "--labels=labels")


def test_box(run):
    (scene,) = run("Detector", "--box", *CAR, "--target=car", "--score=centre")
    assert (scene["box"], scene["score_name"]) == (CAR, "centre")


def test_wrong_segment(run):
    np.save("labels/scan.npy", np.zeros(200, int))
    (scene,) = run("Segmenter", "--labels=labels", "--frame=given", "--output=logits")
    assert (scene["class_name"], scene["true_class_name"]) == ("road", "car")


def test_region_interior(run):
    (scene,) = run("Segmenter", "--region", 5, 0, 0, 2, "--interior", "--frame=given")
    assert (scene["class_name"], scene["point_count"]) == ("car", 100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--min_score=0.3"], "--min_score needs --detect"),
        (["--detect", "--region=car"], "Cannot combine a detector and --region"),
        (["--detect", "--target=car"], "--target is the class of"),
        (["--detect", "--errors"], "for a classifier"),
        (["--detect", "--labels=labels"], "has no scan.txt"),
    ],
)
def test_error_messages(run, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run("Detector", *arguments)


def test_builtin_detector_checkpoint(tmp_path):
    detector = PillarDetector(class_names=("car",))
    content = {"state_dict": detector.state_dict(), "hyper_parameters": dict(detector.hparams)}
    detector.on_save_checkpoint(content)
    torch.save(content, tmp_path / "a.ckpt")
    loaded = load_classifier(tmp_path / "a.ckpt")
    assert loaded.card == detector.card and not loaded.training
    torch.testing.assert_close(loaded.state_dict(), detector.state_dict())
