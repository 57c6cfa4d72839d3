from dataclasses import dataclass

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients, LayerGradCam

from datamodules import ModelNet40, PyramidCache
from explainers import (
    IGOS,
    Classifier,
    Explainer,
    GradCAM,
    IGOnly,
    MaskOnly,
    Multiview,
    Random,
    Rank,
    Shap,
    SmoothRank,
    explain,
)
from explainers.constants import METHOD_NAMES
from explainers.inputs.loading import prepare_samples
from explainers.metrics.protocols import build_deletion_masks
from explainers.registry import create_method
from explainers.runner import Runner
from lightning_modules.checkpoints.loading import NETWORKS
from pointlens.utils.errors import PointLensError
from smoothing import apply_mask, build_pyramid
from tests import vanilla_pointnet
from tests.explainers.methods.toy_models import ShadowNet
from tests.lightning_modules.test_networks import build_network_pair

FAST_METHODS = {name: create_method(name) for name in METHOD_NAMES if name != "occam"} | {
    "rank": Rank(budget=30),
    "smooth_rank": SmoothRank(budget=30),
    "igos": IGOS(iterations=2, steps=2),
    "mask_only": MaskOnly(iterations=3),
    "ig_only": IGOnly(steps=3),
    "shap": Shap(regions=6, permutations=2),
    "multiview": Multiview(ShadowNet(margin=0), views=2),
}


def normalize_range(values):
    values = values.detach()
    return (values - values.amin(1, True)) / (values.amax(1, True) - values.amin(1, True))


@pytest.mark.parametrize("name", NETWORKS)
def test_all_methods_and_networks(name, shapes):
    result = explain(
        build_network_pair(name)[0],
        shapes.points[0, :96],
        list(FAST_METHODS.values()),
        target=2,
        protocols=(),
    )
    assert [heatmap.method for heatmap in result.shapes[0].heatmaps] == list(FAST_METHODS)
    for heatmap in result.shapes[0].heatmaps:
        assert (
            heatmap.target == 2 and heatmap.saliency.shape == (96,) and heatmap.saliency.min() == 0
        )
        # A mask may rightly stay empty on an untrained network.
        assert heatmap.saliency.max() == 1 or heatmap.method in ("igos", "mask_only")


def test_optimizers_beat_control(model, shapes):
    methods = [
        SmoothRank(budget=100),
        Rank(budget=100),
        IGOS(iterations=6, steps=5),
        MaskOnly(iterations=40),
        "ig_only",
        Shap(regions=16, permutations=4),
    ]
    controls = [Random(anchors) for anchors in (8, 16, 32)]  # one is too noisy on five shapes
    result = explain(model, shapes.points[::4], methods + controls)
    smoothing, dropping = (
        np.mean([[h.curves[protocol].gap for h in s.heatmaps] for s in result.shapes], 0)
        for protocol in ("smoothing", "dropping")
    )
    assert (np.delete(smoothing[:-3], 1) > smoothing[-3:].mean() + 0.08).all()
    assert dropping[1] > dropping[-3:].mean() + 0.2 and dropping.argmax() == 1


@pytest.mark.parametrize("method", [Rank, SmoothRank])
@pytest.mark.parametrize("budget", [20, 48, 201])
def test_budget_limit(model, shapes, method, budget):
    calls = []
    classifier = Classifier(model)
    classifier.model.register_forward_hook(lambda _, inputs, __: calls.append(len(inputs[0])))
    heatmap = (
        explain(classifier, shapes.points[0], method(budget=budget), protocols=())
        .shapes[0]
        .heatmaps[0]
    )
    assert budget - 6 < heatmap.evaluations <= budget
    # The prediction is a call too, and Grad-CAM's pass goes around forward().
    assert sum(calls) == heatmap.evaluations + (method is SmoothRank)


def test_seed_determinism(model, shapes):
    # The other methods do not use the seed.
    methods = [FAST_METHODS[name] for name in ("rank", "igos", "mask_only", "shap", "random")]
    alone = explain(model, shapes.points[5], methods).shapes[0]
    among = explain(model, shapes.points[[2, 5]], methods).shapes[1]
    for a, b in zip(alone.heatmaps, among.heatmaps, strict=True):
        assert np.array_equal(a.saliency, b.saliency)
        assert [c.gap for c in a.curves.values()] == [c.gap for c in b.curves.values()]
    reseeded = explain(model, shapes.points[5], "random", seed=1).shapes[0]
    assert not np.array_equal(reseeded.heatmaps[0].saliency, alone.heatmaps[-1].saliency)


# The comparators share their loop over shapes, so one stands for all.
@pytest.mark.parametrize(
    "method", [m for m in FAST_METHODS if m not in ("leifman", "song", "tasse", "multiview")]
)
def test_batch_invariance(method, model, shapes, device, monkeypatch):
    """The path of a GPU, where shapes share each call and each line search."""
    classifier = Classifier(Classifier(model).model.to(device))
    samples = prepare_samples(classifier, shapes.points[[2, 7]], labels=[1, 0])
    runner = Runner(classifier, {method: FAST_METHODS[method]}, 0, (), PyramidCache())
    results = []
    for size in 1, 3:
        monkeypatch.setattr("explainers.runner.Runner.batch_size", size)
        results.append(runner(samples))
    for alone, together in zip(*results, strict=True):
        for a, b in zip(alone.heatmaps, together.heatmaps, strict=True):
            # Rounding decides a line search's last and smallest steps.
            slack = 8 * (method == "igos")
            assert a.target == b.target and abs(a.evaluations - b.evaluations) <= slack
            assert np.abs(a.saliency - b.saliency).mean() < 0.02


