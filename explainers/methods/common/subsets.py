"""Random pairs of subsets that keep opposite sides of a smooth field."""

from collections.abc import Callable

import torch
from torch import Tensor

from explainers.methods.common.surrogate import SurrogateModel, standardize
from point_geometry.search.neighbours import gather_points

RATIO_COUNT = 9  # a subset keeps 10, 20, ..., 90% of the points
FOCUS = 0.55  # exponent of the preference for strata with large responses
MAIN_COMPONENTS = 28
MAX_DETAIL_FRACTION, DETAIL_LENGTH = 0.15, 0.05  # of the points, and of the radius


class FieldSampler:
    """Draws the sizes, directions and random fields of pairs for a surrogate model.

    Args:
        surrogate: Its basis defines the fields, and its pairs so far guide the sizes.
        points: `(B, N, 3)` in the unit ball.
        draw: `Task.draw`.
    """

    def __init__(
        self, surrogate: SurrogateModel, points: Tensor, draw: Callable[..., Tensor]
    ) -> None:
        self.surrogate, self.points, self.draw = surrogate, points, draw
        basis = surrogate.basis
        self._components = draw(torch.randn, basis.shape[2], MAIN_COMPONENTS)
        for _ in range(2):  # subspace iteration
            self._components = _orthonormalize(basis.mT @ (basis @ self._components))

    def sample_strata(self, count: int, is_guided: bool) -> tuple[Tensor, Tensor]:
        """Return `(B, count)` keep ratios and directions, by systematic sampling."""
        steps = torch.arange(2 * RATIO_COUNT, device=self.points.device)
        strata = steps.expand(len(self.points), -1)
        ratios, directions = (strata // 2 + 1) / 10, (1.0 - 2 * (strata % 2)) * is_guided
        totals = (self.surrogate.estimate_sensitivity(ratios, directions) ** FOCUS).cumsum(1)
        offsets = torch.arange(count, device=steps.device) + self.draw(torch.rand, 1)
        index = torch.searchsorted(totals, offsets / count * totals[:, -1:])
        index = index.clamp(max=len(steps) - 1)
        return ratios.gather(1, index), directions.gather(1, index)

    def sample_fields(self, count: int, details: Tensor) -> Tensor:
        """Return `(B, count, N)` fields, with fine noise where `(B, N)` `details` is positive."""
        basis = self.surrogate.basis
        weights = self.draw(torch.randn, count, basis.shape[2])
        # Independent draws would test some of the main components twice and others never.
        components = self._components[..., : count * 3 // 4]
        main = weights @ components
        weights += (count**0.5 * _orthonormalize(main) - main) @ components.mT
        fields = standardize(weights @ basis.mT)
        # Half stay smooth: if any one point of a detail suffices, only removing it whole tells.
        fields[:, 1::2] += self._sample_fine_fields(count // 2, details)
        return fields

    def _sample_fine_fields(self, count: int, details: Tensor) -> Tensor:
        limit = int(MAX_DETAIL_FRACTION * details.shape[1])
        values, index = details.topk(limit + 1)
        is_detail = (values > 0) & (values[:, -1:] == 0)  # a larger part needs no fine fields
        positions = gather_points(self.points, index)
        exponents = (torch.cdist(positions, positions) / DETAIL_LENGTH).square().clamp(max=30)
        rbf = (-exponents).exp() * (is_detail.unsqueeze(1) & is_detail.unsqueeze(2))
        noise = self.draw(torch.randn, count, limit + 1) @ torch.nn.functional.normalize(rbf)
        fields = details.new_zeros(len(details), count, details.shape[1])
        return fields.scatter_(2, index.unsqueeze(1).expand_as(noise), noise)


def _orthonormalize(columns: Tensor) -> Tensor:
    """Cholesky QR, since `torch.linalg.qr` loops over a batch on CUDA."""
    rows = columns.mT.double()
    gram = rows @ rows.mT
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += 1e-12 * diagonal.sum(1, keepdim=True) + 1e-30  # the rank may be lower
    factor = torch.linalg.cholesky_ex(gram).L
    return torch.linalg.solve_triangular(factor, rows, upper=False).mT.float()
