"""The callback with our own modules and DataModules."""

import csv
import json
import shutil

import pytest
import torch
import yaml
from pytorch_lightning import seed_everything
from pytorch_lightning.loggers import CSVLogger

from callbacks import ExplainCallback
from datamodules import GeneratedShapes
from explainers import Explainer, ModelCard
from lightning_modules import PointNetClassifier
from saliency_reports import load_summary
from tests.callbacks import user_project
from tests.callbacks.user_project import Module, list_runs, load_shapes, make_callback
from tests.commands import TINY, run_train


def make_setup(root, *callbacks, **options):
    seed_everything(0, verbose=False)
    data = GeneratedShapes(train_size=4, test_size=1, num_points=64, batch_size=8)
    module = PointNetClassifier(width=32, class_names=data.class_names, num_points=64)
    return (
        user_project.make_trainer(root, list(callbacks), **{"max_epochs": 2} | options),
        module,
        data,
    )


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_training_unchanged(tmp_path, precision, reports):
    weights = []
    for callbacks in [], [ExplainCallback(["gradcam", "random"], 1, 1, ["dropping"])]:
        trainer, module, data = make_setup(tmp_path, *callbacks, precision=precision)
        trainer.fit(module, datamodule=data)
        weights.append(module.state_dict())
    assert list_runs(tmp_path) == ["epoch-0001", "epoch-0002"]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize(("every", "expected"), [(2, [2, 4, 5]), (None, [5])])
def test_schedule(tmp_path, every, expected, reports):
    trainer, module, data = make_setup(
        tmp_path, ExplainCallback(["random"], 2, every, ()), max_epochs=5
    )
    trainer.fit(module, datamodule=data)
    assert list_runs(tmp_path) == [f"epoch-{epoch:04}" for epoch in expected]
    directories = sorted(tmp_path.glob("explanations/epoch-*"))
    assert len({tuple(sorted(p.name for p in (f / "records").iterdir())) for f in directories}) == 1
    assert [(f / "report.html").exists() for f in directories] == [epoch == 5 for epoch in expected]


@pytest.mark.parametrize(("stage", "prefix"), [("validate", "val"), ("test", "test")])
def test_validate_and_test(tmp_path, stage, prefix, reports):
    logger = CSVLogger(tmp_path)
    callback = make_callback(10, methods=["gradcam"], protocols=["dropping"])
    trainer, module, data = make_setup(tmp_path, callback, logger=logger)
    (metrics,) = getattr(trainer, stage)(module, datamodule=data, verbose=False)
    summary = load_summary(tmp_path / "explanations" / stage / "summary.json")
    gap = summary["methods"]["gradcam"]["protocols"]["dropping"]["gap"]["mean"]
    with (tmp_path / "lightning_logs" / "version_0" / "metrics.csv").open() as file:
        (row,) = csv.DictReader(file)
    key = f"{prefix}_dropping/gradcam_gap"
    assert float(row[key]) == pytest.approx(gap) == metrics[key]
    assert reports == [stage]


@pytest.mark.parametrize(("fraction", "split"), [(0.05, "val"), (0, "train")])
def test_datamodule_samples(tmp_path, reports, fraction, split):
    trainer, module, data = make_setup(tmp_path, make_callback(2))
    data.val_fraction = fraction
    trainer.fit(module, datamodule=data)
    names = [shape.name for shape in load_shapes(tmp_path, "epoch-0002")]
    assert names == sorted(data.split(split).balanced(2).names)
    assert len(list_runs(tmp_path)) == (2 if fraction else 1)
    assert f"{split}_shapes/counted" in trainer.callback_metrics


@pytest.mark.parametrize(("card", "points"), [(None, 64), (ModelCard(num_points=32), 32)])
def test_card_precedence(tmp_path, reports, card, points):
    trainer, _, data = make_setup(tmp_path, callback := make_callback(1))
    module = Module()
    module.card, module.net.head = card, torch.nn.Linear(8, len(data.class_names))
    trainer.validate(module, datamodule=data, verbose=False)
    assert len(load_shapes(tmp_path, "validate")[0].points) == points
    assert callback.results.class_names == list(data.class_names)


def test_resume_old_config(tmp_path, reports):
    options = "--explain.methods=[random]", "--explain.protocols=[]", "--explain.every_n_epochs=9"
    run_train("fit", *TINY, *options, "--trainer.default_root_dir", tmp_path, "--run=a")
    shutil.rmtree(tmp_path / "a" / "explanations")  # as a kill after last.ckpt leaves it
    path = tmp_path / "a" / "config.yaml"
    config = yaml.safe_load(path.read_text())
    for option in "points", "labels", "classifier":
        del config["explain"][option]
    path.write_text(yaml.safe_dump(config))
    run_train("fit", "--config", path, "--run=a")
    assert reports == ["epoch-0002"] * 2


class Broken(Explainer):
    def attribute(self, task):
        raise RuntimeError("out of ideas")


@pytest.mark.parametrize("others", [[], ["random"]])
def test_failing_explainer(tmp_path, caplog, reports, others):
    callback = ExplainCallback([Broken(), *others], 2, 2, ["dropping"])
    trainer, module, data = make_setup(tmp_path, callback, enable_checkpointing=True)
    trainer.fit(module, datamodule=data)
    assert torch.load(trainer.checkpoint_callback.best_model_path)["epoch"] == 1
    assert caplog.text.count("failed, and training continues. RuntimeError: out of ideas") == 1
    assert reports == ["epoch-0002"] * len(others)
    assert ("val_evaluations/random" in trainer.callback_metrics) == bool(others)


def test_offline_run(trained_run):
    from tests.wandb_history import history

    (run,) = (trained_run / "wandb").glob("offline-run-*")
    logged = history(run)
    summary = load_summary(trained_run / "explanations" / "epoch-0012" / "summary.json")
    scores = summary["methods"]["gradcam"]["protocols"]["smoothing"]
    for auc in "deletion_auc", "insertion_auc":
        assert logged[f"val_smoothing/gradcam_{auc}"][-1] == pytest.approx(scores[auc]["mean"])
    heatmaps = [
        paths
        for key, paths in logged.items()
        if key.startswith("val_heatmaps/") and key.endswith("/path")
    ]
    assert [len(paths) for paths in heatmaps] == [2] * 4  # two shapes and two methods, in two runs
    cloud = torch.tensor(json.loads((run / "files" / heatmaps[0][-1]).read_text()))
    assert cloud.shape == (256, 6) and len(cloud[:, 3:].unique(dim=0)) > 20
    assert logged["val/accuracy"][-1] > 0.8
    for key in (
        "val_tables/shapes",
        "val_tables/confusion_table",
        "val_curves/smoothing_deletion_table",
        "report",
    ):
        assert (run / "files" / logged[f"{key}/path"][-1]).stat().st_size > 100
