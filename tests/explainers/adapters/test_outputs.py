"""Every kind of model and output gives the right score, or a message that names the cause."""

import re
import threading
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import Data
from torch_geometric.nn import global_max_pool

from explainers import Classifier, ModelCard, Rank, Region, Similarity, Value, explain
from lightning_modules.networks import DGCNN
from pointlens.utils.errors import PointLensError
from saliency_reports import ResultFolder, save
from saliency_reports.text.captions import describe_deletion
from smoothing.normals import transport_normals
from tests.explainers.adapters.test_user_models import Net, get_model_state
from tests.explainers.methods.test_rank import ContextSegmenter, room
from tests.explainers.methods.toy_models import BUMPS, NOSE, ball

POINTS = BUMPS[::4]
LOGITS = Net().eval()(torch.tensor(POINTS)[None])[0].detach()


def get_scores(model, points=POINTS, **options):
    return explain(model, points, "random", protocols=(), **options).shapes[0].probabilities


def widen(y):
    return y.repeat(1, 32)


@pytest.mark.parametrize(
    ("after", "options", "expected"),
    [
        (torch.sigmoid, {}, LOGITS.sigmoid()),
        (lambda y: y.sigmoid().clamp(1e-6, 1 - 1e-6)[:, :3], {}, LOGITS[:3].sigmoid()),
        (lambda y: y, {"output": "multilabel"}, LOGITS.sigmoid()),
        (lambda y: y.sigmoid().detach(), {"output": "sigmoids"}, LOGITS.sigmoid()),
        (lambda y: y[:, 0].sigmoid(), {}, torch.stack([-LOGITS[0], LOGITS[0]]).sigmoid()),
        (lambda y: y[:, :1], {"output": "logit"}, torch.stack([-LOGITS[0], LOGITS[0]]).sigmoid()),
        (lambda y: y[:, 2], {"output": "value"}, LOGITS[2:3]),
        (lambda y: {"features": widen(y), "logits": y}, {}, LOGITS.softmax(0)),
        (lambda y: {"a": -y, "b": y}, {"output": "b"}, LOGITS.softmax(0)),
        (lambda y: SimpleNamespace(logits=y, hidden=-y), {}, LOGITS.softmax(0)),
        (lambda y: namedtuple("Out", "hidden logits")(widen(y), y), {}, LOGITS.softmax(0)),
        (lambda y: (y, widen(y)), {}, LOGITS.softmax(0)),
        (
            lambda y: (widen(y), y),
            {"card": ModelCard(tuple("abcd"), 100, frame="given")},
            LOGITS.softmax(0),
        ),
        (lambda y: (widen(y), y), {"output": "1:multilabel"}, LOGITS.sigmoid()),
    ],
)
def test_output_kinds(after, options, expected):
    np.testing.assert_allclose(
        get_scores(Classifier(Net(after=after), **options)), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (lambda y: (widen(y), y), "Name the entry to read"),
        (widen, "look like an embedding.*output="),
        (nn.functional.normalize, "look like an embedding"),
        (lambda y: y.sigmoid().detach(), "independent probabilities.*output="),
        (lambda y: y[:, 0], "logit or a measurement.*output="),
        (lambda y: y.repeat(1, 2).softmax(0), "softmax runs over the batch"),
        (lambda y: y.softmax(0), "softmax runs over the batch"),
        (lambda y: y.argmax(1), "with no tensor"),
        (lambda y: {}["config"], "^The model raised KeyError: 'config'"),
    ],
)
def test_ambiguous_outputs(after, message):
    with pytest.raises(PointLensError, match=message):
        get_scores(Net(after=after))


def test_segmenter_needs_region():
    with pytest.raises(PointLensError, match="For a segmenter, choose a region"):
        get_scores(nn.Linear(3, 5))


class WithLabel(Net):
    def forward(self, x, one_hot):
        return super().forward(x) + one_hot[:, :4]


def test_further_arguments():
    with pytest.raises(PointLensError, match=r"missing 1 required.*\n.*arguments="):
        get_scores(WithLabel())
    model = Classifier(WithLabel(), arguments={"one_hot": torch.eye(16)[1:2]})
    np.testing.assert_allclose(get_scores(model), (LOGITS + torch.eye(4)[1]).softmax(0), atol=1e-5)


class Squeezing(Net):
    def forward(self, x):
        return self.head(self.local(x).amax(1, keepdim=True).squeeze())


def create_in_inference_mode():
    with torch.inference_mode():
        return Net()


@pytest.mark.parametrize(
    "build",
    [
        Squeezing,
        create_in_inference_mode,
        lambda: Net(before=lambda x: x.cuda() + torch.zeros(3, device="cuda").to("cuda:0")),
        lambda: Net().forward,
    ],
    ids=["inner squeeze", "inference mode", "cuda", "function"],
)
def test_published_conventions(build):
    methods = ["gradcam", "zheng", Rank(budget=30)]
    actual, expected = (
        explain(m, POINTS, methods, protocols=()).shapes[0] for m in (build(), Net())
    )
    for ours, theirs in zip(actual.heatmaps, expected.heatmaps, strict=True):
        np.testing.assert_allclose(ours.saliency, theirs.saliency, atol=1e-3)


