import dataclasses
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from datamodules import GeneratedShapes, PyramidCache, pyramid_cache
from smoothing import CurvatureFlow, build_pyramid

POINTS = torch.from_numpy(GeneratedShapes(test_size=1, num_points=128).split("test").points[:3])


@pytest.fixture
def built(monkeypatch):
    """The number of shapes in each call of `build_pyramid`."""
    calls = []

    def counted(points, flow):
        calls.append(len(points))
        return build_pyramid(points, flow=flow)

    monkeypatch.setattr(pyramid_cache, "build_pyramid", counted)
    return calls


def test_build_only_missing(tmp_path, built):
    PyramidCache(tmp_path)(POINTS[1:2])
    points = POINTS[[0, 1, 2, 0]]
    for _ in range(2):
        assert torch.equal(PyramidCache(tmp_path)(points), build_pyramid(points))
    assert built == [1, 2]


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[:-12],
        lambda entry: entry[:999] + bytes([entry[999] ^ 1]) + entry[1000:],
    ],
    ids=["empty", "truncated", "flipped"],
)
def test_corrupt_entry(tmp_path, built, damage):
    cache = PyramidCache(tmp_path)
    levels = cache(POINTS)
    entry = next(tmp_path.iterdir())
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert torch.equal(cache(POINTS), levels)
    assert built == [3, 1]


def test_cache_key(tmp_path, built, monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class OtherFlow(CurvatureFlow):
        setting: int = 1

    for setting in 1, 2:
        PyramidCache(tmp_path, OtherFlow(setting=setting))(POINTS[:1])
    monkeypatch.setattr(pyramid_cache, "FORMAT_VERSION", 0)
    PyramidCache(tmp_path, OtherFlow())(POINTS[:1])
    assert built == [1, 1, 1]


def test_concurrent_writers(tmp_path):
    expected = build_pyramid(POINTS)
    with ThreadPoolExecutor(4) as pool:
        for levels in pool.map(PyramidCache(tmp_path), [POINTS] * 8):
            assert torch.equal(levels, expected)
    assert len(list(tmp_path.glob("*.f32"))) == 3


def test_default_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("POINTLENS_CACHE", str(tmp_path))
    assert PyramidCache()(POINTS).shape == (3, 11, 128, 3)
    assert len(list(tmp_path.glob("pyramids/*.f32"))) == 3


def test_no_lightning_import():
    check = "from datamodules import PyramidCache, ShapeSet; import sys; print(*sys.modules)"
    assert "lightning" not in subprocess.check_output([sys.executable, "-c", check], text=True)
