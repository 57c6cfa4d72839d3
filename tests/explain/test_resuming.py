"""A result directory is resumed only by the same code on the same inputs."""

import errno
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

from datamodules import PyramidCache
from explainers import Random
from pointlens.utils import kernels
from saliency_reports import load_summary
from tests.commands import run_explain
from tests.explainers.methods.toy_models import BUMPS

NET = """
from torch import nn

class Net(nn.Linear):
    def forward(self, points):
        from resumed_helper import FACTOR
        return FACTOR * super().forward(points).amax(1)
"""
METHOD = """
from explainers import Explainer

class Mine(Explainer):
    def attribute(self, task):
        return task.points[..., 0]
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("saliency_reports.reporting.draw_report", lambda *_: None)
    Path("resumed_net.py").write_text(NET)
    Path("resumed_helper.py").write_text("FACTOR = 2")
    Path("resumed_method.py").write_text(METHOD)
    torch.save(torch.nn.Linear(3, 10).state_dict(), "a.pt")
    for directory, cloud in ("a", BUMPS), ("b", -BUMPS):
        Path(directory).mkdir()
        np.save(f"{directory}/scan.npy", cloud)
    model = (
        "--ckpt=a.pt",
        "--model=resumed_net.py:Net",
        "--model_args={in_features: 3, out_features: 10}",
        "--frame=unit",
    )
    rest = "--num_points=64", "--methods", "resumed_method.Mine", "--protocols", "--out=out"
    yield lambda *more: run_explain(*model, *rest, *more or ("--input", "a"))
    for name in "resumed_net", "resumed_helper", "resumed_method":
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("file", "setting"),
    [("resumed_helper.py", "model_code"), ("resumed_method.py", "methods.mine")],
)
def test_edited_code(run, file, setting, capsys):
    run()
    run()
    assert "1 of 1 shapes are already done" in capsys.readouterr().out
    Path(file).write_text(Path(file).read_text().replace("2", "3").replace("0]", "1]"))
    with pytest.raises(SystemExit, match=f"other settings: {setting} was"):
        run()


@pytest.mark.parametrize("where", ["{load}\nclass Net", "class Net"])
def test_importlib_edit_and_comment(run, where, capsys):
    load = "runpy.run_path('scale.py')['FACTOR']"
    source = NET.replace("class Net", where.format(load=f"SCALE = {load}"))
    source = source.replace("FACTOR *", "SCALE *" if "{load}" in where else f"{load} *")
    Path("resumed_net.py").write_text(f"import runpy\n{source}")
    Path("scale.py").write_text("FACTOR = 2")
    run()
    Path("scale.py").write_text("# A comment.\nFACTOR = 2")
    run()
    assert "1 of 1 shapes are already done" in capsys.readouterr().out
    Path("scale.py").write_text("FACTOR = 3")
    with pytest.raises(SystemExit, match="model_code was"):
        run()


def test_library_upgrade(run, monkeypatch):
    run()
    monkeypatch.setattr("pointlens.utils.fingerprint._RESULT_PACKAGES", ["smoothing"])
    with pytest.raises(SystemExit, match="pointlens was"):
        run()


def test_settings_fingerprint():
    @dataclass(frozen=True)
    class Holder(Random):
        held: Any = None

    def times(factor):
        return Holder(held=lambda x: factor * x)

    large = np.zeros(5000)
    assert times(2).settings() == times(2).settings() != times(3).settings()
    assert Holder(held=lambda x: x + 1).settings() != Holder(held=lambda x: x - 1).settings()
    assert (
        Holder(held=large).settings()
        != Holder(held=np.r_[large[:2500], 1, large[2501:]]).settings()
    )


def test_duplicate_stem(run, capsys):
    run()
    for done in "1 of 2", "2 of 2":
        run("--input", "a", "b")
        assert f"{done} shapes are already done" in capsys.readouterr().out
    assert load_summary("out/summary.json")["shapes"] == 2


def test_dataset_point_count(run):
    Path("data.yaml").write_text(
        "{class_path: datamodules.GeneratedShapes, init_args: {test_size: 1, num_points: 32}}"
    )
    run("--data=data.yaml", "--limit=1")
    (record,) = Path("out/records").iterdir()
    assert len(np.unique(np.load(record)["points"], axis=0)) == 64


def test_cache_per_device(tmp_path, monkeypatch):
    stale = tmp_path / f".{'0' * 32}.partial"
    stale.touch()
    points = torch.tensor(BUMPS[None, :64])
    PyramidCache(tmp_path)(points)
    assert not stale.exists()

    class Device(str):
        type = "cuda"

    monkeypatch.setattr("datamodules.pyramid_cache.build_pyramid", lambda p, flow: p[:, None])
    monkeypatch.setattr(torch.Tensor, "device", Device("cpu"))
    PyramidCache(tmp_path)(points)
    assert len(list(tmp_path.glob("*.f32"))) == 2


def test_unwritable_cache(tmp_path, monkeypatch, caplog):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "file").touch()
    points = torch.tensor(BUMPS[None, :64])
    assert PyramidCache(tmp_path / "file" / "cache")(points).shape == (1, 11, 64, 3)
    monkeypatch.setattr(os, "fsync", full)
    assert PyramidCache(tmp_path)(points).shape == (1, 11, 64, 3)
    assert "without the cache" in caplog.text and "No space left" in caplog.text
    with pytest.raises(OSError, match="No space left"):
        PyramidCache(tmp_path, required=True)(points)


@pytest.mark.parametrize(
    ("where", "error"),
    [("_CacheLocator.ensure_cache_path", PermissionError), ("IndexDataCacheFile.save", OSError)],
)
def test_unwritable_kernel_cache(monkeypatch, where, error):
    def refuse(*_):
        raise error

    monkeypatch.setattr(f"numba.core.caching.{where}", refuse)
    assert kernels.compile_kernel(lambda x: x + 1)(1) == 2