def test_concurrent_calls_preserve_state():
    model = Net()
    before = get_model_state(model)
    jobs = [(m, POINTS, Rank(budget=n)) for m, n in ((model, 20), (lambda x: model(x), 100))]
    threads = [threading.Thread(target=explain, args=job) for job in jobs]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    assert get_model_state(model) == before


class Geometric(nn.Module):
    def forward(self, data):
        return global_max_pool(data.pos if data.x is None else data.pos * data.x, data.batch)


class ByName(nn.Module):
    def forward(self, x, pos, batch):
        return global_max_pool(pos * x, batch)


@pytest.mark.parametrize("model", [Geometric(), ByName()])
def test_geometric_features(model):
    data = Data(pos=torch.tensor(POINTS), x=torch.tensor([-3.0, 1, 2]).repeat(100, 1))
    np.testing.assert_allclose(
        get_scores(model, data), (data.pos * data.x).amax(0).softmax(0), atol=1e-6
    )


def test_extra_columns_follow_points():
    follow = {}

    class Checking(nn.Module):
        def forward(self, points):
            follow[points.shape[1]] = torch.equal(points[..., 3], 2 * points[..., 0])
            return 3 * points[..., :3].amax(1)

    columns = np.column_stack([POINTS, 2 * POINTS[:, 0]])
    result = explain(
        Classifier(Checking(), "BN3"), columns, Rank(budget=20), protocols=["dropping"]
    )
    del follow[100]  # the last whole cloud has that channel zeroed, to report on it
    assert len(follow) > 15 and all(follow.values()) and result.saliency.shape == (1, 100)


def test_missing_channel_error(tmp_path):
    model = Classifier(Net(), card=ModelCard(channels=("colour",)))
    np.savetxt(tmp_path / "a.csv", POINTS, delimiter=",", header="x,y,z", comments="")
    for points in POINTS, tmp_path / "a.csv", Data(pos=torch.tensor(POINTS)):
        with pytest.raises(PointLensError, match="colour"):
            get_scores(model, points)


def test_transport_normals():
    points = torch.tensor(ball(800), dtype=torch.float32)[None]
    stretch = torch.tensor([2.0, 1, 0.5])
    followed = transport_normals(points, points, torch.stack([points, points * stretch], 1))
    torch.testing.assert_close(followed[:, 0], points)
    expected = nn.functional.normalize(points / stretch, dim=2)
    assert (followed[:, 1] * expected).sum(2).mean() > 0.995


def test_value_and_similarity():
    def encoder(points):
        return (points[..., :3] - 1.1).relu().mT + 0.1

    def regressor(points):
        return {"size": -100 * points.amin(1), "reach": 50 * points.amax(1) - 200}

    for model, target, score in [
        (regressor, Value(lambda output: output["reach"][:, 0]), 50 * BUMPS[:, 0].max() - 200),
        (encoder, Similarity(np.array([1.0, 0, 0])), 0.7),
        (encoder, Similarity(BUMPS[BUMPS[:, 1] < 0.9]), 0.8),
    ]:
        result = explain(Classifier(model, "BN3"), BUMPS, [Rank(budget=100), "zheng"], target)
        shape = result.shapes[0]
        assert shape.probabilities == pytest.approx([score], abs=0.03)
        assert NOSE[shape.heatmaps[0].order[0]] and shape.heatmaps[0].curves["dropping"].gap > 0
    assert result.targets == ["similarity"]


def test_block_round_trip(tmp_path, monkeypatch):
    monkeypatch.setattr("saliency_reports.reporting.draw_report", lambda *_: None)
    points, seen = room(), []
    segmenter = ContextSegmenter()
    segmenter.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0]))
    card = ModelCard(("floor", "lit"), 200, channels=("scene_position",), block=2)
    far = points + np.array([5e5, 4e6, 100])
    region = Region(label="floor", centre=(5e5 + 3.4, 4e6 + 2, 100), radius=0.4)
    result = explain(Classifier(segmenter, "BN3", card=card), far, "random", region, up="z")
    block = seen[0].numpy()
    assert 0.9 < np.abs(block[:, :2]).max() <= 1 and block[:, 2].max() == pytest.approx(
        2.6, abs=0.1
    )
    assert block[:, 5].max() > 0.95 and block[:, 3].min() > 0.5
    saliency = result.saliency[0].numpy()
    assert not saliency[points[:, 0] < 2.2].any() and saliency.max() == 1
    summary = save(result, tmp_path)
    stored = ResultFolder(tmp_path, card.class_names, summary["settings"]).load("shape_0/0_floor")
    np.testing.assert_array_equal(stored.input_saliency(stored.heatmaps[0]), result.saliency[0])
    assert stored.kind == "region" and stored.model_input["channels"] == ["scene_position"]


