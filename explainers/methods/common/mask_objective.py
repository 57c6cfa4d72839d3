"""The loss that `igos` and `mask_only` both minimise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from explainers.explainer import Explainer
from explainers.methods.common.anchors import ANCHOR_NEIGHBOURS, Interpolation, select_anchors
from explainers.methods.common.validation import require_at_least
from explainers.task import Task
from point_geometry.search.neighbours import find_knn
from smoothing.mask import apply_mask


@dataclass(frozen=True)
class MaskExplainer(Explainer):
    """Optimizes a small, smooth mask that minimizes the score.

    Args:
        anchors: Optimized mask values, interpolated to the points.
        l1: Weight of the mask's mean. 0 switches the term off.
        tv: Weight of the mask's total variation. 0 switches the term off.
        insertion: Weight of the reward for the score under the inverted mask.
        noise: Standard deviation of the noise added to the points for each gradient.
    """

    anchors: int = 256
    l1: float = 0.3
    tv: float = 1.0
    insertion: float = 1.0
    noise: float = 0.02

    def __post_init__(self) -> None:
        require_at_least(self, anchors=2, l1=0, tv=0, insertion=0, noise=0)


class MaskObjective:
    def __init__(self, settings: MaskExplainer, task: Task) -> None:
        self.settings, self.task = settings, task
        anchors = select_anchors(task.points, settings.anchors)
        self.interpolation = Interpolation(anchors, task.points)
        self.neighbours = find_knn(anchors, anchors, min(ANCHOR_NEIGHBOURS, anchors.shape[1]))
        signs = [1.0, -settings.insertion] if settings.insertion else [1.0]
        self.signs = task.points.new_tensor(signs)

    def compute_loss(self, mask: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Return the loss of the samples in `rows` for a `(B, anchors)` `mask`."""
        scores = self.task.masked_score(self._stack_with_complement(mask)[rows], rows)
        return scores @ self.signs + self._compute_penalty(mask)[rows]

    def compute_gradient(self, mask: Tensor, steps: int) -> Tensor:
        """Return the loss gradient, integrated in `steps` toward each score's optimal mask."""
        mask = mask.detach().requires_grad_()
        start = self._stack_with_complement(mask).unsqueeze(2)
        alphas = torch.arange(steps, device=mask.device).unsqueeze(1) / steps
        ends = (self.signs > 0).to(mask.dtype).view(-1, 1, 1)
        clouds = apply_mask(self.task.pyramid(), (start + alphas * (ends - start)).flatten(1, 2))
        if self.settings.noise:
            clouds = clouds + self.settings.noise * self.task.draw(torch.randn, *clouds.shape[1:])
        scores = self.task.score(clouds).unflatten(1, (-1, steps)).mean(2)
        loss = scores @ self.signs + self._compute_penalty(mask)
        return torch.autograd.grad(loss.sum(), mask)[0]

    def _stack_with_complement(self, mask: Tensor) -> Tensor:
        on_points = self.interpolation(mask)
        return torch.stack([on_points, 1 - on_points][: len(self.signs)], 1)

    def _compute_penalty(self, mask: Tensor) -> Tensor:
        neighbour_values = mask.gather(1, self.neighbours.flatten(1)).view(self.neighbours.shape)
        variation = (neighbour_values - mask.unsqueeze(2)).abs().mean((1, 2))
        return self.settings.l1 * mask.mean(1) + self.settings.tv * variation
