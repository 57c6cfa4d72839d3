"""OccAM (Schinagl et al., CVPR 2022): occlusion of random voxels, for detectors."""

import math
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from explainers.explainer import Attribution, Explainer
from explainers.scenes.box_target import BoxTarget
from explainers.scenes.matching import (
    compute_class_iou,
    compute_heading_difference,
    compute_size_iou,
)
from explainers.scenes.outputs import Detections
from explainers.scenes.task import SceneTask
from explainers.task import Task
from pointlens.utils.errors import PointLensError, require

KITTI_KEEP_POLYNOMIAL = (0.01226 * 0.0055795, 0.01226 * 0.23362617, 0.01226 * 2.52680692)
MAX_GRID_ROTATION = math.radians(5)
_NEEDS_DETECTOR = "occam explains detections. Pass `Detector(model)`, or use the method rank."


@dataclass(frozen=True)
class Occam(Explainer):
    """Gives each point the mean similarity of the detection over the passes that kept the point.

    Args:
        budget: Forward passes for each scan.
        voxel_size: In the scan's unit. The grid is rotated and shifted at random in each pass.
        keep_polynomial: The probability of keeping a voxel as a polynomial in its distance, highest
            power first. The default is the paper's, which was fitted to KITTI's sensor.
    """

    budget: int = 3000
    voxel_size: float = 0.2
    keep_polynomial: tuple[float, ...] = KITTI_KEEP_POLYNOMIAL

    def __post_init__(self) -> None:
        require(self.budget >= 1, f"budget is {self.budget}; expected at least 1.")
        require(self.voxel_size > 0, f"voxel_size is {self.voxel_size}; expected a positive size.")

    def attribute(self, task: Task) -> Tensor:
        raise PointLensError(_NEEDS_DETECTOR)

    def attribute_scene(self, scene: SceneTask) -> list[Tensor | Attribution]:
        require(isinstance(scene.target, BoxTarget), _NEEDS_DETECTOR)
        target = _Similarity(
            **{f.name: getattr(scene.target, f.name) for f in fields(scene.target)}
        )
        points, generator = scene.sample.cloud.positions, np.random.default_rng(scene.seed)
        totals = [torch.zeros(2, len(context.indices)) for context in scene.contexts]
        for passes in torch.arange(self.budget).split(scene.chunk_size):
            masks = torch.from_numpy(np.stack([self._draw_mask(points, generator) for _ in passes]))
            similarities = scene.score_scans(masks, target).T
            for total, context, values in zip(totals, scene.contexts, similarities, strict=True):
                weights = torch.stack([values, torch.ones_like(values)])
                total += weights @ masks[:, context.indices].float()
        return [(total / count.clamp(min=1))[None] for total, count in totals]

    def _draw_mask(self, points: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        angle = generator.uniform(-MAX_GRID_ROTATION, MAX_GRID_ROTATION)
        cos, sin = math.cos(angle), math.sin(angle)
        rotated = points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        voxels = np.floor(rotated / self.voxel_size + generator.uniform(-0.5, 0.5, 3))
        keys = (voxels - voxels.min(0)).astype(np.int64) @ (2**42, 2**21, 1)
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        distances = np.linalg.norm(voxels[first] + 0.5, axis=1) * self.voxel_size
        return (generator.random(len(first)) < np.polyval(self.keep_polynomial, distances))[inverse]


class _Similarity(BoxTarget):
    """The paper's score: confidence, times the agreement in centre, heading and size."""

    def score_detections(self, detections: Detections) -> np.ndarray:
        boxes, found = self.references[0][:, None], detections.boxes
        similarities = (
            (compute_class_iou(*self.references, detections) > 0)
            * detections.scores
            * (1 - np.linalg.norm(boxes[..., :3] - found[:, :3], axis=2)).clip(0)
            * (1 - compute_heading_difference(boxes, found)).clip(0)
            * compute_size_iou(boxes, found)
        )
        return similarities.max(1, initial=0)
