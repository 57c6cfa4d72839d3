from dataclasses import dataclass

import numpy as np
import pytest
import torch
import trimesh

from datamodules import DECIDING_PARTS, GeneratedShapes
from explainers import Explainer, Rank
from explainers.checks import check_gaze, check_localisation, check_stability, check_weights
from pointlens.utils.errors import PointLensError
from saliency_reports import save_checks


@dataclass(frozen=True)
class Height(Explainer):
    """Stable, but blind to the model."""

    sign: float = 1

    def attribute(self, task):
        return self.sign * task.points[..., 1]


class Position(Explainer):
    """Reads the list of points, not the shape."""

    def attribute(self, task):
        return torch.arange(256.0).expand(len(task.points), -1)


def get_verdicts(results):
    return {(result.check, result.method): result.passed for result in results}


def test_weights_check(model, shapes):
    results = check_weights(model, shapes.points[::4], [Rank(budget=60), Height()])
    assert [result.passed for result in results] == [True, False]


def test_stability_check(model, shapes):
    passed = get_verdicts(
        check_stability(model, shapes.points[::4], [Height(), Position(), "random"])
    )
    assert (
        passed["seed", "height"]
        and passed["point order", "height"]
        and passed["resampling", "height"]
    )
    assert passed["seed", "position"] and not passed["point order", "position"]
    assert not passed["seed", "random"] and not passed["resampling", "random"]


def test_localisation_check(model):
    data = GeneratedShapes(test_size=6, num_points=256)
    shapes = data.split("test")
    chairs = shapes.subset(np.flatnonzero(shapes.labels == data.class_names.index("chair")))
    backs = chairs.parts == DECIDING_PARTS["chair"]
    top, bottom = check_localisation(model, chairs.points, backs, [Height(), Height(-1)], "chair")
    assert top.passed and not bottom.passed and top.mean == pytest.approx(1 - bottom.mean, abs=1e-3)


def test_gaze_check(model, shapes, tmp_path):
    cloud = shapes.points[6]
    table = np.column_stack([cloud, cloud[:, 1] > 0.3])
    np.savetxt(tmp_path / "chair.csv", table, delimiter=",", header="x,y,z,fixation", comments="")
    (tmp_path / "tool").mkdir()
    np.savetxt(tmp_path / "tool" / "chair.txt", table[:, 3] * 7)
    top, bottom, tool = check_gaze(
        model, tmp_path, [Height(), Height(-1)], other_tools=[tmp_path / "tool"]
    )
    assert top.passed and not bottom.passed and tool.mean == pytest.approx(1)
    np.savetxt(tmp_path / "tool" / "chair.txt", [1, 2])
    with pytest.raises(PointLensError, match="each of 256 vertices"):
        check_gaze(model, tmp_path, Height(), other_tools=[tmp_path / "tool"])


def test_gaze_visibility(model, tmp_path):
    sphere = trimesh.creation.icosphere(3)
    stored = {"vertices": sphere.vertices, "faces": sphere.faces}
    np.savez(tmp_path / "ball.npz", **stored, fixation=sphere.vertices[:, 1] + 1)
    (tmp_path / "tool").mkdir()
    np.save(tmp_path / "tool" / "ball.npy", np.random.default_rng(0).random(len(sphere.vertices)))
    results = check_gaze(
        model, tmp_path, Height(), visibility=True, other_tools=[tmp_path / "tool"]
    )
    height, noise, visible_height, visible_noise = results
    assert [result.passed for result in results] == [True, False, True, False]
    assert noise.mean > 0.5 and abs(visible_noise.mean) < 0.1 and visible_height.mean > 0.95
    assert list(height.values) == ["ball_0", "ball_120", "ball_240"]
    front = height.meshes[0].views[0].visibility
    assert (
        front[sphere.vertices[:, 2] > 0.1].all() and not front[sphere.vertices[:, 2] < -0.3].any()
    )
    saved = {path.name for path in save_checks(results, tmp_path).iterdir()}
    assert {"gaze.png", "visible_gaze.png", "gaze_maps.png", "checks.json"} <= saved

    for arrays, message in ({}, "faces and fixation"), ({"fixation": [1]}, "each of 642 vertices"):
        np.savez(tmp_path / "ball.npz", **stored, **arrays)
        with pytest.raises(PointLensError, match=message):
            check_gaze(model, tmp_path, Height())


def test_gaze_lavoue_layout(model, tmp_path):
    sphere = trimesh.creation.icosphere(2)
    for directory in "3DModels-Simplif", "FixationMaps", "CentricityAndVisibilityMaps":
        (tmp_path / directory).mkdir()
    sphere.export(tmp_path / "3DModels-Simplif" / "a_ball.obj")
    for view, axis in (300, 0), (413, 2):
        visible = sphere.vertices[:, axis] > 0
        np.savetxt(
            tmp_path / "FixationMaps" / f"a_ball_{view}norm.txt",
            (sphere.vertices[:, 1] + 1) * visible,
        )
        np.savetxt(
            tmp_path / "CentricityAndVisibilityMaps" / f"a_ball_{view}_visibility.txt", visible
        )
    (unmasked,), (masked, _) = (
        check_gaze(model, tmp_path, Height(), visibility=v) for v in (False, True)
    )
    assert list(masked.values) == ["a_ball_300", "a_ball_413"]
    assert masked.mean > 0.95 and unmasked.mean < 0.6
