import csv
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from explainers.inputs.sample import LazySample, Sample
from explainers.registry import resolve_methods
from explainers.runner import Runner
from point_geometry import Cloud
from point_geometry.cloud import PART
from pointlens import Classifier, PointLensError
from saliency_reports import ResultFolder, analyse, load_summary, save_pictures
from saliency_reports.pipeline import explain_missing, run_pipeline
from saliency_reports.reporting import finish_results
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape

pytestmark = pytest.mark.usefixtures("reports")


def make_classifier(gain=20.0, **options):
    """Predicts the longest axis, with a confidence that rises with `gain`."""
    return Classifier(lambda x: gain * x.abs().amax(1), "BN3", output="logits", **options)


def make_runner(method="random", **options):
    return Runner(make_classifier(**options), resolve_methods(method), protocols=["dropping"])


def load_rod(index):
    points = np.random.default_rng(index).uniform(-1, 1, (32, 3)).astype("f") * np.float32(
        [1, 0.2, 0.2]
    )
    return Sample(
        f"rod{index}", Cloud.from_arrays(points, {PART: (points[:, :1] > 0).astype(int)}), "y"
    )


def make_inputs(count):
    return [LazySample(f"rod{index}", partial(load_rod, index), "f") for index in range(count)]


@pytest.fixture
def results(tmp_path):
    return ResultFolder(tmp_path, CLASSES, {})


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr("saliency_reports.reporting.write_pictures", lambda *_: None)


def test_batches_and_failures(results, monkeypatch):
    def fail():
        raise PointLensError("unreadable")

    sizes, batch, inputs = [], Runner.batch, make_inputs(9)
    monkeypatch.setattr(Runner, "batch_size", 4)
    monkeypatch.setattr(Runner, "batch", lambda self, s: sizes.append(len(s)) or batch(self, s))
    inputs[5] = replace(inputs[5], load=fail)
    assert explain_missing(inputs, make_runner(), results) == {"rod5": "unreadable"}
    assert sizes == [4, 1, 2, 1] and len(results.records()) == 8


def test_model_input_columns(results, no_pictures):
    run_pipeline(make_inputs(1), make_runner(), results)
    (row,) = csv.DictReader((results.path / "shapes.csv").read_text().splitlines())
    record = results.load("rod0").model_input
    assert (row["input_points"], row["input_frame"]) == ("32", "given")
    assert (record["point_count"], record["output"]) == (32, row["model_output"])


def test_model_runs_during_write(results, monkeypatch):
    second_explained, batch, add = threading.Event(), Runner.batch, ResultFolder.add

    def explain_batch(self, samples):
        if samples[0].name == "rod1":
            second_explained.set()
        return batch(self, samples)

    def add_later(*args):
        assert second_explained.wait(30)
        add(*args)

    monkeypatch.setattr(Runner, "batch", explain_batch)
    monkeypatch.setattr(ResultFolder, "add", add_later)
    assert not explain_missing(make_inputs(2), make_runner(), results)
    assert len(results.records()) == 2


def test_pictures_on_request(results, monkeypatch):
    monkeypatch.setattr("saliency_reports.reporting.count_views", lambda _: 1)
    for name in "abc":
        results.add(make_explained_shape(name, gaps={"rank": 0.5}), "f")
    finish_results(results)
    assert [path.name for path in results.path.rglob("*.png")] == ["a.rank.png"]
    (path,) = save_pictures(results.path, "c")
    picture = path.read_bytes()
    path.write_bytes(picture[:100])
    assert save_pictures(results.path)[2].read_bytes() == picture
    assert len(list(results.path.rglob("*.png"))) == 3
    with pytest.raises(PointLensError, match=r"no result for \['d'\]"):
        save_pictures(results.path, ["a", "d"])


def test_no_absolute_paths(tmp_path, no_pictures):
    settings = {"model": ["/home/ann/net.py:Net"], "args": {"config": "/home/ann/net.yaml"}}
    results = ResultFolder(tmp_path, CLASSES, settings)
    results.add(make_explained_shape(), "f")
    finish_results(results, {"b": "/home/ann/b.ply: no points"}, about={"data": "/home/ann/scans"})
    assert not any(b"/home" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())
    summary = load_summary(tmp_path / "summary.json")
    assert summary["failures"] == {"b": "b.ply: no points"}
    for same in settings, summary["settings"]:
        assert ResultFolder(tmp_path, CLASSES, same).has("a", "f")
    with pytest.raises(PointLensError, match=r"args\.config was"):
        ResultFolder(tmp_path, CLASSES, settings | {"args": {"config": "/home/bob/net.yaml"}})


def test_analyse(results, no_pictures):
    def list_part_names(findings):
        return {part["name"] for group in findings["groups"] for part in group["parts"]}

    run_pipeline(make_inputs(2), make_runner("ig_only"), results, part_names=["left", "right"])
    stored = (results.path / "findings.json").read_bytes()
    other = make_classifier(gain=25.0)  # gives the same probabilities to within 1e-5
    assert other.model(torch.tensor(load_rod(0).cloud.positions[None])).softmax(1).max() > 0.99999
    with pytest.raises(PointLensError, match="does not give the predictions"):
        analyse(results.path, other)
    assert (results.path / "findings.json").read_bytes() == stored
    assert list_part_names(analyse(results.path, make_classifier())) == {"left", "right"}

    old = {key: value for key, value in results.findings().items() if key != "part_names"}
    results.save_findings(old)
    with pytest.raises(PointLensError, match="`parts="):
        analyse(results.path, make_classifier())
    assert list_part_names(analyse(results.path, make_classifier(), ["l", "r"])) == {"l", "r"}
