"""A run that is killed near its end, and started again."""

import pytest
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

from callbacks import ExactResume
from explainers.runner import Runner
from saliency_reports import ResultFolder, reporting
from tests.callbacks.user_project import (
    Module,
    assert_one_of_each_class,
    find_rows,
    list_runs,
    load_shapes,
    make_callback,
    make_loader,
    make_trainer,
)


class KillError(BaseException):
    pass


@pytest.fixture
def explained_names(monkeypatch):
    """The names of the shapes that were explained."""
    names, explain = [], Runner.__call__
    monkeypatch.setattr(
        Runner,
        "__call__",
        lambda self, some: names.extend(s.name for s in some) or explain(self, some),
    )
    return names


def fit(root, every=9, *callbacks, run="a", max_epochs=2):
    last = root / run / "last.ckpt"
    saving = ModelCheckpoint(
        last.parent, "last", save_on_train_epoch_end=True, enable_version_counter=False
    )
    callbacks = [make_callback(3, every), saving, *callbacks]
    trainer = make_trainer(root, callbacks, enable_checkpointing=True, max_epochs=max_epochs)
    start = last if last.exists() else None
    trainer.fit(
        Module(), make_loader(), make_loader(shuffle=True), ckpt_path=start, weights_only=True
    )
    return trainer


def fit_and_kill(owner, method, calls, *arguments, **options):
    """The kill comes right after this many calls of the method, or before the first."""
    original, done = getattr(owner, method), []

    def kill_after_calls(*args, **kwargs):
        if calls:
            done.append(original(*args, **kwargs))
        if len(done) == calls:
            raise KillError
        return done[-1]

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KillError):
        patch.setattr(owner, method, kill_after_calls)
        fit(*arguments, **options)


@pytest.mark.parametrize(
    ("every", "kill", "missing"),
    [
        (9, (Runner, "__call__", 0), 3),
        (9, (ResultFolder, "add", 1), 2),
        (9, (reporting, "finish_results", 0), 0),
        (9, (reporting, "draw_report", 0), 0),
        (9, (reporting, "draw_report", 1), 0),  # the page is there, but perhaps no figure
        (2, (reporting, "draw_report", 0), 0),  # the checkpoint knows of this run
    ],
)
def test_resume_missing_only(tmp_path, reports, explained_names, every, kill, missing):
    fit_and_kill(*kill, tmp_path, every)
    del explained_names[:], reports[:]
    assert "val_shapes/counted" in fit(tmp_path, every).callback_metrics
    fit(tmp_path, every)
    assert len(explained_names) == missing and reports == list_runs(tmp_path) == ["epoch-0002"]
    assert_one_of_each_class(load_shapes(tmp_path, "epoch-0002"))


def test_early_stopped_report(tmp_path, reports):
    fit_and_kill(
        Runner, "__call__", 0, tmp_path, 9, EarlyStopping("flat", patience=1), max_epochs=9
    )
    fit(tmp_path, 9, EarlyStopping("flat", patience=1), ExactResume(), max_epochs=9)
    assert reports == ["epoch-0002"]


def test_shared_root(tmp_path, reports):
    fit(tmp_path, run="other")
    fit_and_kill(Runner, "__call__", 0, tmp_path)
    fit(tmp_path)
    assert reports == ["epoch-0002", "epoch-0002-2"]


def test_shuffled_loader(tmp_path, reports):
    for epochs in 1, 2, 3:
        fit(tmp_path, max_epochs=epochs)
    first, second, third = (find_rows(load_shapes(tmp_path, name)) for name in list_runs(tmp_path))
    assert first == second == third
