"""`python -m benchmarks.detection`: deletion and insertion gaps of maps for a detector's boxes.

The test is independent of the search: it has its own point sets, fractions and matching rule.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from pydoc import locate
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr

from explainers import Detector, Occam, explain
from explainers.scenes.outputs import Detections, parse_detections
from point_geometry.boxes import compute_box_distances

FRACTIONS = np.arange(0.05, 1, 0.1)
MARGINS = {"inside": 0.0, "with 1 m": 1.0}


class Frame:
    """A scan of x, y, z and intensity, with its detections. A point belongs to its nearest box."""

    def __init__(self, model: Any, path: Path) -> None:
        self.model, self.points = model, np.fromfile(path, np.float32).reshape(-1, 4)
        found = self.detect(self.points)
        order = np.argsort(-found.scores, kind="stable")
        self.found = Detections(*(column[order[found.scores[order] >= 0.5]] for column in found))
        self.distances = np.stack(
            [compute_box_distances(self.points[:, :3], b) for b in self.found.boxes]
        )

    @torch.no_grad()
    def detect(self, points: np.ndarray) -> Detections:
        return parse_detections(self.model([torch.from_numpy(points)]), 1)[0]

    def get_members(self, index: int, margin: float) -> np.ndarray:
        return np.flatnonzero(
            (self.distances.argmin(0) == index) & (self.distances[index] <= margin)
        )

    def score_without(self, removed: np.ndarray) -> np.ndarray:
        """Return each detection's best confidence near its centre, over its unperturbed one."""
        found, (boxes, scores, labels) = self.detect(np.delete(self.points, removed, 0)), self.found
        offsets = np.linalg.norm(boxes[:, None, :2] - found.boxes[:, :2], axis=2)
        matches = (offsets < (boxes[:, 3:4] / 2).clip(0.5)) & (labels[:, None] == found.labels)
        return (matches * found.scores).max(1, initial=0) / scores

    def compute_aucs(self, maps: np.ndarray, margin: float, indices: np.ndarray) -> np.ndarray:
        """Return `(indices, 2)` deletion and insertion AUCs, with these detections cut at once."""
        orders = []
        for index in indices:
            members = np.random.default_rng(0).permutation(self.get_members(index, margin))
            orders.append(members[np.argsort(-maps[index, members], kind="stable")])
        scores = []
        for fraction in FRACTIONS:
            tops_and_rests = zip(
                *(np.split(o, [round(fraction * len(o))]) for o in orders), strict=True
            )
            scores.append([self.score_without(np.concatenate(parts)) for parts in tops_and_rests])
        return np.mean(scores, 0).T[indices]


def run_benchmark(model: Any, paths: Sequence[Path], occam_budget: int, is_alone: bool) -> None:
    """Print the gaps of `rank`, of `occam` and of two controls that ignore the model."""
    frames = [Frame(model, path) for path in paths]

    def compute_maps(method: Any, seed: int = 0) -> list[np.ndarray]:
        results = (
            explain(Detector(model), f.points, method, seed=seed, protocols=(), progress=False)
            for f in frames
        )
        return [result.saliency.numpy() for result in results]

    def print_gaps(name: str, maps: list[np.ndarray], is_joint: bool = True) -> None:
        cells = []
        for label, margin in MARGINS.items():
            aucs = [
                frame.compute_aucs(values, margin, indices)
                for frame, values in zip(frames, maps, strict=True)
                for indices in np.split(np.arange(len(values)), 1 if is_joint else len(values))
            ]
            deletion, insertion = np.concatenate(aucs).T
            gaps = insertion - deletion
            cells.append(
                f"{label}: deletion {deletion.mean():.3f}, insertion {insertion.mean():.3f}, gap "
                f"{gaps.mean():.3f} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.3f}"
            )
        print(f"{name:<14} {len(gaps)} detections | {' | '.join(cells)}", flush=True)

    first, second = compute_maps("rank"), compute_maps("rank", seed=1)
    print_gaps("rank, seed 0", first)
    print_gaps("rank, seed 1", second)
    for label, margin in MARGINS.items():
        correlations = [
            spearmanr(*(maps[index, frame.get_members(index, margin)] for maps in both)).statistic
            for frame, *both in zip(frames, first, second, strict=True)
            for index in range(len(frame.distances))
        ]
        print(f"Spearman correlation of the seeds, {label}: {np.mean(correlations):.3f}")
    print_gaps("height", [np.broadcast_to(f.points[:, 2], f.distances.shape) for f in frames])
    print_gaps("random", [np.random.default_rng(0).random(f.distances.shape) for f in frames])
    if occam_budget:
        print_gaps(f"occam, {occam_budget}", compute_maps(Occam(occam_budget)))
    if is_alone:
        print_gaps("rank, alone", first, is_joint=False)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.detection", description=__doc__)
    parser.add_argument("model", help="module.function that returns a detector of a list of clouds")
    parser.add_argument("scans", type=Path, nargs="+", help="KITTI .bin files")
    parser.add_argument("--occam_budget", type=int, default=3000)
    parser.add_argument("--alone", action="store_true", help="also score each detection alone")
    options = parser.parse_args()
    create_model: Any = locate(options.model)
    run_benchmark(create_model(), options.scans, options.occam_budget, options.alone)


if __name__ == "__main__":
    main()
