"""The callback with someone else's module and loaders."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytorch_lightning import LightningModule, seed_everything
from pytorch_lightning.callbacks import EMAWeightAveraging
from torch.utils.data import IterableDataset
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader as GeometricLoader

from callbacks import ExplainCallback
from pointlens import Classifier, ModelCard, PointLensError
from tests.callbacks.user_project import (
    LABELS,
    PAIRS,
    POINTS,
    Module,
    Steps,
    assert_one_of_each_class,
    find_rows,
    list_runs,
    load_shapes,
    make_callback,
    make_loader,
    make_trainer,
)

pytestmark = pytest.mark.usefixtures("reports")


class ChannelsFirst(Module):
    def forward(self, points):
        return self.net(points.mT)


class Geometric(Module):
    def forward(self, data):
        return self.net(data.pos.view(data.num_graphs, -1, 3))


class NoForward(Steps, LightningModule):
    pass


KINDS = {
    "tuples": lambda: (Module(), make_loader()),
    "dicts": lambda: (Module(dict.values), make_loader([{"xyz": x, "label": y} for x, y in PAIRS])),
    "channels first": lambda: (
        ChannelsFirst(lambda batch: (batch[0].mT, batch[1])),
        make_loader([(x.T, y) for x, y in PAIRS]),
    ),
    "geometric": lambda: (
        Geometric(lambda data: (data.pos.view(4, -1, 3), data.y)),
        GeometricLoader([Data(pos=x, y=y) for x, y in PAIRS], 4),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_loader_samples(tmp_path, kind, reports):
    module, batches = KINDS[kind]()
    callback = make_callback(every_n_epochs=None, protocols=["dropping"])
    trainer = make_trainer(tmp_path, [callback])
    trainer.fit(module, batches, batches)
    shapes = load_shapes(tmp_path)
    assert_one_of_each_class(shapes)
    expected = module.net.eval()(POINTS[find_rows(shapes)]).softmax(1).detach()
    np.testing.assert_allclose([shape.probabilities for shape in shapes], expected, atol=1e-5)
    assert callback.results.class_names == ["class 0", "class 1", "class 2"]
    assert trainer.callback_metrics["val_shapes/failed"] == 0 and reports == ["epoch-0001"]


def test_multiple_loaders(tmp_path):
    class Doubling(Module):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return 2 * batch[0], batch[1]

    trainer = make_trainer(tmp_path, [make_callback()])
    trainer.fit(Doubling(), make_loader(), [make_loader(PAIRS[:8]), make_loader(PAIRS[8:])])
    assert_one_of_each_class(load_shapes(tmp_path), 2 * POINTS)
    assert "val_shapes/counted" in trainer.callback_metrics


def test_evaluation_loaders(tmp_path):
    module, trainer = Module(), make_trainer(tmp_path, [make_callback(2)])
    trainer.fit(module, make_loader(), make_loader(PAIRS[:4]))
    trainer.validate(module, make_loader(PAIRS[4:6]), verbose=False)
    (metrics,) = trainer.test(module, make_loader(PAIRS[10:]), verbose=False)
    assert find_rows(load_shapes(tmp_path, "validate")) == [4, 5]
    assert find_rows(load_shapes(tmp_path, "test")) == [10, 11] and "test_shapes/counted" in metrics


@pytest.mark.parametrize(
    ("validation", "options", "expected"),
    [
        (None, {}, [1, 2]),
        (make_loader([]), {}, [1, 2]),
        (make_loader(), {"limit_val_batches": 0}, [1, 2]),
        (make_loader(), {"check_val_every_n_epoch": 5}, [2]),
    ],
)
def test_no_validation(tmp_path, validation, options, expected):
    trainer = make_trainer(tmp_path, [make_callback()], max_epochs=2, **options)
    trainer.fit(Module(), make_loader(shuffle=True), validation)
    assert list_runs(tmp_path) == [f"epoch-{epoch:04}" for epoch in expected]
    assert_one_of_each_class(load_shapes(tmp_path, "epoch-0002"))
    assert "train_shapes/counted" in trainer.callback_metrics


def collate_with_noise(items):
    points, labels = torch.utils.data.default_collate(items)
    return points + torch.rand(3) + random.random() + np.random.rand(), labels  # noqa: NPY002


@pytest.mark.parametrize("validating", [True, False])
def test_random_loaders(tmp_path, validating):
    def draw_random_number(module):
        torch.rand(1)
        return module

    outcomes = []
    for callbacks in [], [make_callback(1, methods=["gradcam"], classifier=draw_random_number)]:
        seed_everything(0, verbose=False)
        module, batches = Module(), make_loader(shuffle=True, collate_fn=collate_with_noise)
        trainer = make_trainer(tmp_path, callbacks, max_epochs=2)
        trainer.fit(module, batches, batches if validating else None)
        outcomes.append((module.state_dict(), collate_with_noise(PAIRS)))
    torch.testing.assert_close(*outcomes, atol=0, rtol=0)
    (first,), (second,) = (load_shapes(tmp_path, name) for name in list_runs(tmp_path))
    assert first.name == second.name and np.array_equal(first.points, second.points)


def test_unsized_loader(tmp_path, monkeypatch):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(PAIRS)

    monkeypatch.setattr("callbacks.schedule.TRAINING_SAMPLES_PER_EXPLANATION", 2 * len(PAIRS))
    trainer = make_trainer(tmp_path, [make_callback(1, None)], max_epochs=3)
    trainer.fit(Module(), make_loader(Stream()), make_loader(Stream()))
    assert list_runs(tmp_path) == ["epoch-0002", "epoch-0003"]


@pytest.mark.parametrize(("seconds", "epochs"), [(0, [1, 2, 3, 4, 5]), (1, [1, 4, 5])])
def test_slow_run_schedule(monkeypatch, tmp_path, seconds, epochs):
    now, explained_epochs = [0], []

    def explain_slowly(self, run):
        now[0] += seconds
        self._explained_version = run.version
        explained_epochs.append(int(run.path.name[-4:]))
        return {}

    class TenSecondEpochs(Module):
        def on_train_epoch_start(self):
            now[0] += 10

    monkeypatch.setattr("callbacks.schedule.time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr("callbacks.schedule.TRAINING_SAMPLES_PER_EXPLANATION", 1)
    monkeypatch.setattr(ExplainCallback, "_execute", explain_slowly)
    make_trainer(tmp_path, [make_callback(1, None)], max_epochs=5).fit(
        TenSecondEpochs(), make_loader(), make_loader()
    )
    assert explained_epochs == epochs


def test_callback_reuse(tmp_path):
    callback = make_callback(1)
    for root in tmp_path / "a", tmp_path / "b":
        make_trainer(root, [callback], val_check_interval=2).fit(
            Module(), make_loader(), make_loader()
        )
        assert len(list_runs(root)) == 2 and callback.results.settings["step"] == 3


def make_flat_setup():
    module = Module(lambda batch: (batch[0].view(4, -1, 3), batch[1]))
    return module, *[make_loader([(x.flatten(), y) for x, y in PAIRS])] * 2


def test_unreadable_batches(tmp_path, caplog):
    trainer = make_trainer(tmp_path, [make_callback()], max_epochs=3)
    trainer.fit(*make_flat_setup())
    (message,) = (r.message for r in caplog.records if r.name.startswith("callbacks"))
    assert "Tensor(4, 72)" in message and "ExplainCallback(points=..., labels=...)" in message
    assert trainer.global_step == 9 and not list_runs(tmp_path)


def test_points_option(tmp_path, caplog):
    make_trainer(tmp_path, [make_callback(points=POINTS, labels=LABELS)]).fit(*make_flat_setup())
    assert_one_of_each_class(load_shapes(tmp_path))
    assert "ExplainCallback" not in caplog.text


def test_missing_forward(tmp_path, caplog):
    make_trainer(tmp_path, [make_callback()], max_epochs=2).fit(
        NoForward(), make_loader(), make_loader()
    )
    (message,) = (r.message for r in caplog.records if r.name.startswith("callbacks"))
    assert "classifier=lambda module: module.net" in message and not list_runs(tmp_path)
    make_trainer(tmp_path, [make_callback(classifier=lambda m: m.net)]).fit(
        NoForward(), make_loader(), make_loader()
    )
    assert_one_of_each_class(load_shapes(tmp_path))


def test_card_with_loader(tmp_path):
    card = ModelCard(("a", "b", "c"), num_points=16, up_axis="y")
    callback = make_callback(classifier=lambda module: Classifier(module.net, card=card))
    make_trainer(tmp_path, [callback]).fit(NoForward(), make_loader(), make_loader())
    assert_one_of_each_class(load_shapes(tmp_path))
    assert callback.results.class_names == ["a", "b", "c"]


@pytest.mark.parametrize("options", [{"labels": [0]}, {"classifier": torch.nn.Identity()}])
def test_invalid_options(options):
    with pytest.raises(PointLensError, match=next(iter(options))):
        ExplainCallback(**options)


@pytest.mark.parametrize("every", [1, 9], ids=["validation", "train_end"])
@pytest.mark.parametrize("order", [1, -1], ids=["ema_first", "ema_last"])
def test_averaged_weights(tmp_path, order, every):
    module, callbacks = Module(), [EMAWeightAveraging(decay=0.9), make_callback(3, every)]
    make_trainer(tmp_path, callbacks[::order]).fit(module, make_loader(), make_loader())
    shapes = load_shapes(tmp_path)
    expected = module.eval()(POINTS[find_rows(shapes)]).softmax(1).detach()
    np.testing.assert_allclose([shape.probabilities for shape in shapes], expected, atol=1e-5)
    assert list_runs(tmp_path) == ["epoch-0001"]


def test_checkpoint_holds_no_samples(tmp_path):
    trainer = make_trainer(tmp_path, [make_callback()], enable_checkpointing=True)
    trainer.fit(Module(), make_loader(), make_loader())
    state = torch.load(trainer.checkpoint_callback.best_model_path)["callbacks"]["ExplainCallback"]
    assert {type(value) for value in state.values()} == {int, str} and len(str(state)) < 80


def test_two_callbacks(tmp_path):
    first, second = make_callback(1), make_callback(2, methods=["height"])
    trainer = make_trainer(tmp_path, [first, second], enable_checkpointing=True, max_epochs=2)
    trainer.fit(Module(), make_loader(), make_loader())
    assert [len(callback.results.records()) for callback in (first, second)] == [1, 2]
    assert second.results.path == tmp_path / "explanations2" / "epoch-0002"
    assert {"val_evaluations/random", "val2_evaluations/height"} <= trainer.callback_metrics.keys()
    states = torch.load(trainer.checkpoint_callback.best_model_path)["callbacks"]
    assert states["ExplainCallback"] != states["ExplainCallback2"]


def test_stateful_layers(tmp_path):
    """One layer merges weights in eval mode, as LoRA does, and one observes every input."""

    class MergingLinear(torch.nn.Linear):
        merged = False

        def train(self, mode=True):
            if self.merged == mode:
                self.weight.data += -0.37 if mode else 0.37
                self.merged = not mode
            return super().train(mode)

    class Observer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.ones(()))

        def forward(self, points):
            self.scale.lerp_(points.detach().abs().max(), 0.1)
            return points / self.scale.clone()

    states = []
    for callbacks in [], [make_callback(methods=["random"], protocols=["dropping"])]:
        seed_everything(0, verbose=False)
        module = Module()
        module.net.local = torch.nn.Sequential(Observer(), MergingLinear(3, 8))
        make_trainer(tmp_path, callbacks, max_epochs=2).fit(module, make_loader())
        states.append(module.state_dict())
    assert list_runs(tmp_path) == ["epoch-0001", "epoch-0002"]
    torch.testing.assert_close(*states, atol=0, rtol=0)


def test_pointcept_batches(tmp_path):
    class Packed(Module):
        def forward(self, batch):
            sizes = batch["offset"].diff(prepend=batch["offset"].new_zeros(1)).tolist()
            features = self.net.local(batch["coord"] * batch["feat"][:, :1]).relu()
            return self.net.head(torch.stack([rows.amax(0) for rows in features.split(sizes)]))

        def training_step(self, batch, batch_idx):
            return torch.nn.functional.cross_entropy(self(batch), batch["category"])

    def collate(items):
        clouds = [points[: 16 + label] for points, label in items]
        coord, offset = torch.cat(clouds), torch.tensor(list(map(len, clouds))).cumsum(0)
        labels = torch.stack([label for _, label in items])
        return {"coord": coord, "feat": coord[:, :2].sin(), "offset": offset, "category": labels}

    module, loader = Packed(), make_loader(collate_fn=collate)
    callback = make_callback(
        classifier=lambda m: Classifier(m, "pointcept"), protocols=["dropping"]
    )
    make_trainer(tmp_path, [callback]).fit(module, loader, loader)
    shapes = load_shapes(tmp_path)
    assert sorted((shape.label, len(shape.points)) for shape in shapes) == [
        (0, 16),
        (1, 17),
        (2, 18),
    ]
    for shape in shapes:
        batch = collate([(torch.tensor(shape.points), torch.tensor(shape.label))])
        expected = module.eval()(batch).softmax(1)[0].detach()
        np.testing.assert_allclose(shape.probabilities, expected, atol=1e-5)


def test_multilabel_batches(tmp_path):
    class Multilabel(Module):
        def training_step(self, batch, batch_idx):
            return (self(batch[0]).sigmoid() - batch[1]).square().mean()

    module, loader = Multilabel(), make_loader([(x, torch.tensor([1, 0, 1])) for x in POINTS])
    make_trainer(tmp_path, [make_callback(1, classifier=lambda m: m.net)]).fit(module, loader)
    (shape,) = shapes = load_shapes(tmp_path)
    expected = module.eval()(POINTS[find_rows(shapes)]).sigmoid()[0].detach()
    np.testing.assert_allclose(shape.probabilities, expected, atol=1e-5)
