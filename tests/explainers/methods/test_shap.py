import torch
from captum.attr import ShapleyValues

from explainers import Shap
from explainers.methods.common.anchors import Interpolation, select_anchors
from explainers.metrics.protocols import blur_masks, find_blur_neighbours
from tests.explainers.methods.toy_models import BumpNet, assert_localizes_nose, create_task


def test_shap_localization():
    assert_localizes_nose(Shap())


def test_shap_agrees_with_captum():
    task = create_task(BumpNet())
    centres, neighbours = select_anchors(task.points, 4), find_blur_neighbours(task.points)
    regions = torch.cdist(task.points, centres).argmin(2)[0]

    def score(intact):
        return task.masked_score(blur_masks(1 - intact[None, :, regions], neighbours))[0]

    exact = ShapleyValues(score).attribute(torch.ones(1, 4), 0)
    expected = Interpolation(centres, task.points, k=3)(exact)
    assert expected.max() > 0.3
    torch.testing.assert_close(Shap(4, 41).attribute(task), expected, atol=0.02, rtol=0)