def test_loaders_names_and_overwrite(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("saliency_reports.reporting.draw_report", lambda *_: None)
    loader = DataLoader(TensorDataset(torch.randn(5, 3, 40), torch.arange(5) % 4), batch_size=2)
    loaded = explain(Net(), loader, "height", protocols=["dropping"], progress=True)
    assert "passes" in capsys.readouterr().err
    assert [shape.label for shape in loaded.shapes] == [0, 1, 2, 3, 0] and len(repr(loaded)) < 200
    named = explain(Net(), {"mine": POINTS, "yours": -POINTS}, "height", protocols=["dropping"])
    table = named.to_dataframe()
    assert list(table["shape"]) == ["mine", "yours"] and "<iframe" in named._repr_html_()
    assert table["dropping_gap"][0] == pytest.approx(
        named.shapes[0].heatmaps[0].curves["dropping"].gap, abs=1e-6
    )

    save(loaded, tmp_path)
    (tmp_path / "heatmaps" / "notes.txt").write_text("mine")
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures" / "curves_for_paper.pdf").touch()
    with pytest.raises(PointLensError, match="other settings"):
        save(named, tmp_path)
    assert save(named, tmp_path, overwrite=True)["shapes"] == 2
    assert (tmp_path / "figures" / "curves_for_paper.pdf").exists()
    assert {path.name.partition(".")[0] for path in tmp_path.glob("heatmaps/*")} == {
        "mine",
        "yours",
        "notes",
    }


@pytest.mark.parametrize("pooled", [False, True])
def test_embedding_width_equals_point_count(pooled):
    def encoder(points):
        features = (points @ torch.linspace(-1, 1, 300).view(3, 100)).mT
        return features.amax(2, keepdim=True) if pooled else features

    embedding = encoder(torch.tensor(POINTS)[None]).amax(2)
    assert get_scores(encoder, target=Similarity(embedding)) == pytest.approx([1])


def test_integer_fields():
    class Embedding(nn.Module):
        def forward(self, data):
            return global_max_pool(torch.eye(3)[data.x] * data.pos, data.batch)

    data = Data(pos=torch.tensor(POINTS), x=torch.arange(100) % 2)
    result = explain(Embedding(), data, Rank(budget=20), protocols=())
    expected = (torch.eye(3)[data.x] * data.pos).amax(0).softmax(0)
    np.testing.assert_allclose(result.shapes[0].probabilities, expected, atol=1e-6)


def test_unused_fields():
    model = Classifier(Net(), card=ModelCard(None, 100, "y", frame="unit"))
    half = torch.arange(100.0).where(torch.arange(100) < 50, torch.nan)
    data = Data(pos=torch.tensor(POINTS), x=torch.ones(100, 2), curvature=half)
    np.testing.assert_array_equal(
        get_scores(model, data, up="z"), get_scores(model, POINTS, up="z")
    )
    np.testing.assert_allclose(get_scores(Net(), data), LOGITS.softmax(0), atol=1e-6)


def test_squeezed_binary_segmenter():
    model = Classifier(lambda points: points[..., 0].squeeze(), "BN3", output="logit")
    inside = POINTS[:, 0] > 0
    actual = get_scores(model, target=Region(label=1))
    assert actual[1] == pytest.approx(torch.tensor(POINTS[inside, 0]).sigmoid().mean())


@pytest.mark.parametrize(("offset", "unit"), [(300, 1), (-5, 1), (0, 1e-4)])
def test_value_affine_invariance(offset, unit):
    model = Classifier(lambda points: offset + unit * points[..., 0].amax(1), "BN3", output="value")
    (shape,) = explain(model, BUMPS, Rank(budget=200), protocols=["dropping"]).shapes
    (heatmap,) = shape.heatmaps
    assert heatmap.relied_on and not heatmap.faint
    before, after = re.findall(r"-?\d+\.\d+", describe_deletion(heatmap, ["value"]))[:2]
    assert float(before) > float(after)


def test_builtin_network_normals():
    torch.manual_seed(0)
    network = DGCNN(3, width=32, channels=("normal",)).eval()
    network.card = ModelCard(None, 64, "y", ("normal",))
    (shape,) = explain(network, "example:chair", ["gradcam", "zheng"], protocols=()).shapes
    normals = shape.subject.cloud.channels["normal"]
    assert (np.abs(normals).max(1) > 0.95).all()  # the chair is made of boxes
    expected = network(torch.tensor(np.hstack([shape.points, normals]))[None]).softmax(1)
    np.testing.assert_allclose(shape.probabilities, expected[0].detach(), atol=1e-5)
