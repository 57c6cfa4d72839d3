import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from explainers.results import Explanation
from point_geometry.sampling import sample_shape
from point_geometry.shape import Shape
from pointlens.utils.errors import PointLensError
from saliency_reports import (
    ResultFolder,
    build_summary_table,
    load_saliency,
    load_summary,
    save,
    scalar_metrics,
)
from saliency_reports.figures.colours import GREY, get_palette
from saliency_reports.reporting import finish_results
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape

SETTINGS = {"model": "abc", "methods": ("rank", "random"), "scoring": {"seed": 0}}


@pytest.fixture
def results(tmp_path):
    return ResultFolder(tmp_path / "out", CLASSES, SETTINGS)


def read_rows(results):
    with (results.path / "shapes.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_files(path):
    return {p.relative_to(path): p.read_bytes() for p in path.rglob("*") if p.is_file()}


def sample_vertices(vertices, faces=None):
    return sample_shape(Shape(vertices, faces, "z"), 64, up="z", model_up="y")


def test_round_trip(results):
    box = trimesh.creation.box()
    shape = make_explained_shape(
        label=1, predicted=2, source=sample_vertices(box.vertices, box.faces)
    )
    assert not results.has("a", "f")
    results.add(shape, "f")
    reopened = ResultFolder(results.path, CLASSES, SETTINGS)
    assert reopened.has("a", "f")
    np.testing.assert_equal(asdict(reopened.load("a")), asdict(shape))
    with pytest.raises(PointLensError, match="no intact result for 'b'"):
        results.load("b")


def test_scan_coordinates(results):
    vertices = np.random.default_rng(0).normal(size=(500, 3)) + np.array([5e5, 5e6, 100])
    vertices[[3, 77]] = np.nan
    shape = make_explained_shape(source=sample_vertices(vertices))
    results.add(shape, "f")
    points, saliency = load_saliency(results.path / "heatmaps/a.rank.npz")
    cloud = trimesh.load(results.path / "heatmaps/a.rank.ply", process=False)
    np.testing.assert_array_equal(points, vertices)
    np.testing.assert_array_equal(cloud.vertices, vertices)
    np.testing.assert_array_equal(saliency, shape.input_saliency(shape.heatmaps[0]))
    assert np.flatnonzero(np.isnan(saliency)).tolist() == [3, 77]
    assert (cloud.colors[3, :3] == GREY).all()
    assert (cloud.colors[np.nanargmax(saliency), :3] == get_palette("plasma")[-1]).all()
    finish_results(results, report=False)
    assert read_rows(results)[0]["nan_rows"] == "2"


def test_coarse_mesh_samples(results):
    box, ball = trimesh.creation.box(), trimesh.creation.icosphere(3)
    source = sample_vertices(box.vertices, box.faces)
    results.add(make_explained_shape("box", source=source), "f")
    results.add(
        make_explained_shape("ball", source=sample_vertices(ball.vertices, ball.faces)), "f"
    )
    mesh = trimesh.load(results.path / "heatmaps/box.rank.ply", process=False)
    np.testing.assert_array_equal(mesh.faces, box.faces)
    assert mesh.visual.kind == "vertex"
    cloud = trimesh.load(results.path / "heatmaps/box.rank+sampled.ply")
    np.testing.assert_array_equal(cloud.vertices, source.source_points)
    assert not list(results.path.glob("heatmaps/ball*sampled*"))


def test_table_rows(results):
    results.add(make_explained_shape("b", label=1, predicted=2, seed=1), "f")
    results.add(make_explained_shape("a", gaps={"rank": 0.6, "flat": 0}, constant=["flat"]), "f")
    summary = finish_results(results, {"c": "unreadable"}, report=False)
    table = read_rows(results)
    assert [(r["shape"], r["method"], r["target"], r["counted"]) for r in table] == [
        ("a", "flat", "chair", "True"),
        ("a", "rank", "chair", "True"),
        ("b", "random", "lamp", "False"),
        ("b", "rank", "lamp", "False"),
        ("b", "random", "table", "False"),
        ("b", "rank", "table", "False"),
    ]
    scores = ("smoothing_gap", "least_deletion", "least_insertion", "surviving_score", "constant")
    assert [table[1][column] for column in scores] == ["0.6", "0.05", "0.05", "0.0", "False"]
    assert table[0]["constant"] == "True"
    saved = {load_saliency(results.path / f"{r['files']}.npz").saliency.tobytes() for r in table}
    assert len(saved) == len(table)
    assert summary == json.loads((results.path / "summary.json").read_text())
    assert summary["failures"] == {"c": "unreadable"}
    assert not results.report_path.exists()


def test_unsafe_names(tmp_path):
    names = ["a", "A", "a/b", "a_b", "../../up", "/etc/x", "..", "", "椅子", "é" * 300, "nul"]
    names += ["=1+1", " @SUM(A1)", 'x",\n=2', "x;=3", "bad\udcff", "a.rank"]
    results = ResultFolder(tmp_path / "deep/er/out", ["-2+3", "b", "c"], {})
    for name in names:
        results.add(make_explained_shape(name, gaps={"rank": 0.5}), name)
    results.add(make_explained_shape("dots", gaps={"a.b": 0.5, "a/b": 0.5}), "f")
    results.add(make_explained_shape("dots.a", gaps={"b": 0.5}), "f")
    finish_results(results, report=False)
    assert all(results.has(name, name) and results.load(name).name == name for name in names)
    pictures = list(tmp_path.rglob("*.png"))
    assert {picture.parent for picture in pictures} == {results.path / "heatmaps"}
    assert len({picture.name.casefold() for picture in pictures}) == len(names) + 3
    table = read_rows(results)
    assert {"'=1+1", "' @SUM(A1)", 'x",\n=2', "椅子"} <= {row["shape"] for row in table}
    assert table[0]["label"] == "'-2+3"


def test_marked_map_colours(results):
    def get_saturation(name):
        pixels = np.asarray(Image.open(results.path / f"heatmaps/{name}.rank.png"))[70:560]
        return np.ptp(pixels, axis=-1).max()

    results.add(make_explained_shape("plain"), "f")
    results.add(make_explained_shape("constant", constant=["rank"]), "f")
    results.add(make_explained_shape("survivor", floor=0.9), "f")
    shape = make_explained_shape("unreliable")
    unreliable = replace(shape.heatmaps[0], scale=0.3, reliability=0.2)
    results.add(replace(shape, heatmaps=[unreliable]), "f")
    finish_results(results, report=False)
    assert (
        get_saturation("constant")
        < 20
        < get_saturation("unreliable")
        < 100
        < 150
        < get_saturation("plain")
    )
    assert get_saturation("survivor") == get_saturation("plain")
    assert np.load(results.path / "heatmaps/unreliable.rank.npz")["reliability"] == 0.2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"settings": SETTINGS | {"scoring": {"seed": 1}}}, ": scoring.seed was 0, now 1. "),
        ({"settings": SETTINGS | {"limit": 3}}, "limit was None, now 3"),
        ({"class_names": ["x", "y", "z"]}, "class_names was"),
        ({"colormap": "jet"}, "colormap was 'plasma', now 'jet'"),
        ({"colormap": "jett"}, "Unknown colour map"),
    ],
)
def test_changed_settings(results, change, message):
    results.add(make_explained_shape(), "f")
    before = read_files(results.path)
    with pytest.raises(PointLensError, match=message):
        ResultFolder(results.path, **{"class_names": CLASSES, "settings": SETTINGS} | change)
    assert read_files(results.path) == before


