import numpy as np
import pytest

from tests.explainers.methods.toy_models import BUMPS, saliency


@pytest.mark.parametrize("target", [0, 1])
def test_fbi_values(target):
    reach = (BUMPS[:, :2] - 1.1).clip(0).sum(1)
    np.testing.assert_allclose(saliency("fbi", target=target), reach / reach.max(), atol=1e-5)
