import numpy as np
import pytest

from explainers import GradCAM
from tests.explainers.methods.toy_models import BUMPS, saliency


@pytest.mark.parametrize("method", ["gradcam", GradCAM(pooling="mean"), GradCAM(rectify=False)])
@pytest.mark.parametrize("target", [0, 1])
def test_gradcam_values(method, target):
    reach = (BUMPS[:, target] - 1.1).clip(0)
    np.testing.assert_allclose(saliency(method, target=target), reach / reach.max(), atol=1e-5)
