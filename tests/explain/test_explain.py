import csv
import json

import numpy as np
import pytest
import torch
import trimesh

from point_geometry import read_shape
from saliency_reports import load_saliency, load_summary
from tests.commands import run_explain
from tests.wandb_history import history


def read_rows(out):
    with (out / "shapes.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def run(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: run_explain("--ckpt", checkpoint, "--methods", "gradcam", *arguments)


def test_checkpoint_only(checkpoint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_explain("--ckpt", checkpoint, "--limit", 3, "--budget", 40, "--wandb.mode=offline")
    (out,) = (tmp_path / "results").iterdir()
    summary = load_summary(out / "summary.json")
    assert summary["shapes"] == 3 and sorted(summary["methods"]) == ["random", "rank"]
    assert len({row["label"] for row in read_rows(out)}) == 3
    for suffix in "ply", "png", "npz":
        assert len(list((out / "heatmaps").glob(f"*.{suffix}"))) == len(read_rows(out))
    printed = capsys.readouterr().out
    assert (
        printed.index("Dropping protocol") < printed.index("Smoothing protocol")
        and "wandb sync" in printed
    )
    logged = history(next(out.glob("wandb/offline-run-*")))
    gap = summary["methods"]["rank"]["protocols"]["smoothing"]["gap"]["mean"]
    assert logged["explain_smoothing/rank_gap"] == [gap] and "report/path" in logged


def test_mesh_up_axis(run, tmp_path, capsys):
    bottle = trimesh.creation.cylinder(0.3, 2).apply_translation([1000, 0, 0])
    bottle.export("z_up.off")
    trimesh.Trimesh(
        read_shape("z_up.off").vertices[:, [0, 2, 1]], bottle.faces, process=False
    ).export("y_up.obj", digits=12)
    run("--input", "z_up.off", "y_up.obj", "--out", "out")
    assert "z up" in capsys.readouterr().out
    z_up, y_up = (load_saliency(f"out/heatmaps/{name}.gradcam.npz") for name in ("z_up", "y_up"))
    assert np.array_equal(z_up.points, read_shape("z_up.off").vertices)
    np.testing.assert_allclose(z_up.saliency, y_up.saliency, atol=1e-4)
    assert np.array_equal(read_shape("out/heatmaps/z_up.gradcam.ply").faces, bottle.faces)


def test_unknown_up_axis(run, shapes, capsys):
    np.savetxt("scan.xyz", shapes.points[6][:, [0, 2, 1]])
    with pytest.raises(SystemExit, match=r"--up x: \w+ .*\n.*--up y: \w+ .*\n.*--up z: chair"):
        run("--input", "scan.xyz")
    run("--input", "scan.xyz", "--up", "z", "--target", "stool", "--out", "out")
    assert "scan: chair" in capsys.readouterr().out


def test_failure_isolation(run, shapes, tmp_path):
    for directory, cloud in zip("ab", shapes.points, strict=False):
        (tmp_path / "in" / directory).mkdir(parents=True)
        np.save(f"in/{directory}/scan.npy", cloud)
    (tmp_path / "in" / "empty.ply").touch()
    with pytest.raises(SystemExit, match="2 of 4 shapes failed"):
        run("--input", "in", "missing.off", "--up", "y", "--out", "out")
    assert [row["shape"] for row in read_rows(tmp_path / "out")] == [
        "in/a/scan.npy",
        "in/b/scan.npy",
    ]
    assert sorted(load_summary("out/summary.json")["failures"]) == ["empty", "missing"]


def test_resume_missing_only(run, tmp_path, capsys):
    run("--limit", 3, "--out", "out")
    expected = read_rows(tmp_path / "out")
    lost, *kept = (tmp_path / "out" / "records").iterdir()
    lost.write_bytes(lost.read_bytes()[:100])
    times = [path.stat().st_mtime_ns for path in kept]
    run("--limit", 3, "--out", "out")
    assert "2 of 3 shapes are already done" in capsys.readouterr().out
    assert (
        read_rows(tmp_path / "out") == expected
        and [path.stat().st_mtime_ns for path in kept] == times
    )


def test_resume_rejects_changes(run, checkpoint, shapes, tmp_path):
    np.save("a.npy", shapes.points[0])
    np.save("b.npy", shapes.points[1])
    torch.save(torch.load(checkpoint) | {"epoch": 99}, "other.ckpt")
    same = "--input", "a.npy", "--up", "y", "--out", "out"
    run(*same)
    before = read_rows(tmp_path / "out")
    for change, message in [
        (["--seed", 1], "seed was 0"),
        (["--ckpt", "other.ckpt"], "checkpoint was"),
        (["--up", "z"], "different input"),
        (["--input", "b.npy"], "other shapes"),
        (
            ["--methods", "{class_path: explainers.GradCAM, init_args: {pooling: mean}}"],
            "methods.gradcam was",
        ),
    ]:
        with pytest.raises(SystemExit, match=message):
            run(*same, *change)
    assert read_rows(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ckpt", "nothing.ckpt"], "no checkpoint file"),
        (["--methods", "lime"], "Choose from: curvature"),
        (["--methods", "{class_path: explainers.Rank, init_args: {budget: 1}}"], "budget is 1"),
        (["--methods", "rank", "--budget", 1], "budget is 1"),
        (["--budget", 100], "--budget is not a setting of gradcam"),
        (["--target", "sofa"], "one of airplane"),
        (["--limit", 0], "--limit is 0"),
        (["--layer", "head", "--limit", 1], "not a per-point layer"),
        (["--model", "nothing.py:Net"], "Cannot import nothing.py"),
        (["--ckpt", "pretrained:dgcnn", "--data.root", "nowhere"], "nowhere"),
    ],
)
def test_error_messages(run, arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        run(*arguments)
    assert message in f"{stop.value} {capsys.readouterr().err}"


def test_options_override_config(run, tmp_path):
    (tmp_path / "explain.yaml").write_text("methods: [random]\nlimit: 1\nout: out")
    run("--config", "explain.yaml")
    summary = load_summary("out/summary.json")
    assert (list(summary["methods"]), summary["shapes"]) == (["gradcam"], 1)


def test_user_method_config(checkpoint, tmp_path):
    methods = [
        "random",
        {"class_path": "tests.explainers.checks.test_checks.Height", "init_args": {"sign": -1}},
    ]
    (tmp_path / "explain.yaml").write_text(json.dumps({"methods": methods, "limit": 1}))
    run_explain(
        "--ckpt", checkpoint, "--config", tmp_path / "explain.yaml", "--out", tmp_path / "out"
    )
    saved = load_saliency(next((tmp_path / "out" / "heatmaps").glob("*.height.npz")))
    assert np.corrcoef(saved.saliency, saved.points[:, 1])[0, 1] < -0.99


def test_checks(run, shapes, tmp_path):
    run("--limit", 2, "--checks", "weights", "stability", "localisation", "--out", "out")
    found = json.loads((tmp_path / "out" / "checks" / "checks.json").read_text())["checks"]
    assert [row["check"] for row in found] == [
        "randomised weights",
        "seed",
        "point order",
        "resampling",
        "localisation",
    ]
    table = np.column_stack([shapes.points[0], shapes.points[0, :, 0]])
    np.savetxt("plane.csv", table, delimiter=",", header="x,y,z,fixation", comments="")
    run("--gaze", ".", "--out", "gaze")
    assert (tmp_path / "gaze" / "checks" / "gaze.pdf").stat().st_size > 1000


def test_fill_cache(run, tmp_path, monkeypatch):
    monkeypatch.setenv("POINTLENS_CACHE", str(tmp_path / "cache"))
    run("--limit", 3, "--fill-cache")
    monkeypatch.setattr("datamodules.pyramid_cache.build_pyramid", None)
    run("--limit", 3, "--out", "out")
    assert load_summary("out/summary.json")["shapes"] == 3


def test_rerun_skips_result_directory(run, shapes, tmp_path):
    trimesh.creation.box().export("box.obj")
    np.save("scan.npy", shapes.points[0])
    with pytest.raises(SystemExit, match="1 of 2 shapes failed"):
        run("--input", ".", "--out", "out")
    run("--input", ".", "--out", "out", "--up", "y")
    assert [row["shape"] for row in read_rows(tmp_path / "out")] == ["box", "scan"]


def test_example_input(run, capsys):
    run("--input", "example:chair", "--protocols")
    assert "chair: " in capsys.readouterr().out
    with pytest.raises(SystemExit, match="Choose from example:chair"):
        run("--input", "example:sofa")
