import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.data import Batch, Data

from explainers import Classifier, GradCAM, ModelCard, Rank, Shap, explain
from pointlens.utils.errors import PointLensError
from tests.geometric_net import GeometricNet
from tests.vanilla_pointnet import VanillaPointNet

METHODS = [Rank(budget=30), "gradcam"]


class Net(nn.Module):
    def __init__(self, before=lambda x: x, after=lambda y: y):
        super().__init__()
        torch.manual_seed(0)
        self.local = nn.Sequential(nn.Linear(3, 16), nn.ReLU(inplace=True))
        self.head = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 4))
        self.before, self.after = before, after

    def forward(self, x):
        return self.after(self.head(self.local(self.before(x)).amax(1)))


def get_curves(model, cloud, method="ig_only"):
    heatmap = explain(model, cloud, method).shapes[0].heatmaps[0]
    return np.concatenate([heatmap.saliency, *(c.deletion for c in heatmap.curves.values())])


@pytest.mark.parametrize(
    "changes",
    [
        {"before": lambda x: x.mT},
        {"before": lambda batch: batch.pos.view(batch.num_graphs, -1, 3)},
        {"before": lambda x: x * torch.ones(256, 3)},
        {"after": lambda y: y.softmax(1)},
        {"after": lambda y: (y.log_softmax(1), None)},
        {"after": torch.squeeze},
    ],
    ids=["channels first", "geometric", "fixed count", "probabilities", "tuple", "squeezed"],
)
def test_conventions_agree(changes, shapes):
    cloud = shapes.points[0]
    np.testing.assert_allclose(
        get_curves(Net(**changes), cloud), get_curves(Net(), cloud), atol=1e-4
    )


def test_geometric_point_layer(shapes):
    result = explain(GeometricNet(), shapes.points[:2], ["gradcam", "fbi", Rank(budget=30)])
    assert not any(heatmap.constant for shape in result.shapes for heatmap in shape.heatmaps)


def get_model_state(model):
    return (
        [(m.training, len(m._forward_hooks)) for m in model.modules()],
        [(w.requires_grad, w.grad) for w in model.parameters()],
        [value.tolist() for value in model.state_dict().values()],
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        random.getstate(),
        torch.get_num_threads(),
    )


@pytest.mark.parametrize("fails_at", [None, 4, 5, 9])
def test_model_state_restored(fails_at, shapes):
    calls = []

    def count(y):
        calls.append(y)
        if fails_at and len(calls) >= fails_at:
            raise KeyboardInterrupt
        return y

    model = Net(after=count)
    model.head[1].eval()
    before = get_model_state(model)
    try:
        explain(model, shapes.points[0], METHODS[::-1])
    except KeyboardInterrupt:
        assert fails_at
    assert get_model_state(model) == before and len(calls) >= (fails_at or 20)


def test_inference_mode_and_autocast(model, shapes):
    expected = get_curves(model, shapes.points[0])
    with torch.inference_mode(), torch.autocast("cpu"):
        assert np.array_equal(
            get_curves(copy.deepcopy(model), torch.tensor(shapes.points[0])), expected
        )


def test_random_model_repeatable(shapes):
    model = Net(
        before=lambda x: x + 0.1 * (torch.randn_like(x) + random.random() + np.random.rand())  # noqa: NPY002
    )
    assert np.array_equal(get_curves(model, shapes.points[0]), get_curves(model, shapes.points[0]))


def test_no_gradients(shapes):
    model = Net(after=torch.Tensor.detach)
    assert explain(model, shapes.points[0], Shap(regions=8)).saliency.max() == 1
    with pytest.raises(PointLensError, match="Use rank or shap"):
        explain(model, shapes.points[0], "zheng")
    assert explain(model, shapes.points[0], Rank(budget=30)).saliency.max() == 1


def test_square_features():
    model, points = VanillaPointNet().eval(), torch.rand(1, 1024, 3)
    expected = model.feature_model(points.mT).abs().sum(1).detach()
    expected = (expected - expected.min()) / (expected.max() - expected.min())
    torch.testing.assert_close(
        explain(model, points, "fbi", protocols=()).saliency, expected, atol=1e-4, rtol=0
    )
    with pytest.raises(
        PointLensError, match=r"Choose from: feature_model\.conv1, feature_model\.bn1"
    ):
        explain(model, points, GradCAM(layer="linear1"))


def test_gradcam_rectification(shapes):
    def saliency(**settings):
        return explain(Net(), shapes.points[0], GradCAM(**settings), protocols=()).saliency

    after_relu = saliency(layer="local.1", rectify=False)
    torch.testing.assert_close(saliency(layer="local.0"), after_relu)
    assert (saliency(layer="local.0", rectify=False) - after_relu).abs().max() > 0.05


