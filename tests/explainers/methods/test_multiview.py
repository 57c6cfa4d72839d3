import sys

import numpy as np
import pytest
import trimesh

from explainers import Multiview, explain
from point_geometry import Shape
from pointlens.utils.errors import PointLensError
from tests.explainers.methods.toy_models import BUMPS, BumpNet, ShadowNet, ball, create_bumpy_mesh

METHOD = Multiview(ShadowNet(), views=4)


@pytest.mark.parametrize("as_cloud", [False, True])
def test_multiview_localization(as_cloud):
    shape, _ = create_bumpy_mesh(height=-0.4)
    # Tilted towards the first camera, and aside, so that a mirrored image would miss it.
    tilt = trimesh.geometry.align_vectors((0, 0, 1), (0.3, 0.6, 1))[:3, :3]
    shape = Shape(shape.vertices @ tilt.T, None if as_cloud else shape.faces, "y")
    values = Multiview(ShadowNet(), views=1).saliency(shape, shape.vertices)
    directions = shape.vertices / np.linalg.norm(shape.vertices, axis=1, keepdims=True)
    assert directions[values.argmax()] @ tilt[:, 2] > 0.95
    assert not values[directions @ tilt[:, 2] < -0.5].any()


def test_occluded_points():
    shape, _ = create_bumpy_mesh(height=-0.4)
    assert METHOD.saliency(shape, shape.vertices).max() > 0.3
    assert not METHOD.saliency(shape, 0.3 * ball()).any()


def test_missing_timm(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(PointLensError, match=r"pip install '\.\[multiview\]'"):
        explain(BumpNet(), BUMPS, "multiview")
    with pytest.raises(PointLensError, match="forward_features"):
        Multiview(BumpNet())
