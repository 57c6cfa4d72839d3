"""Rebuilds the perturbed clouds of a stored result with the scoring functions."""

from dataclasses import dataclass

import numpy as np
import torch

from explainers.constants import Protocol
from explainers.metrics.protocols import build_deletion_masks, get_subset_sizes
from explainers.results import ExplainedShape, Heatmap
from smoothing.mask import compute_level_weights


@dataclass(frozen=True)
class Replay:
    """One curve's perturbed clouds, encoded compactly for the HTML page."""

    fractions: np.ndarray
    scores: np.ndarray
    codes: np.ndarray
    """`(N, Q)` uint8: each point's row of `weights` at each step."""
    weights: np.ndarray
    """`(rows, levels)`: the blend of pyramid levels. A row of zeros is a dropped point."""

    def cloud(self, pyramid: np.ndarray, step: int) -> np.ndarray:
        """Return the `(N, 3)` cloud at `step`, with NaN for dropped points."""
        weights = self.weights[self.codes[:, step]]
        blended = np.einsum("nl,lnc->nc", weights, pyramid[: weights.shape[1]])
        return np.where(weights.any(1, keepdims=True), blended, np.nan)


def _replay_smoothing(shape: ExplainedShape, heatmap: Heatmap, levels: int) -> dict[str, Replay]:
    curves = heatmap.curves["smoothing"]
    points, order = torch.tensor(shape.points), torch.tensor(heatmap.order, dtype=torch.int64)
    masks = build_deletion_masks(points[None], order[None])[0].T.numpy()
    # A mask is a mean of a few zeros and ones, so it takes only a few values.
    values = np.unique(masks)
    codes = np.searchsorted(values, masks).astype(np.uint8)
    deleted, inserted = compute_level_weights(
        torch.tensor(np.stack([values, 1 - values])), levels
    ).numpy()
    return {
        "deletion": Replay(curves.fractions, curves.deletion, codes, deleted),
        "insertion": Replay(curves.inserted_fractions, curves.insertion, codes, inserted),
    }


def _replay_dropping(heatmap: Heatmap) -> dict[str, Replay]:
    curves = heatmap.curves["dropping"]
    rank = np.argsort(heatmap.dropping_order)[:, None]
    sizes = np.array(get_subset_sizes(len(rank)))
    deleted, inserted = (
        (rank >= len(rank) - sizes).astype(np.uint8),
        (rank < sizes[::-1]).astype(np.uint8),
    )
    weights = np.array([[0.0], [1.0]])
    return {
        "deletion": Replay(curves.fractions, curves.deletion, deleted, weights),
        "insertion": Replay(curves.inserted_fractions, curves.insertion, inserted, weights),
    }


def build_replays(shape: ExplainedShape, heatmap: Heatmap) -> dict[Protocol, dict[str, Replay]]:
    """Return the deletion and insertion replays for each protocol that scored `heatmap`."""
    replays: dict[Protocol, dict[str, Replay]] = {}
    if "dropping" in heatmap.curves:
        replays["dropping"] = _replay_dropping(heatmap)
    if "smoothing" in heatmap.curves and shape.pyramid is not None:
        replays["smoothing"] = _replay_smoothing(shape, heatmap, len(shape.pyramid))
    return replays
