"""The model receives the user's points, its output is read correctly, and it stays unchanged."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import Data
from torch_geometric.nn import global_max_pool

from explainers import Classifier, ModelCard, Rank, Region, Value, explain
from explainers.random_streams import RandomStreams
from lightning_modules import load_classifier
from pointlens import PointLensError

POINTS = torch.randn(100, 3, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    def __init__(self, columns=3, outputs=4, first=nn.Linear):
        super().__init__()
        torch.manual_seed(0)
        self.local = nn.Sequential(first(columns, 16), nn.ReLU())
        self.head = nn.Sequential(nn.BatchNorm1d(16), nn.Linear(16, outputs))

    def forward(self, x):
        return self.head(self.local(x).amax(1))


class MergingLinear(nn.Linear):
    """Merges an adapter into its weight in eval mode, as LoRA layers do."""

    is_merged = False

    def train(self, mode=True):
        if mode == self.is_merged:
            self.weight.data += -0.1 if mode else 0.1
            self.is_merged = not mode
        return super().train(mode)


def create_observed_linear(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, outputs), torch.ao.quantization.FakeQuantize())


def explain_one(model, points=POINTS, protocols=(), **options):
    return explain(model, points, "random", protocols=protocols, **options).shapes[0]


def predict(model, points):
    return copy.deepcopy(model).eval()(torch.as_tensor(points)[None])[0].detach()


def classify_size(points):
    extent = (points.amax(1) - points.amin(1)).amax(1, keepdim=True)
    return -(extent.log() - torch.tensor([0.2, 2, 20]).log()).abs() - 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@given(
    first=st.sampled_from([nn.Linear, MergingLinear, create_observed_linear]),
    wrapper=st.sampled_from([lambda m: m, nn.DataParallel, lambda m: m.forward]),
    card=st.sampled_from(
        [
            None,
            ModelCard(tuple("abcd")),
            ModelCard(None, 40, "y", frame="unit"),
            ModelCard(frame="given"),
        ]
    ),
    output=st.sampled_from([None, "multilabel"]),
    size=st.integers(20, 90),
    scale=st.sampled_from([0.01, 1, 30]),
    training=st.booleans(),
)
def test_score_is_models_own(first, wrapper, card, output, size, scale, training):
    model, points = Net(first=first).train(training), (POINTS[:size] + 2) * scale
    before = copy.deepcopy(model)
    classifier = Classifier(wrapper(model), "BN3", card=card, output=output or "logits")
    shape = explain_one(classifier, points, ["dropping"], up="z")
    (heatmap,) = shape.heatmaps

    def get_score(cloud):
        logits = predict(before, cloud)
        return (logits.sigmoid() if output else logits.softmax(0))[shape.target].item()

    assert shape.model_input["point_count"] == len(shape.points)
    assert shape.model_input["output"] == ("sigmoid" if output else "softmax")
    assert shape.model_input["frame"] == "unit" or np.array_equal(shape.points, points)
    assert shape.probabilities[shape.target] == pytest.approx(get_score(shape.points), abs=1e-4)
    kept = shape.points[heatmap.dropping_order[round(len(shape.points) / 2) :]]
    assert heatmap.curves["dropping"].deletion[10] == pytest.approx(get_score(kept), abs=1e-4)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert getattr(model.local[0], "is_merged", 0) == getattr(before.local[0], "is_merged", 0)


def test_class_names_keep_scale():
    classifier = Classifier(classify_size, "BN3", card=ModelCard(("small", "medium", "large")))
    clouds = torch.stack([POINTS * scale for scale in (0.04, 0.4, 4)])
    assert explain(classifier, clouds, "random", protocols=()).targets == [
        "small",
        "medium",
        "large",
    ]


def test_file_asks_for_frame(tmp_path, capsys):
    points = torch.cat([POINTS + shift for shift in torch.linspace(0, 0.1, 20)]) * 4
    np.save(path := tmp_path / "scan.npy", points)
    with pytest.raises(PointLensError, match=r'(?s)frame="given".*class 2.*frame="unit".*class 1'):
        explain_one(Classifier(classify_size, "BN3"), path)
    shape = explain_one(Classifier(classify_size, "BN3", card=ModelCard(frame="given")), path)
    assert np.array_equal(shape.points, points) and shape.predicted == 2
    expected = "2,000 points, coordinates as given, up axis unknown, xyz. Output: softmax (assumed)"
    assert expected in capsys.readouterr().err


def test_file_region_keeps_points(tmp_path):
    points = torch.randn(3000, 3, generator=torch.Generator().manual_seed(0))
    np.save(path := tmp_path / "scan.npy", points)
    shape = explain_one(nn.Linear(3, 5), path, target=Region(centre=(0, 0, 0), radius=0.6))
    assert shape.model_input["point_count"] == 3000


def test_region_keeps_point_order():
    def segment(points):
        return points.cumsum(1) / 5

    inside = POINTS[:, 0] > 0.5
    shape = explain_one(Classifier(segment, "BN3"), target=Region(inside))
    expected = segment(POINTS[None])[0, inside].softmax(1).mean(0)
    np.testing.assert_allclose(shape.probabilities, expected, atol=1e-6)


def test_block_needs_region():
    with pytest.raises(PointLensError, match=r"block=.*needs `target=Region"):
        explain_one(Classifier(Net(), card=ModelCard(block=1)), target=Value(0))


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.compile])
def test_wrappers_keep_card(wrap):
    result = explain(
        wrap(load_classifier("pretrained:pointnet")), "example:chair", "random", protocols=()
    )
    assert result.targets == ["chair"]


def test_exported_model():
    model = Net().eval()
    exported = torch.export.export(model, (POINTS[None],))
    shape = explain_one(exported, protocols=["dropping"])
    np.testing.assert_allclose(shape.probabilities, predict(model, POINTS).softmax(0), atol=1e-6)


def test_position_copy_is_smoothed():
    def classify(data):
        return global_max_pool(data.x[:, 1:], data.batch)

    data = Data(pos=POINTS, x=torch.cat([torch.ones(100, 1), POINTS], 1))
    card = ModelCard(frame="unit")
    copied, direct = (
        explain_one(
            Classifier(model, layout, card=card, output="logits"), data, ["smoothing"]
        ).heatmaps[0]
        for model, layout in ((classify, "geometric"), (lambda x: x[..., :3].amax(1), "BN3"))
    )
    deletion = copied.curves["smoothing"].deletion
    np.testing.assert_allclose(deletion, direct.curves["smoothing"].deletion, atol=1e-6)
    assert np.ptp(deletion) > 1e-3


class MultilabelModule(Net):
    def training_step(self, batch):
        return nn.functional.binary_cross_entropy_with_logits(self(batch[0]), batch[1])


def attach(model, **attributes):
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


MULTI_HOT = torch.tensor([[1.0, 0, 1, 0]])


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (attach(Net(), loss=nn.BCEWithLogitsLoss()), {}),
        (attach(Net(), hparams={"task": "multilabel"}), {}),
        (MultilabelModule(), {}),
        (Net(), {"labels": MULTI_HOT}),
        (Net(), {"points": DataLoader(TensorDataset(POINTS[None], MULTI_HOT))}),
    ],
    ids=["loss module", "settings", "training step", "labels", "loader"],
)
def test_multilabel_evidence(model, options):
    shape = explain_one(model, **options)
    np.testing.assert_allclose(shape.probabilities, predict(model, POINTS).sigmoid(), atol=1e-6)


@pytest.mark.parametrize(
    "model", [Net(outputs=50), Net(outputs=300), attach(Net(), loss=nn.MSELoss())]
)
def test_unexplained_vector_is_refused(model):
    with pytest.raises(PointLensError, match="look like an embedding or a regression"):
        explain_one(model)


def test_wide_output_with_evidence():
    assert len(explain_one(Net(outputs=50), labels=[3]).probabilities) == 50
    model = attach(Net(outputs=300), loss=nn.CrossEntropyLoss())
    assert explain_one(model).model_input["output"] == "softmax"


def test_region_on_classifier():
    with pytest.raises(PointLensError, match="as a Region needs"):
        explain_one(Net(), target=Region(POINTS[:, 0] > 0))


def test_missing_package_is_named():
    def classify(points):
        raise ImportError("'knn' requires 'pyg-lib>=0.6.0'")

    with pytest.raises(PointLensError, match=r"(?s)pyg-lib.*Install the package") as caught:
        explain_one(classify)
    assert "num_points" not in str(caught.value)


def test_half_precision_search():
    model, dtypes = Net(), set()
    model.local.register_forward_hook(lambda _, inputs, output: dtypes.add(output.dtype))
    classifier = Classifier(model, half_precision=True)
    shape = explain(classifier, POINTS, Rank(budget=40), protocols=["dropping"]).shapes[0]
    assert dtypes == {torch.float32, torch.bfloat16}
    expected = predict(model, POINTS).softmax(0)[shape.target].item()
    assert shape.heatmaps[0].curves["dropping"].deletion[0] == pytest.approx(expected, abs=1e-6)


def test_half_precision_falls_back():
    def classify(points):
        return ((points + 300) @ torch.eye(3)).amax(1).float() - 302

    with pytest.warns(UserWarning, match="so float32 is used"):
        explain(
            Classifier(classify, "BN3", half_precision=True), POINTS, Rank(budget=20), protocols=()
        )


def test_random_streams():
    clouds = torch.stack([POINTS, POINTS.flip(0), POINTS + 1e-6])
    streams = RandomStreams(clouds, "0")
    first, second = streams.draw_normal(20_000), streams.draw_normal(20_000)
    assert first[0].equal(first[1]) and first[2].equal(
        RandomStreams(clouds[2:], "0").draw_normal(20_000)[0]
    )
    independent = [first[0], first[0].roll(1), first[2], second[0]]
    independent.append(RandomStreams(clouds, "1").draw_normal(20_000)[0])
    torch.testing.assert_close(torch.stack(independent).cov(), torch.eye(5), atol=0.03, rtol=0)
