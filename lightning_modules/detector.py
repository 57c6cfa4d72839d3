"""A small bird's-eye-view detector for the example: pillar occupancy in, centre heatmaps out."""

from collections.abc import Sequence
from typing import Any

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn import functional as F

from point_geometry.boxes import compute_iou
from point_geometry.card import ModelCard

Batch = dict[str, list[Tensor]]
GRID_ORIGIN, VOXEL_SIZE, GRID_SHAPE = (0.0, -12.8, -1.9), (0.2, 0.2, 0.35), (128, 128, 8)
CELL_SIZE, CELL_COUNT = 0.8, 32
"""Of the output grid, along x and along y."""
_MIN_OUTPUT_SCORE, _MIN_F1_SCORE, _MIN_F1_IOU = 0.05, 0.5, 0.25


class PillarDetector(LightningModule):
    """Detects upright boxes within 25.6 m ahead of the sensor and 12.8 m to each side.

    Args:
        class_names: In label order.
        channels: What follows x, y and z in each point. The network reads only the positions.
        width: Channels of the first convolution.
        lr: The peak learning rate of a linear warm-up and decay.
    """

    def __init__(
        self,
        class_names: Sequence[str] = ("car", "pedestrian"),
        channels: Sequence[str] = ("intensity",),
        width: int = 24,
        lr: float = 0.01,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.card = ModelCard(tuple(class_names), up_axis="z", channels=tuple(channels))
        self.class_count, self.lr = len(class_names), lr
        layers: list[nn.Module] = []
        widths = [GRID_SHAPE[2], width, *[2 * width] * 4]
        for index, size in enumerate((4, 4, 3, 3, 3)):  # the even kernels halve the grid
            convolution = nn.Conv2d(
                widths[index], widths[index + 1], size, size // 2, 1, bias=False
            )
            layers += [convolution, nn.BatchNorm2d(widths[index + 1]), nn.ReLU()]
        self.backbone = nn.Sequential(*layers)
        self.head = nn.Linear(widths[-1], self.class_count + 8)
        nn.init.constant_(self.head.bias[: self.class_count], -4.0)  # most cells are empty
        steps = (torch.arange(CELL_COUNT) + 0.5) * CELL_SIZE
        self.cell_centres = nn.Buffer(
            torch.cartesian_prod(steps, steps) + torch.tensor(GRID_ORIGIN[:2]), persistent=False
        )

    def forward(self, clouds: Sequence[Tensor]) -> list[dict[str, Tensor]]:
        """Return `boxes`, `scores` and `labels` for each `(N, 3 + C)` cloud."""
        return self._decode_boxes(*self._predict_cells(clouds))

    def training_step(self, batch: Batch) -> Tensor:
        loss = self._compute_loss(*self._predict_cells(batch["points"]), batch["boxes"])
        self.log("train/loss", loss, batch_size=len(batch["points"]), prog_bar=True)
        return loss

    def validation_step(self, batch: Batch) -> None:
        self._evaluate_batch(batch, "val")

    def test_step(self, batch: Batch) -> None:
        self._evaluate_batch(batch, "test")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["pointlens_model"] = "pillar_detector"

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(self.parameters(), self.lr)
        step_count = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: min((step + 1) / step_count / 0.2, (1 - step / step_count) / 0.8),
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _predict_cells(self, clouds: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return `(B, cells, classes)` logits and `(B, cells, 8)` box parameters."""
        grid = clouds[0].new_zeros(len(clouds), *GRID_SHAPE)
        origin, size, shape = grid.new_tensor([GRID_ORIGIN, VOXEL_SIZE, GRID_SHAPE])
        for occupancy, cloud in zip(grid, clouds, strict=True):
            voxels = ((cloud[:, :3] - origin) / size).floor()
            occupancy[*voxels[((voxels >= 0) & (voxels < shape)).all(1)].long().T] = 1
        output = self.head(self.backbone(grid.permute(0, 3, 1, 2)).flatten(2).mT).float()
        return output[..., : self.class_count], output[..., self.class_count :]

    def _decode_boxes(self, logits: Tensor, parameters: Tensor) -> list[dict[str, Tensor]]:
        scores, labels = logits.sigmoid().max(2)
        peaks = F.max_pool2d(scores.view(-1, CELL_COUNT, CELL_COUNT), 3, 1, 1).flatten(1)
        offsets, z, log_size, direction = parameters.split([2, 1, 3, 2], 2)
        heading = direction[..., :1].atan2(direction[..., 1:]) / 2
        boxes = torch.cat([self.cell_centres + offsets, z, log_size.exp(), heading], 2)
        return [
            {"boxes": boxes[row, kept], "scores": scores[row, kept], "labels": labels[row, kept]}
            for row, kept in enumerate((scores == peaks) & (scores > _MIN_OUTPUT_SCORE))
        ]

    def _compute_loss(self, logits: Tensor, parameters: Tensor, labels: list[Tensor]) -> Tensor:
        """Cross-entropy on Gaussian centre heatmaps, and L1 on the boxes near each centre."""
        heatmaps, box_loss = torch.zeros_like(logits), 0 * parameters.sum()
        for heatmap, predicted, boxes in zip(heatmaps, parameters, labels, strict=True):
            offsets = boxes[:, None, :2] - self.cell_centres
            squared = offsets.square().sum(2)
            weights = ((squared.amin(1, keepdim=True) - squared) / CELL_SIZE**2 * 2).exp()
            heatmap.T.index_add_(0, boxes[:, 7].long(), weights)
            angles = 2 * boxes[:, 6:7]  # a box equals its half turn
            rest = torch.cat([boxes[:, 2:3], boxes[:, 3:6].log(), angles.sin(), angles.cos()], 1)
            expected = torch.cat([offsets, rest[:, None].expand(-1, len(predicted), -1)], 2)
            box_loss = box_loss + (weights * (predicted - expected).abs().sum(2)).sum()
        heatmap_loss = F.binary_cross_entropy_with_logits(
            logits, heatmaps.clamp(max=1), reduction="sum"
        )
        return (heatmap_loss + box_loss) / heatmaps.sum().clamp(min=1)

    def _evaluate_batch(self, batch: Batch, split: str) -> None:
        """Log the loss, and the mean over scans of the F1 score."""
        cells, f1_scores = self._predict_cells(batch["points"]), []
        for result, labels in zip(self._decode_boxes(*cells), batch["boxes"], strict=True):
            kept = result["scores"] >= _MIN_F1_SCORE
            iou = compute_iou(result["boxes"][kept].cpu().numpy(), labels[:, :7].cpu().numpy())
            same_class = (result["labels"][kept, None] == labels[:, 7]).cpu().numpy()
            hit_count = (same_class & (iou >= _MIN_F1_IOU)).any(0).sum()
            f1_scores.append(2 * hit_count / sum(iou.shape) if any(iou.shape) else 1.0)
        metrics: dict[str, Tensor | float] = {
            f"{split}/loss": self._compute_loss(*cells, batch["boxes"]),
            f"{split}/f1": float(sum(f1_scores) / len(f1_scores)),
        }
        self.log_dict(metrics, batch_size=len(f1_scores), prog_bar=True, sync_dist=True)