def test_changed_input(results):
    results.add(make_explained_shape(), "old")
    with pytest.raises(PointLensError, match="different input"):
        results.has("a", "new")
    with pytest.raises(PointLensError, match="different input"):
        results.add(make_explained_shape(seed=1), "new")


def test_duplicate_methods(results):
    shape = make_explained_shape()
    with pytest.raises(PointLensError, match="same method name"):
        results.add(replace(shape, heatmaps=shape.heatmaps * 2), "f")


@pytest.mark.parametrize("claimed", [False, True])
def test_unrelated_summary(tmp_path, claimed):
    if claimed:
        ResultFolder(tmp_path, CLASSES, SETTINGS)
    (tmp_path / "summary.json").write_text('{"accuracy": 1}')
    before = read_files(tmp_path)
    with pytest.raises(PointLensError, match=r"summary\.json"):
        ResultFolder(tmp_path, CLASSES, SETTINGS)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-30], lambda b: b[:9000] + b"oops" + b[9004:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_damaged_record(results, damage):
    results.add(make_explained_shape(), "f")
    record = results.path / "records/a.record"
    record.write_bytes(damage(record.read_bytes()))
    assert not results.has("a", "f")
    assert list(finish_results(results, report=False)["failures"]) == ["a"]
    results.add(make_explained_shape(), "f")
    assert finish_results(results, report=False)["counted"] == 1


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 100)])
def test_damaged_output(results, damage):
    results.add(make_explained_shape(), "f")
    damage(results.path / "heatmaps/a.rank.ply")
    assert not results.has("a", "f")
    results.add(make_explained_shape(), "f")
    assert (results.path / "heatmaps/a.rank.ply").stat().st_size > 100


