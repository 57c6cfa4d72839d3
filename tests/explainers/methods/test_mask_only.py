from explainers import MaskOnly
from tests.explainers.methods.toy_models import assert_localizes_nose


def test_mask_only_localization():
    assert_localizes_nose(MaskOnly(iterations=30))