class Subsample(nn.Module):
    def forward(self, points):
        return points[:, ::2], points[:, ::2, 1:2].expand(-1, -1, 5) + 2


class Subsampling(nn.Module):
    def __init__(self):
        super().__init__()
        self.stage = Subsample()

    def forward(self, points):
        return self.stage(points)[1].amax(1)


def test_subsampled_layer_interpolation(shapes):
    cloud = shapes.points[2]
    saliency = explain(Classifier(Subsampling(), "BN3"), cloud, "fbi", protocols=()).saliency[0]
    assert np.corrcoef(saliency, cloud[:, 1])[0, 1] > 0.98


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Net(before=lambda x: x.reshape(len(x), -1, 3)), "accepts both BN3 and B3N"),
        (nn.Linear(6, 4), "takes 3 values a point after x, y and z"),
        (Net(after=lambda y: y * torch.nan), "returns NaN"),
        (Net(after=lambda y: y[:, :1]), "logit or a measurement"),
    ],
)
def test_unusable_model_errors(model, message, shapes):
    with pytest.raises(PointLensError, match=message):
        explain(model, shapes.points[0], "random")


def test_large_coordinates_need_frame(shapes):
    far = shapes.points[0].astype(float) + 5e6
    with pytest.raises(PointLensError, match="too far from the origin"):
        explain(Net(), far, "gradcam")
    result = explain(
        Classifier(Net(), card=ModelCard(num_points=100, frame="unit")), far, "gradcam"
    )
    assert result.shapes[0].points.shape == (100, 3) and result.saliency.shape == (1, 256)


class TwoArguments(GeometricNet):
    def forward(self, pos: NotImported, batch):  # noqa: F821
        return super().forward(Data(pos=pos, batch=batch))


def test_pos_batch_layout(shapes):
    model, other = GeometricNet(), TwoArguments()
    other.load_state_dict(model.state_dict())
    clouds = [torch.tensor(shapes.points[0]), torch.tensor(shapes.points[1, :100])]
    batch = Batch.from_data_list([Data(pos=cloud) for cloud in clouds])
    results = (
        explain(model, clouds, "zheng", protocols=()),
        explain(other, batch, "zheng", protocols=()),
    )
    for a, b in zip(results[0].shapes, results[1].shapes, strict=True):
        assert np.array_equal(a.heatmaps[0].saliency, b.heatmaps[0].saliency)


def test_random_rows_batch_invariant(shapes):
    model = Net(before=lambda x: x + 0.2 * torch.rand(len(x), 1, 3))
    one, four = (
        get_curves(Classifier(model, batch_size=size), shapes.points[0]) for size in (1, 4)
    )
    np.testing.assert_allclose(one, four, atol=1e-6)


def test_nan_gradient_error(shapes):
    model = Net(before=lambda x: x + (x - x).square().sqrt())
    with pytest.raises(PointLensError, match="gradient is NaN"):
        explain(model, shapes.points[0], "zheng")


def test_pooled_layer_skipped(shapes):
    class Fixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.pool = nn.Conv1d(3, 256, 1), nn.AdaptiveMaxPool1d(1)

        def forward(self, x):
            return self.pool(self.conv(x * torch.ones(3, 256))).flatten(1)

    model, cloud = Classifier(Fixed(), output="logits"), shapes.points[0]
    forward, backward = (
        explain(model, c, "fbi", protocols=()).saliency for c in (cloud, cloud[::-1])
    )
    torch.testing.assert_close(forward, backward.flip(1), atol=1e-4, rtol=0)


def test_unmatched_layer_error(shapes):
    model = Net()
    model.local.append(nn.Sequential(nn.AdaptiveMaxPool2d((32, 16))))
    with pytest.raises(PointLensError, match=r"name an earlier layer: local\.0, local\.1"):
        explain(model, shapes.points[0], "gradcam")
    assert explain(model, shapes.points[0], GradCAM(layer="local.1")).saliency.max() == 1


def test_min_point_count(shapes):
    sizes = set()

    def needs_forty(x):
        x[..., 0].topk(40)
        sizes.add(x.shape[1])
        return x

    explain(Net(before=needs_forty), shapes.points[0], "random", protocols=["dropping"])
    assert 51 in sizes and min(sizes) > 40


def test_out_of_memory_splits_call(shapes):
    def limit_memory(x, limit=300):
        if x.shape[0] * x.shape[1] > limit and x.shape[1] < 255:
            raise torch.OutOfMemoryError
        return x

    cloud = shapes.points[0]
    limited = get_curves(Net(before=limit_memory), cloud, "random")
    np.testing.assert_allclose(limited, get_curves(Net(), cloud, "random"), atol=1e-6)
    with pytest.raises(PointLensError, match="out of memory on cpu with a single cloud"):
        explain(Net(before=lambda x: limit_memory(x, 200)), cloud, "random")
