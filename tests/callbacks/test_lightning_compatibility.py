"""`import lightning as L`, a second copy of Lightning with its own classes."""

import runpy
import subprocess
import sys
from unittest import mock

import pytest
from lightning_utilities.core import rank_zero

from callbacks import explain_callback
from tests.callbacks.user_project import Forward, make_callback, make_loader, make_trainer
from tests.commands import REPOSITORY

SCRIPT = """
import lightning as L, torch
import callbacks, datamodules
from pointlens import ExplainCallback
from saliency_reports import reporting

class Module(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 2)
    def forward(self, points):
        return self.layer(points).amax(1)
    def training_step(self, batch):
        return self(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

reporting.draw_report = lambda results, *_: results.report_path.touch()
assert issubclass(ExplainCallback, L.Callback)
L.Trainer(
    accelerator="cpu", max_epochs=1, logger=False, callbacks=ExplainCallback(["random"], 1, 1, ())
).fit(Module(), torch.utils.data.DataLoader(torch.rand(2, 16, 3)))
assert callbacks.OWNER == datamodules.OWNER == "user"
"""


@pytest.fixture
def lightning(monkeypatch):
    monkeypatch.setattr(rank_zero, "log", rank_zero.log)  # the import takes it from later tests
    import lightning

    return lightning


def test_late_import(lightning, tmp_path, reports):
    from lightning.pytorch.loggers import WandbLogger
    from lightning.pytorch.utilities.model_helpers import is_overridden

    class Module(Forward, lightning.LightningModule):
        confusion = "means something else here"

    callback, logger = make_callback(1), WandbLogger(experiment=mock.MagicMock(), save_dir=tmp_path)
    assert is_overridden("setup", callback)  # or else "Expected a parent"
    make_trainer(tmp_path, callback, lightning, logger=logger).fit(
        Module(), make_loader(), make_loader()
    )
    keys = {key for call in logger.experiment.log.call_args_list for key in call.args[0]}
    assert {"val_shapes/counted", "val_tables/shapes", "report"} <= keys


def test_early_import(tmp_path, monkeypatch):
    for name in "callbacks", "datamodules":
        (tmp_path / f"{name}.py").write_text("OWNER = 'user'")
    (tmp_path / "fit.py").write_text(SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    done = subprocess.run([sys.executable, "fit.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (tmp_path / "explanations" / "epoch-0001" / "report.html").exists(), done.stderr
    assert done.returncode == 0, done.stderr


def test_optional_dependency(monkeypatch):
    for name in "lightning", "lightning.pytorch":
        monkeypatch.setitem(sys.modules, name, None)
    kind = runpy.run_path(explain_callback.__file__)["ExplainCallback"]
    assert len(type(kind(["random"])).__bases__) == 1