def test_ig_only_agrees_with_captum(shapes):
    network, points = build_network_pair("pointnet")[0].eval(), torch.tensor(shapes.points[:1])
    levels = build_pyramid(points)
    captum = IntegratedGradients(
        lambda masks: network(apply_mask(levels, masks[None])[0]).softmax(1)
    )
    expected = captum.attribute(
        torch.ones(1, 256), 0, target=1, n_steps=20, method="riemann_middle"
    )
    ours = explain(network, points, IGOnly(anchors=None), target=1, protocols=())
    # Rounding can hand a channel's maximum, and so its gradient, to a twin point.
    errors = (torch.as_tensor(ours.saliency) - normalize_range(-expected)).abs()
    assert errors.quantile(0.95) < 3e-3 and errors.max() < 0.05


@pytest.mark.parametrize(("name", "layer"), [("pointnet", "feat.bn3"), ("dgcnn", "conv5")])
def test_mean_gradcam_agrees_with_captum(name, layer, shapes):
    (ours, oracle), points = build_network_pair(name), torch.tensor(shapes.points[:2])
    expected = LayerGradCam(oracle.eval(), oracle.get_submodule(layer)).attribute(points, target=3)
    for network in ours, oracle:
        result = explain(network, points, GradCAM(pooling="mean"), target=3, protocols=())
        torch.testing.assert_close(
            result.saliency, normalize_range(expected[:, 0]), atol=2e-3, rtol=0
        )


def test_curves_match_protocols(model, shapes):
    shape = explain(model, shapes.points[6], "random").shapes[0]
    heatmap, points = shape.heatmaps[0], torch.tensor(shape.points)
    assert (np.diff(heatmap.saliency[heatmap.order]) <= 0).all()

    def score(clouds):
        return model(clouds).softmax(1)[:, shape.target].detach()

    top = torch.zeros(256)
    top[heatmap.order[:64]] = 1
    mask = top[torch.cdist(points, points).topk(16, largest=False).indices].mean(1)
    assert torch.equal(
        mask, build_deletion_masks(points[None], torch.tensor(heatmap.order[None]))[0, 5]
    )
    smoothed = score(
        apply_mask(torch.tensor(shape.pyramid[None]), torch.stack([mask, 1 - mask])[None])[0]
    )
    curves = heatmap.curves["smoothing"]
    np.testing.assert_allclose([curves.deletion[5], curves.insertion[5]], smoothed, atol=1e-4)
    distances, near = torch.cdist(points.double(), points.double()).topk(32, largest=False)
    weights = (-2 * (distances / distances[:, -1:]) ** 2).softmax(1)
    order = (weights * torch.tensor(heatmap.saliency)[near]).sum(1).argsort(descending=True)
    dropped = [score(points[None, kept])[0] for kept in (order[64:], order[:64])]
    curves = heatmap.curves["dropping"]
    assert (curves.fractions[5], curves.inserted_fractions[4], len(curves.deletion)) == (
        0.25,
        0.25,
        20,
    )
    np.testing.assert_allclose([curves.deletion[5], curves.insertion[4]], dropped, atol=1e-4)


@dataclass(frozen=True)
class Flat(Explainer):
    value: float = 0.5

    def attribute(self, task):
        return torch.full(task.points.shape[:2], self.value)


def test_constant_map_ties(model, shapes):
    cloud = shapes.points[0]
    forward, backward = (
        explain(model, c, Flat()).shapes[0].heatmaps[0] for c in (cloud, cloud[::-1])
    )
    assert forward.constant and forward.method == "flat"
    assert np.array_equal(forward.order, 255 - backward.order)
    assert abs(np.corrcoef(forward.order, np.arange(256))[0, 1]) < 0.3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "lime"}, "Choose from: .*igos, .*rank"),
        ({"target": "sofa"}, "one of airplane"),
        ({"target": 10}, "no class 10"),
        ({"target": [1, 2]}, "2 classes for 1 shapes"),
        ({"method": Flat(float("nan"))}, "flat gave NaN"),
        ({"up": "w"}, "expected x, y or z"),
    ],
)
def test_bad_arguments(model, shapes, arguments, message):
    with pytest.raises(PointLensError, match=message):
        explain(model, shapes.points[0], **arguments)


def test_scale_and_translation_invariance(model, shapes):
    cloud = shapes.points[6].astype(float)
    maps = explain(model, np.stack([cloud, cloud * 1000, cloud + 5e6]), Rank(budget=40)).saliency
    assert torch.equal(maps[0], maps[1]) and torch.equal(maps[0], maps[2])


def test_fast_vanilla_parity(shared):
    from benchmarks.vanilla import FastVanilla

    weights = shared / "reference" / "vanilla_pointnet.t7"
    points = torch.tensor(ModelNet40(shared / "data" / "modelnet40_hdf5").split("test").points[:4])
    expected = vanilla_pointnet.load(weights).eval()(points.mT)
    torch.testing.assert_close(FastVanilla(weights)(points), expected, atol=1e-3, rtol=1e-4)
