import pytest
import torch

from datamodules import Augmentation
from pointlens.utils.errors import PointLensError

POINTS = torch.rand(64, 200, 3, generator=torch.Generator().manual_seed(0)) + 1


def augment(up="y", **options):
    return Augmentation(**options).apply(POINTS, up, torch.Generator().manual_seed(1))


def test_default_identity():
    assert torch.equal(augment(), POINTS)


@pytest.mark.parametrize("per_axis", [False, True])
def test_scale(per_axis):
    factors = augment(scale=(0.5, 2), per_axis=per_axis) / POINTS
    assert 0.5 <= factors.min() < 0.7 and 1.8 < factors.max() <= 2
    assert factors.std(dim=1).max() < 1e-5
    assert (factors.std(dim=2).max() > 0.1) == per_axis


def test_shift():
    offsets = augment(shift=0.2) - POINTS
    assert -0.2 <= offsets.min() < -0.15 and 0.15 < offsets.max() <= 0.2
    assert offsets.std(dim=1).max() < 1e-5


def test_jitter():
    assert (augment(jitter=0.1) - POINTS).std(dim=1).mean() == pytest.approx(0.1, rel=0.05)


def test_point_dropout():
    points = augment(point_dropout=0.5)
    dropped = (points != POINTS).any(dim=2)
    assert torch.equal(points[dropped], POINTS[:, :1].expand_as(POINTS)[dropped])
    fractions = dropped.float().mean(dim=1)
    assert fractions.min() < 0.1 and 0.4 < fractions.max() < 0.6


@pytest.mark.parametrize(("up", "column"), [("x", 0), ("y", 1), ("z", 2)])
def test_rotation(up, column):
    points = augment(up, rotate=True)
    assert torch.equal(points[..., column], POINTS[..., column])
    torch.testing.assert_close(points @ points.mT, POINTS @ POINTS.mT)
    assert points.min() < -1


def test_normals_perpendicular():
    triangles = POINTS[:, :3]

    def append_normals(corners):
        a, b, c = corners.double().split(1, 1)
        normal = torch.nn.functional.normalize(torch.cross(b - a, c - a, dim=2), dim=2)
        return torch.cat([corners, normal.float().expand(-1, 3, -1)], 2)

    change = Augmentation(scale=(0.5, 2), per_axis=True, shift=0.3, rotate=True)
    moved = change.apply(append_normals(triangles), "y", torch.Generator().manual_seed(1))
    torch.testing.assert_close(moved, append_normals(moved[..., :3]), atol=1e-4, rtol=0)


def test_normals_with_dropout():
    options = {"jitter": 0.1, "point_dropout": 0.5}
    normals = torch.nn.functional.normalize(POINTS, dim=2)
    both = torch.cat([POINTS, normals], 2)
    moved = Augmentation(**options).apply(both, "y", torch.Generator().manual_seed(1))
    assert torch.equal(moved[..., :3], augment(**options))
    dropped = (moved[..., :3] == moved[:, :1, :3]).all(2, keepdim=True)
    torch.testing.assert_close(moved[..., 3:], torch.where(dropped, normals[:, :1], normals))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("scale", (2, 1)),
        ("scale", (0, 1)),
        ("shift", -1),
        ("jitter", float("nan")),
        ("point_dropout", 1),
    ],
)
def test_invalid_options(name, value):
    with pytest.raises(PointLensError, match=f"augmentation.{name} is"):
        Augmentation(**{name: value})
