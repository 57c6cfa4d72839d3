"""Every calling convention gives the model exactly the kept points, and reports its own score."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from explainers import Classifier, ModelCard, Rank, Region, Task, explain
from explainers.inputs.loading import prepare_samples
from explainers.targets import ClassTarget, Target
from pointlens import PointLensError

POINTS = torch.randn(3, 64, 3, generator=torch.Generator().manual_seed(0))


def pool(clouds):
    return torch.stack([cloud.mean(0) + cloud.amax(0) for cloud in clouds])


def pool_pointcept(data):
    return {"cls_logits": pool(data["feat"].tensor_split(data["offset"][:-1]))}


def pool_by_pointer(x, pos, batch, ptr):
    return pool(pos.tensor_split(ptr[1:-1]))


CONVENTIONS = {
    "dense": {"model": pool, "layout": "BN3"},
    "list": {"model": pool, "layout": "list"},
    "list output": {"model": lambda clouds: list(pool(clouds)), "layout": "list"},
    "pointcept": {"model": pool_pointcept, "layout": "pointcept"},
    "probed pointcept": {"model": pool_pointcept},
    "pointer": {"model": pool_by_pointer, "layout": "pos_batch"},
    "collate and output": {
        "model": lambda points, sizes: {"head": [pool(points.split(sizes))]},
        "collate": lambda batch: (batch.positions, batch.sizes),
        "output": lambda raw: raw["head"][0],
    },
}


def create_task(classifier, target=None):
    targets = [target or ClassTarget(row) for row in range(3)]
    return Task.from_samples(classifier, prepare_samples(classifier, POINTS), targets, "")


def get_probabilities(classifier, points, **options):
    result = explain(classifier, points, "random", protocols=(), **options)
    return np.stack([shape.probabilities for shape in result.shapes])


@pytest.mark.parametrize("name", CONVENTIONS)
def test_score_subsets_any_sizes(name):
    import torch_geometric  # noqa: F401

    classifier = Classifier(**CONVENTIONS[name])
    masks = (
        torch.arange(64).flip(0) < torch.tensor([[7, 64, 30], [30, 9, 7], [9, 9, 50]])[..., None]
    )
    expected = [pool([POINTS[i][m] for m in masks[i]]).softmax(1)[:, i] for i in range(3)]
    with classifier.session():
        task = create_task(classifier)
        torch.testing.assert_close(task.score_subsets(masks), torch.stack(expected))
        torch.testing.assert_close(task.score_subsets(masks[2:], slice(2, 3))[0], expected[2])
    assert task.evaluations.tolist() == [3, 3, 6]


@pytest.mark.parametrize(("layout", "expected"), [("BN3", [6, 6]), ("list", [12])])
def test_samples_share_calls(layout, expected):
    calls = []
    classifier = Classifier(lambda x: calls.append(len(x)) or pool(x), layout, batch_size=100)
    masks = (torch.arange(64) < torch.tensor([10, 20, 10, 20])[:, None]).expand(3, -1, -1)
    with classifier.session():
        task = create_task(classifier)
        task.score_subsets(masks)
        calls.clear()
        task.score_subsets(masks)
    assert calls == expected


def test_multi_score_target():
    class Extents(Target):
        kind, is_multi_score = "value", True

        def compute_scores(self, output, batch):
            return output.raw

    classifier = Classifier(pool, "list")
    with classifier.session():
        scores = create_task(classifier, Extents()).score_subsets(torch.ones(3, 2, 64).bool())
    torch.testing.assert_close(scores, pool(POINTS)[:, None].expand(-1, 2, -1))


def test_pointcept_inputs():
    data = {"coord": POINTS.flatten(0, 1), "feat": -POINTS.flatten(0, 1)}
    data |= {"offset": torch.tensor([50, 128, 192]), "category": torch.tensor([2, 0, 1])}
    expected = pool_pointcept(data)["cls_logits"].softmax(1)
    for inputs in data, DataLoader([data], batch_size=None):
        shapes = explain(pool_pointcept, inputs, "random", protocols=()).shapes
        assert [shape.label for shape in shapes] == [2, 0, 1]
        np.testing.assert_allclose([shape.probabilities for shape in shapes], expected, atol=1e-6)


def test_point_dict_is_one_input():
    colours, card = POINTS[1].sigmoid(), ModelCard(None, 64, channels=("colour",), frame="given")
    classifier = Classifier(pool_pointcept, "pointcept", card=card, output="logits")
    scores = get_probabilities(classifier, {"coord": POINTS[0], "color": colours})
    np.testing.assert_allclose(scores, pool([colours]).softmax(1), atol=1e-6)


def test_pointcept_grid_size():
    def read_grid(data):
        return {"seg_logits": data["grid_coord"].float()}

    with pytest.raises(PointLensError, match="grid_size"):
        get_probabilities(Classifier(read_grid, "pointcept"), POINTS[0])
    card, inside = ModelCard(None, 64, frame="given", grid_size=0.5), POINTS[0, :, 0] > 0
    cells = (POINTS[0] / 0.5).floor()
    scores = get_probabilities(
        Classifier(read_grid, "pointcept", card=card), POINTS[0], target=Region(inside)
    )
    np.testing.assert_allclose(scores[0], (cells - cells.amin(0))[inside].softmax(1).mean(0), 1e-5)


def test_per_sample_argument():
    def classify(points, category):
        return pool(points) + category.view(len(points), 3)

    classifier = Classifier(classify, "BN3", arguments={"category": 3 * torch.eye(3)})
    expected = classify(POINTS, 3 * torch.eye(3)).softmax(1)
    np.testing.assert_allclose(get_probabilities(classifier, POINTS), expected, atol=1e-6)


@pytest.mark.parametrize("layout", ["dense", "transposed", "packed"])
def test_per_point_argument(layout):
    def classify(points, extra):
        rows = extra.mT if layout == "transposed" else extra.view(points.shape)
        mismatches.append(int((points != rows).sum()))
        return pool(points + rows)

    extra = {"dense": POINTS, "transposed": POINTS.mT, "packed": POINTS.flatten(0, 1)}[layout]
    mismatches = []
    classifier = Classifier(classify, "BN3", arguments={"extra": extra})
    samples = prepare_samples(classifier, POINTS)
    mismatches.clear()
    explain(classifier, samples, Rank(budget=20), protocols=["dropping"])
    assert len(mismatches) > 20 and not any(mismatches)


def test_constant_with_point_count_width():
    layer, text = nn.Linear(3, 64), torch.randn(1, 64)

    def classify(points, text):
        return (layer(points).amax(1) * text)[:, :4]

    shape = explain(Classifier(classify, "BN3", arguments={"text": text}), POINTS[0]).shapes[0]
    kept = POINTS[:1, shape.heatmaps[0].dropping_order[32:]]
    expected = classify(kept, text).softmax(1)[0, shape.target].item()
    assert shape.heatmaps[0].curves["dropping"].deletion[10] == pytest.approx(expected, abs=1e-5)


def test_random_model_is_batched():
    def classify(points):
        calls.append(len(points))
        start = torch.randint(points.shape[1], (len(points),))
        return pool(points + torch.randn_like(points)) + points[range(len(points)), start]

    maps, calls = [], []
    for size in 1, 64:
        maps.append(
            explain(Classifier(classify, "BN3", size), POINTS[0], Rank(budget=200)).saliency
        )
    assert max(calls) > 4
    torch.testing.assert_close(*maps, atol=1e-3, rtol=0)
