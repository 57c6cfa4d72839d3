import numpy as np

from benchmarks.surface import compute_surface_scores, resample_surface
from explainers import Classifier, GradCAM, Random
from explainers.inputs.sample import Sample
from point_geometry import Cloud
from tests.explainers.methods.toy_models import BUMPS, BumpNet


def test_surface_scores():
    first = Sample("a", Cloud.from_arrays(BUMPS), label=0)
    second = resample_surface(first, np.random.default_rng(0))
    assert not np.isin(second.cloud.positions[:, 0], BUMPS[:, 0]).any()
    correct, control = (
        compute_surface_scores(Classifier(BumpNet()), method, [(first, second)]).iloc[0]
        for method in (GradCAM(), Random())
    )
    assert correct.deletion < 0.15 and correct.gap > 0.7 and correct.evaluations == 1
    assert control.gap < 0.6 and control.stability < 0.7
