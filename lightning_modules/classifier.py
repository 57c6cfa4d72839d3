"""Training, accuracy and checkpoint contents, shared by the three networks."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn.functional import cross_entropy

from lightning_modules.checkpoints.loading import FORMAT_VERSION, NETWORKS, check_format_version
from lightning_modules.recipe import Recipe
from point_geometry.card import ModelCard
from point_geometry.frames import Axis
from pointlens.utils.errors import require

Batch = tuple[Tensor, Tensor, Tensor]
_NAN_ADVICE = (
    "Any checkpoints saved before are kept. Start a new run with a lower model.recipe.lr, "
    "with trainer.gradient_clip_val, or with trainer.precision 32."
)


def restore_checkpoint_split(
    data: Any, checkpoint: dict[str, Any], path: str | Path | None
) -> None:
    """Restore in the datamodule `data` the split that the checkpoint at `path` was trained on."""
    settings = checkpoint.get("pointlens", {}).get("data")
    if not (settings and hasattr(data, "restore_split")):
        return
    # The modification time of a copy is not the time of training.
    directories = {state.get("dirpath") for state in checkpoint.get("callbacks", {}).values()}
    is_original = path is not None and str(Path(path).resolve().parent) in directories
    data.restore_split(settings, Path(str(path)).stat().st_mtime if is_original else None)


class PointCloudClassifier(LightningModule):
    """Trains `self.network` on `(points, labels, index)` batches."""

    def __init__(
        self,
        architecture: str,
        settings: dict[str, Any],
        class_names: Sequence[str],
        num_points: int = 1024,
        up_axis: Axis | None = None,
        recipe: Recipe | None = None,
        channels: Sequence[str] = (),
    ) -> None:
        """Build the network.

        Args:
            architecture: Set by each subclass.
            settings: Set by each subclass.
            class_names: In label order.
            num_points: Points in each cloud.
            up_axis: The axis that points up in the training data.
            recipe: The optimiser and its schedule.
            channels: What follows x, y and z in each point, such as normal.
        """
        super().__init__()
        require(settings["width"] >= 16, f"width is {settings['width']}; expected 16 or more.")
        require(
            0 <= settings["dropout"] < 1,
            f"dropout is {settings['dropout']}; expected 0 to below 1.",
        )
        self.architecture, self.settings = architecture, settings
        self.recipe = recipe or Recipe()
        self.network = NETWORKS[architecture](len(class_names), channels=channels, **settings)
        names = tuple(map(str, class_names))
        self.card = ModelCard(names, num_points, up_axis, tuple(channels), frame="unit")
        self.network.card = self.card
        require(
            num_points >= self.network.min_points,
            f"This network needs at least {self.network.min_points} points; raise num_points.",
        )
        self.confusion: Tensor | None = None
        """Counts by true class (rows) and prediction, from the last validation or test."""
        self._evaluation_rows: list[Tensor] = []

    def setup(self, stage: str) -> None:
        precision = str(self.trainer.precision)
        require(
            precision not in ("16-true", "bf16-true"),
            f"These networks need their weights in 32 bits, which {precision} does not keep. "
            f"Use trainer.precision {precision.replace('true', 'mixed')}.",
        )

    def on_fit_start(self) -> None:
        require(
            not any(isinstance(module, torch.nn.SyncBatchNorm) for module in self.modules()),
            "These networks take batch statistics on each device. Turn trainer.sync_batchnorm off.",
        )

    def on_train_start(self) -> None:
        """Recompute a resumed learning rate, because the schedule's length may have changed."""
        trainer = self.trainer
        for config in trainer.lr_scheduler_configs if trainer.global_step else ():
            schedule = config.scheduler
            if not isinstance(schedule, torch.optim.lr_scheduler.LambdaLR):
                continue
            step = (
                self._count_completed_steps()
                if config.interval == "step"
                else trainer.current_epoch
            )
            schedule.last_epoch = step
            for group, factor in zip(
                schedule.optimizer.param_groups, schedule.lr_lambdas, strict=True
            ):
                group["lr"] = group["initial_lr"] * factor(step)

    def _count_completed_steps(self) -> int:
        """Count with the current epoch length, which the dataset or device count may change."""
        trainer, batches = self.trainer, self.trainer.accumulate_grad_batches
        if trainer.max_steps > 0:
            return trainer.global_step
        epoch_steps = (
            (trainer.fit_loop.batch_idx + 1) // batches if trainer.fit_loop.restarting else 0
        )
        return (
            trainer.current_epoch * math.ceil(trainer.num_training_batches / batches) + epoch_steps
        )

    def on_validation_start(self) -> None:
        self._require_finite_weights()

    def on_train_epoch_end(self) -> None:
        self._require_finite_weights()

    def _require_finite_weights(self) -> None:
        finite = torch.stack([value.isfinite().all() for value in self.state_dict().values()])
        require(
            self.trainer.strategy.reduce_boolean_decision(bool(finite.all())),
            f"The weights are NaN or infinite after {self.global_step} steps. {_NAN_ADVICE}",
        )

    def forward(self, points: Tensor) -> Tensor:
        return self.network(points)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        points, labels, _ = batch
        logits, penalty = self.network.forward_with_penalty(points)
        smoothing = self.recipe.label_smoothing
        loss = cross_entropy(logits.float(), labels, label_smoothing=smoothing) + penalty
        values = {"train/loss": loss, "train/accuracy": (logits.argmax(1) == labels).float().mean()}
        self.log_dict(
            values,
            prog_bar=True,
            on_step=False,
            on_epoch=True,
            batch_size=len(labels),
            sync_dist=True,
        )
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        points, labels, index = batch
        logits = self(points).float()
        loss = cross_entropy(logits, labels, reduction="none")
        self._evaluation_rows.append(torch.stack([index, labels, logits.argmax(1), loss], 1))

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_accuracy("val")

    def on_test_epoch_end(self) -> None:
        self._log_accuracy("test")

    def _log_accuracy(self, split: str) -> None:
        rows = self.trainer.strategy.all_gather(torch.cat(self._evaluation_rows)).view(-1, 4).cpu()
        self._evaluation_rows.clear()
        require(  # such an output would count as a vote for class 0
            rows[:, 3].isfinite().all(),
            f"The network's outputs on the {split} shapes are NaN or infinite. {_NAN_ADVICE}",
        )
        # Distributed samplers repeat shapes to balance the ranks; each counts once.
        rows = torch.tensor(list({row[0]: row for row in rows.tolist()}.values()))
        class_count = len(self.card.class_names or ())
        cells = (rows[:, 1] * class_count + rows[:, 2]).long()
        self.confusion = cells.bincount(minlength=class_count**2).view(class_count, class_count)
        correct = self.confusion.diag()
        values = {
            f"{split}/loss": rows[:, 3].mean(),
            f"{split}/accuracy": correct.sum() / len(rows),
            f"{split}/mean_class_accuracy": (correct / self.confusion.sum(1)).nanmean(),
        }
        self.log_dict({name: float(value) for name, value in values.items()}, sync_dist=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self.recipe.build_optimizer(
            self.parameters(),
            fused=not self.trainer.gradient_clip_val,  # Lightning cannot do both
        )
        by_step = self.recipe.schedule == "one_cycle" or self.trainer.max_steps > 0
        by_step = by_step and self.recipe.schedule != "step"
        step_count = (
            self.trainer.estimated_stepping_batches if by_step else self.trainer.max_epochs or 0
        )
        require(
            self.recipe.schedule == "step" or 0 <= step_count < math.inf,
            f"The {self.recipe.schedule} schedule needs an end; set trainer.max_epochs.",
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self.recipe.compute_lr_factor(step, int(step_count))
        )
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": schedule, "interval": "step" if by_step else "epoch"},
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._require_finite_weights()
        get_settings = getattr(getattr(self.trainer, "datamodule", None), "get_settings", None)
        checkpoint["pointlens"] = {
            "format_version": FORMAT_VERSION,
            "architecture": self.architecture,
            "network": self.settings,
            **{key: getattr(self.card, key) for key in ("class_names", "num_points", "up_axis")},
            "channels": self.card.channels,
            "recipe": asdict(self.recipe),
            "data": get_settings() if get_settings else None,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint.get("pointlens", {})
        check_format_version(stored, "The checkpoint")
        # Dropout and the loss's weights do not change what the weights mean.
        ignored = {"dropout": None, "orthogonality": None}
        stored_model = (
            stored.get("architecture"),
            stored.get("network", {}) | ignored,
            stored.get("class_names"),
        )
        require(
            stored_model == (self.architecture, self.settings | ignored, self.card.class_names),
            "The checkpoint holds another network or other classes than the config specifies. "
            "Pass the config.yaml of the run that made it, or NAME_cpu for pretrained:NAME.",
        )
        channels = list(stored.get("channels", ()))
        require(
            channels == list(self.card.channels),
            f"The checkpoint was trained with the channels {channels}, and this dataset has "
            f"{list(self.card.channels)}. Use data with the same channels; see data.normals.",
        )
        axes = stored.get("up_axis"), self.card.up_axis
        require(
            None in axes or axes[0] == axes[1],
            f"The checkpoint was trained with {axes[0]} up, and this dataset has {axes[1]} up. "
            "Use data with the same axis; `explain` can rotate the shapes.",
        )
        if self._trainer is not None:
            data = getattr(self.trainer, "datamodule", None)
            restore_checkpoint_split(data, checkpoint, self.trainer.ckpt_path)


class PointNetClassifier(PointCloudClassifier):
    def __init__(
        self, width: int = 1024, dropout: float = 0.4, orthogonality: float = 1e-3, **kwargs: Any
    ) -> None:
        """PointNet with both T-Nets.

        Args:
            width: Channels before each maximum over points.
            dropout: In the classifier head.
            orthogonality: Weight of the loss that keeps the feature transform orthogonal.
        """
        settings = {"width": width, "dropout": dropout, "orthogonality": orthogonality}
        super().__init__("pointnet", settings, **kwargs)


class DGCNNClassifier(PointCloudClassifier):
    def __init__(self, k: int = 20, width: int = 1024, dropout: float = 0.5, **kwargs: Any) -> None:
        """DGCNN.

        Args:
            k: Neighbours of each point, itself included.
            width: Channels before the pooling.
            dropout: In the classifier head.
        """
        super().__init__("dgcnn", {"k": k, "width": width, "dropout": dropout}, **kwargs)


class PointConvClassifier(PointCloudClassifier):
    def __init__(
        self,
        width: int = 1024,
        centres: tuple[int, int] = (512, 128),
        neighbours: tuple[int, int] = (32, 64),
        dropout: float = 0.7,
        **kwargs: Any,
    ) -> None:
        """PointConv.

        Args:
            width: Channels of the last stage; the earlier ones scale with it.
            centres: Points that the first two stages sample.
            neighbours: Group sizes of the first two stages.
            dropout: In the classifier head.
        """
        groups = {"centres": tuple(centres), "neighbours": tuple(neighbours)}
        super().__init__("pointconv", {"width": width, "dropout": dropout, **groups}, **kwargs)
