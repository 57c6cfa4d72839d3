from explainers import SmoothRank
from tests.explainers.methods.toy_models import assert_localizes_nose


def test_smooth_rank_localization():
    assert_localizes_nose(SmoothRank(budget=60))
