"""A scan's detections, misses and false positives as a target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from explainers.adapters.classifier import Classifier
from explainers.adapters.outputs import Output
from explainers.scenes.detector import Detector
from explainers.scenes.matching import (
    ANY_CLASS,
    MIN_HIT_IOU,
    assign_detections,
    score_matches,
)
from explainers.scenes.outputs import Detections
from explainers.scenes.records import Outcome
from explainers.scenes.targets import Instance, SceneTarget
from point_geometry.batch import PointBatch
from point_geometry.boxes import Box, compute_box_distances, compute_iou
from point_geometry.cloud import Cloud
from pointlens.utils.errors import require


@dataclass(frozen=True, eq=False)
class BoxTarget(SceneTarget):
    """The `requested` boxes, or else all detections and, with `truth`, all misses."""

    kind = "detection"
    detector: Detector
    requested: Sequence[Box] = ()
    truth: Sequence[Box] | None = None
    references: tuple[np.ndarray, np.ndarray] = (np.zeros((0, 7)), np.zeros(0))
    """The boxes and classes of `instances`, then of other detections that compete for matches."""
    is_missed: Sequence[bool] = ()
    """For each of `references`. A miss has no box to agree with, so its score is the confidence."""

    def compute_scores(self, output: Output, batch: PointBatch) -> Tensor:
        results = self.detector.read_detections(output, len(batch))
        scores = np.stack([self.score_detections(detections) for detections in results])
        return torch.from_numpy(scores[:, : len(self.instances)]).float().to(batch.positions.device)

    def score_detections(self, detections: Detections) -> np.ndarray:
        """Return a score for each of `references`."""
        scores = score_matches(*self.references, detections, self.detector.score)
        if self.detector.score == "confidence":
            return scores
        confidences = score_matches(*self.references, detections, "confidence")
        return np.where(self.is_missed, confidences, scores)

    def get_class_name(self, index: int) -> str:
        names = self.detector.adapter.class_names
        return "object" if index == ANY_CLASS else names[index] if names else f"class {index}"

    def locate(self, classifier: Classifier, cloud: Cloud[np.ndarray], seed: int) -> Self:
        detector = self.detector
        candidates = detector.detect(cloud, seed)
        order = np.argsort(-candidates.scores, kind="stable")
        kept = order[candidates.scores[order] >= detector.min_score]
        found = Detections(*(column[kept] for column in candidates))

        # Rows below len(kept) are detections. The others are the expected boxes, in their order.
        boxes, labels = self._to_arrays(self.requested or self.truth or (), bool(self.requested))
        if self.requested:  # each on its own, since two of them may mean one detection
            hits = (assign_detections(boxes[[i]], labels[[i]], found)[0] for i in range(len(boxes)))
            rows = [hit if hit >= 0 else len(kept) + index for index, hit in enumerate(hits)]
        else:
            missed = np.flatnonzero(assign_detections(boxes, labels, found) < 0)
            rows = [*range(len(kept)), *(missed + len(kept))]
        others = [row for row in range(len(kept)) if row not in rows]
        boxes = np.concatenate([found.boxes, boxes])[rows + others]
        labels = np.concatenate([found.labels, labels])[rows + others]
        located = replace(
            self,
            references=(boxes, labels),
            class_names=detector.get_score_names(self, 0),
            is_missed=[row >= len(kept) for row in rows + others],
            score_name=detector.score,
            min_score=detector.min_score,
        )
        outcomes, instances = self._compare_with_truth(found), []
        scores = located.score_detections(candidates)
        for row, box, label, score in zip(rows, boxes, labels, scores, strict=False):
            outcome, true_class_name = outcomes[row] if row < len(kept) else ("miss", None)
            size = float(np.cbrt(box[3:6].prod()))
            distances = compute_box_distances(cloud.positions, box).astype(np.float32)
            instances.append(
                Instance(outcome, int(label), float(score), size, distances, box, true_class_name)
            )
        return replace(located, instances=tuple(instances))

    def _compare_with_truth(self, found: Detections) -> list[tuple[Outcome, str | None]]:
        """Return each detection's outcome and, for a false positive, the label that it overlaps."""
        if self.truth is None:
            return [("detection", None)] * len(found.scores)
        hits = assign_detections(*self._to_arrays(self.truth), found)
        boxes = np.array([box.to_array() for box in self.truth]).reshape(-1, 7)
        outcomes: list[tuple[Outcome, str | None]] = []
        for index, iou in enumerate(compute_iou(found.boxes, boxes)):
            label = self.truth[iou.argmax()].label if iou.max(initial=0) >= MIN_HIT_IOU else None
            names, known = self.detector.adapter.class_names, self._find_class(label)
            name = names[known] if names and known not in (None, ANY_CLASS) else label
            is_hit = index in hits
            outcomes.append(("hit", None) if is_hit else ("false_positive", name and str(name)))
        return outcomes

    def _to_arrays(
        self, boxes: Sequence[Box], is_strict: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return boxes and class indices, without the classes that the detector does not have."""
        indices = [self._find_class(box.label) for box in boxes]
        rows = [[*b.to_array(), i] for b, i in zip(boxes, indices, strict=True) if i is not None]
        require(
            not is_strict or len(rows) == len(boxes),
            f"A box's label is not among the classes {self.detector.adapter.class_names}.",
        )
        table = np.array(rows).reshape(-1, 8)
        return table[:, :7], table[:, 7].astype(np.int64)

    def _find_class(self, label: int | str | None) -> int | None:
        names = [name.casefold() for name in self.detector.adapter.class_names or ()]
        if label is None:
            return ANY_CLASS
        if (name := str(label).casefold()) in names:
            return names.index(name)
        if name.isdecimal():
            return int(name) if not names or int(name) < len(names) else None
        require(names, f"To match the label {label!r}, set `ModelCard(class_names=...)`.")
        return None
