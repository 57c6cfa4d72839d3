from explainers import IGOnly
from tests.explainers.methods.toy_models import assert_localizes_nose


def test_ig_only_localization():
    assert_localizes_nose(IGOnly())
