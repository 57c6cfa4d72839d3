"""What the comparators that read a shape's geometry have in common."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from explainers import Classifier, ModelCard, explain
from explainers.checks.localisation import compute_auroc
from explainers.checks.result import explain_unscored
from explainers.inputs.preprocessing import preprocess_shape
from explainers.registry import create_method
from point_geometry import Shape
from pointlens.utils.errors import PointLensError
from tests.explainers.methods.toy_models import (
    BUMPS,
    HORN,
    NOSE,
    BumpNet,
    create_bumpy_mesh,
    saliency,
)

GEOMETRIC = ["curvature", "leifman", "song", "tasse"]


@pytest.fixture(autouse=True)
def fewer_points(monkeypatch):
    monkeypatch.setattr("explainers.methods.common.surface.POINT_COUNT", 1500)
    monkeypatch.setattr("explainers.methods.common.surface.CANDIDATE_COUNT", 6000)
    for method in "leifman", "song":
        monkeypatch.setattr(f"explainers.methods.{method}.NODE_COUNT", 400)


@pytest.mark.parametrize("name", GEOMETRIC)
def test_mesh_invariance(name):
    shape, bump = create_bumpy_mesh(0.4, 0.04)
    values = create_method(name).saliency(shape, shape.vertices)
    assert compute_auroc(values, bump) > 0.95 and shape.vertices[values.argmax(), 2] > 1

    # Each face has its own vertices, and one more face has a missing corner.
    turned = 1000 * Rotation.random(random_state=0).apply(shape.vertices) + 5e4
    soup = np.vstack([turned[shape.faces].reshape(-1, 3), [np.nan] * 3])
    faces = np.arange(len(soup) - 1).reshape(-1, 3)
    faces[-1, 0] = len(soup) - 1
    broken = create_method(name).saliency(Shape(soup, faces), soup)
    assert np.isnan(broken[-1]) and compute_auroc(broken[:-1], bump[shape.faces].ravel()) > 0.95
    again = create_method(name).saliency(Shape(turned, shape.faces), turned)
    np.testing.assert_allclose(again, values, atol=1e-4 * np.ptp(values))


@pytest.mark.parametrize("name", GEOMETRIC[1:])
def test_sparse_cloud(name):
    values = saliency(name, points=np.vstack([BUMPS, BUMPS[:50]]))[: len(BUMPS)]
    assert compute_auroc(values, NOSE) > 0.8 and compute_auroc(values, HORN) > 0.8


def test_uses_source_mesh():
    shape, bump = create_bumpy_mesh()
    classifier = Classifier(BumpNet(), card=ModelCard(num_points=32, up_axis="z"))
    (explained,) = explain_unscored(
        classifier, [preprocess_shape(classifier.card, "", shape)], "tasse", 0
    )
    values = explained.input_saliency(explained.heatmaps[0])
    assert compute_auroc(values, bump) > 0.99 and 0 <= values.min() < values.max() <= 1


@pytest.mark.parametrize("name", GEOMETRIC)
def test_degenerate_clouds(name):
    line = np.linspace(0, 1, 16)[:, None] * (1, 2, 3)
    for points in line, np.pad(np.mgrid[:5, :5].reshape(2, -1).T, ((0, 0), (0, 1))).astype(float):
        assert np.isfinite(create_method(name).saliency(Shape(points), points)).all()
    with pytest.raises(PointLensError, match="16 different points"):
        explain(BumpNet(), np.tile(BUMPS[:8], (4, 1)), name, protocols=())