def test_full_disk(results, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    results.add(make_explained_shape(), "f")
    finish_results(results, report=False)
    before = read_files(results.path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"Cannot write .*No space"):
        results.add(make_explained_shape("b"), "f")
    with pytest.raises(OSError, match=r"Cannot write .*No space"):
        finish_results(results, report=False)
    assert read_files(results.path) == before


WORKER = """
import json, os, signal, sys
from saliency_reports import ResultFolder
from saliency_reports.reporting import finish_results
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape

path, settings, names, writes_left = sys.argv[1:4] + [int(sys.argv[4])]

def kill_during_write(descriptor):
    global writes_left
    writes_left -= 1
    if writes_left == 0:
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = kill_during_write
results = ResultFolder(path, CLASSES, json.loads(settings))
for name in names:
    results.add(make_explained_shape(name, seed=ord(name)), "f")
    finish_results(results, report=False)
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_concurrent_writers(results, tmp_path):
    shared_path = tmp_path / "shared_path"
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, shared_path, json.dumps(SETTINGS), names, str(writes)],
            cwd=Path(__file__).parents[3],
        )
        for names, writes in [("dcba", -1), ("abcd", -1), ("e", 5)]
    ]
    assert [worker.wait(120) for worker in workers] == [0, 0, -signal.SIGKILL]
    resumed = ResultFolder(shared_path, CLASSES, SETTINGS)
    assert [resumed.has(name, "f") for name in "abcde"] == [True] * 4 + [False]
    (shared_path / "heatmaps" / f".{'0' * 32}.partial").write_text("left by a killed writer")
    for target in (results, resumed):
        for name in "abcde":
            target.add(make_explained_shape(name, seed=ord(name)), "f")
        finish_results(target, report=False)
    assert read_files(shared_path) == read_files(results.path)


FORMAT_1 = Path(__file__).parent / "format_1"


def test_format_1(tmp_path):
    summary = load_summary(FORMAT_1 / "summary.json")
    assert summary["methods"]["rank"]["protocols"]["smoothing"]["gap"]["mean"] == pytest.approx(0.6)
    points, saliency = load_saliency(FORMAT_1 / "a.rank.npz")
    results = ResultFolder(shutil.copytree(FORMAT_1, tmp_path / "old"), CLASSES, {"seed": 0})
    shape = results.load("a")
    np.testing.assert_array_equal(shape.subject.source.shape.vertices, points)
    np.testing.assert_allclose(shape.heatmaps[0].saliency, saliency)
    assert finish_results(results)["counted"] == 1
    assert load_summary(results.path / "summary.json")["format_version"] == 1
    assert scalar_metrics(summary, "val")["val_smoothing/rank_gap"] == pytest.approx(0.6)
    assert build_summary_table(summary).renderables


def test_format_2(tmp_path):
    """The fixture was written by the last release with format 2."""
    path = shutil.copytree(FORMAT_1.with_name("format_2"), tmp_path / "old")
    results, stored = ResultFolder.open(path), load_summary(path / "summary.json")
    stored_rows, shape = read_rows(results), results.load("a")
    points, saliency = load_saliency(path / "a.rank.npz")
    np.testing.assert_array_equal(shape.subject.source.shape.vertices, points)
    np.testing.assert_allclose(shape.input_saliency(shape.heatmaps[0]), saliency, atol=1e-6)
    assert shape.pyramid.shape == (11, 32, 3) and len(shape.subject.source.shape.faces) == 12
    assert [h.target_key for h in results.load("b").heatmaps] == [(1, None), (0, None), (1, 0)]
    assert results.findings()["groups"]
    assert stored["methods"]["rank"]["role"] == shape.heatmaps[0].role == "method"
    summary = finish_results(results)
    assert (summary["format_version"], summary["counted"]) == (2, stored["counted"])
    for column in "shape", "target", "probability", "smoothing_gap", "dropping_gap", "scale":
        assert [row[column] for row in read_rows(results)] == [row[column] for row in stored_rows]


def test_mixed_formats(results, tmp_path):
    old = ResultFolder(shutil.copytree(FORMAT_1, tmp_path / "old"), CLASSES, {"seed": 0})
    before = read_files(old.path)
    for attempt in (
        lambda: old.add(make_explained_shape("b"), "f"),
        lambda: ResultFolder(old.path, CLASSES, SETTINGS),
        lambda: results.add(old.load("a"), "f"),
        lambda: save(Explanation([old.load("a")], CLASSES), tmp_path / "new"),
    ):
        with pytest.raises(PointLensError, match="format version 1"):
            attempt()
    shutil.copytree(old.path / "records", results.path / "records")
    with pytest.raises(PointLensError, match="another format version"):
        finish_results(results)
    assert read_files(old.path) == before


def test_newer_format(results, tmp_path, monkeypatch):
    with monkeypatch.context() as newer:
        for module in ("formats", "records", "manifest"):
            newer.setattr(f"saliency_reports.storage.{module}.FORMAT_VERSION", 9)
        results.format_version = 9
        results.add(make_explained_shape(), "f")
        finish_results(results, report=False)
        ResultFolder(tmp_path / "new", CLASSES, {})
    for attempt in (
        lambda: load_summary(results.path / "summary.json"),
        lambda: load_saliency(results.path / "heatmaps/a.rank.npz"),
        lambda: results.has("a", "f"),
        lambda: ResultFolder(tmp_path / "new", CLASSES, {}),
    ):
        with pytest.raises(PointLensError, match=r"format version 9.*Upgrade"):
            attempt()


@pytest.mark.parametrize("load", [load_summary, load_saliency])
def test_unrelated_file(tmp_path, load):
    (tmp_path / "notes").write_text("hello")
    with pytest.raises(PointLensError, match="damaged"):
        load(tmp_path / "notes")
