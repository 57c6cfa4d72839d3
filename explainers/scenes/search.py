"""`rank` for scenes: one local search for each object, all of them in shared passes."""

import numpy as np
import torch
from torch import Tensor

from explainers.explainer import Attribution
from explainers.methods.common.surrogate import standardize
from explainers.scenes.cells import Prior, build_cells
from explainers.scenes.context import MIN_REFERENCE_SCORE
from explainers.scenes.regression import HEADROOM, Estimate, fit_effects
from explainers.scenes.task import SceneTask
from point_geometry import AXES
from pointlens.utils.errors import require

DEFAULT_BUDGET, ITERATION_COUNT, MIN_SUBSETS = 200, 8, 4
KEEP_RATIOS = torch.tensor([0.02, 0.04, 0.07, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.88, 0.94])
EXPLOITATION, ESTIMATE_LIMIT = 1.8, 2.5
"""The estimate's weight against a random field at mid-search, and its limit in deviations."""
ZOOM_FRACTION, ZOOM_TOLERANCE, MIN_ZOOM_POINTS = 0.1, 0.1, 8
"""The search narrows to its top tenth once those points prove both necessary and sufficient."""
MIN_OUTSIDE_WEIGHT, DENSITY_EXPONENT, CONTRAST = 0.1, 0.6, 2.0


def search_scene(scene: SceneTask, budget: int | None = None) -> list[Tensor | Attribution]:
    """Return each object's map, from `budget` passes in all, including the scene's set-up."""
    pass_count = (budget or DEFAULT_BUDGET) - scene.setup_pass_count
    required = MIN_SUBSETS * max(context.period for context in scene.contexts)
    require(
        pass_count >= required,
        f"{scene.sample.name} needs at least `Rank(budget={scene.setup_pass_count + required})`.",
    )
    iteration_count = min(ITERATION_COUNT, pass_count // required)
    searches = [LocalSearch(scene, index) for index in range(len(scene.contexts))]
    for iteration in range(iteration_count):
        count, progress = (pass_count + iteration) // iteration_count, iteration / iteration_count
        masks = [
            search.sample_subsets(count // context.period, progress)
            for search, context in zip(searches, scene.contexts, strict=True)
        ]
        for search, scores in zip(searches, scene.score_subsets(masks), strict=True):
            search.add_scores(scores)
    return [search.get_attribution() for search in searches]


class LocalSearch:
    """Alternates between drawing subsets of object `index`'s context and fitting their scores."""

    def __init__(self, scene: SceneTask, index: int) -> None:
        instance, context = scene.target.instances[index], scene.contexts[index]
        cloud, up = scene.sample.cloud[context.indices], scene.sample.up
        channels = (
            cloud.channels[name].reshape(len(cloud.index), -1)
            for name in scene.task.traits.channels
        )
        columns = np.column_stack([cloud.positions, instance.distances[context.indices], *channels])
        self.columns = torch.from_numpy(columns).float().nan_to_num(0, 0, 0)
        """`(N, 4 + D)`: each point's position, distance from the object and channels."""
        self.score, self.is_signed = instance.score, instance.outcome == "miss"
        change = (context.isolated_score - self.score) / max(self.score, MIN_REFERENCE_SCORE)
        outside_weight = 1 if self.is_signed or context.neighbours else change**2
        self.prior = Prior(
            None if up is None else AXES.index(up),
            min(max(outside_weight, MIN_OUTSIDE_WEIGHT), 1),
            0 if self.is_signed else DENSITY_EXPONENT,  # an occluder acts by all of its points
        )
        seed = np.random.SeedSequence([scene.seed, index]).generate_state(1)[0]
        self.generator = torch.Generator().manual_seed(int(seed))
        self._select_points(torch.arange(len(columns)))
        self.kept_counts = torch.zeros(0, len(self.cells.counts))
        self.scores, self.directions, self.ages = torch.zeros(3, 0)
        """Of each subset. Direction 1 favours the estimate's top, -1 its bottom, and 0 neither."""
        self.estimate = Estimate(torch.zeros_like(self.cells.counts), 0.0)
        self._zoom_cells: Tensor | None = None

    def sample_subsets(self, count: int, progress: float) -> Tensor:
        """Return `(count, N)` masks. `progress`, from 0 to 1, shifts them toward the estimate."""
        counts, estimate = self.cells.counts, self._standardize_effects()
        weight = EXPLOITATION * (2 * progress) ** 0.5
        if self.is_signed and not estimate.any():  # few random subsets would bring a miss back
            estimate, weight = -standardize(self.cells.distances), EXPLOITATION
        ratios, directions = self._sample_strata(count, bool(estimate.any()))
        noise = torch.randn(count, len(counts), generator=self.generator)
        guide = weight * estimate.clamp(-ESTIMATE_LIMIT, ESTIMATE_LIMIT)
        priorities = standardize(noise @ self.cells.field_factor.T) + directions[:, None] * guide
        kept, self._zoom_cells = _select_top(priorities, counts, ratios), None
        can_zoom = ZOOM_FRACTION * len(self.active) >= MIN_ZOOM_POINTS and not self.is_signed
        if can_zoom and estimate.any() and progress < 0.8:
            self._zoom_cells = _select_top(estimate[None], counts, torch.tensor([ZOOM_FRACTION]))[0]
            kept[0], kept[-1] = self._zoom_cells, ~self._zoom_cells
        self.kept_counts = torch.cat([self.kept_counts, kept * counts])
        self.directions = torch.cat([self.directions, directions])
        self.ages = torch.cat([self.ages + 1, torch.zeros(count)])
        masks = torch.ones(count, len(self.columns), dtype=torch.bool)
        masks[:, self.active] = kept[:, self.cells.index]
        return masks

    def add_scores(self, scores: Tensor) -> None:
        """Take the scores of the latest subsets, and fit again."""
        self.scores = torch.cat([self.scores, scores])
        lowest = float(self.scores.min())
        tolerance = ZOOM_TOLERANCE * (self.score - lowest)
        is_sufficient = self.score - scores[0] < tolerance
        is_necessary = scores[-1] - lowest < tolerance
        if self._zoom_cells is not None and is_sufficient and is_necessary:
            self._zoom(self._zoom_cells[self.cells.index])
        self.estimate = fit_effects(self.cells, self.kept_counts, self.scores)

    def get_attribution(self) -> Attribution:
        """Return the map. Points outside the final zoom get 0."""
        effects, values = self.estimate.effects[self.cells.index], torch.zeros(len(self.columns))
        if effects.any():
            # The softplus keeps the order, and moves points without an effect to near 0.
            deviations = standardize(effects)
            values[self.active] = (
                deviations if self.is_signed else (CONTRAST * deviations).exp().log1p()
            )
        ranked, tenth = effects.sort().values, max(len(effects) // 10, 1)
        span = self.scores.max() - self.scores.min()
        gain = HEADROOM * ((ranked[-tenth:] - ranked[:tenth]).sum() / 4).tanh()
        scale = span * (gain.clamp(max=1) if len(self.active) == len(values) else 1)
        # A zoom was verified by measurement, so only the variance within it is subject to noise.
        within = values[self.active].var(correction=0) * len(self.active) / len(values)
        noise = (1 - self.estimate.reliability) * within / values.var(correction=0).clamp(min=1e-30)
        return Attribution(values[None], scale[None], (1 - noise)[None].clamp(min=0) * values.any())

    def _select_points(self, active: Tensor) -> None:
        self.active, columns = active, self.columns[active]
        self.cells = build_cells(columns[:, :3], columns[:, 4:], columns[:, 3], self.prior)

    def _zoom(self, is_selected: Tensor) -> None:
        """Continue on the selected points with finer cells, and carry the subsets so far over."""
        kept = (self.kept_counts / self.cells.counts)[:, self.cells.index[is_selected]]
        self._select_points(self.active[is_selected])
        self.kept_counts = torch.zeros(len(kept), len(self.cells.counts))
        self.kept_counts.index_add_(1, self.cells.index, kept)

    def _standardize_effects(self) -> Tensor:
        """Return the cells' effects with a mean of 0 and a variance of 1 over the points."""
        effects, weights = self.estimate.effects, self.cells.counts / self.cells.counts.sum()
        centred = effects - effects @ weights
        return centred / (centred.square() @ weights).sqrt().clamp(min=1e-30)

    def _sample_strata(self, count: int, is_guided: bool) -> tuple[Tensor, Tensor]:
        """Return keep ratios and directions, in proportion to the variance of recent scores."""
        directions = torch.tensor([[1.0], [-1.0]])
        past_ratios = self.kept_counts.sum(1) / self.cells.counts.sum()
        distances = 2 * (KEEP_RATIOS.logit()[:, None] - past_ratios.logit(0.01))
        relevance = torch.where(directions == self.directions, 1, 0.15 * (self.directions == 0))
        weights = (-0.5 * distances**2).exp() * (relevance * 0.6**self.ages)[:, None]
        scores = standardize(self.scores)
        means = weights @ scores / (weights.sum(2) + 0.05)
        squares = (weights * (scores - means[..., None]) ** 2).sum(2)
        variances = (squares + 0.1) / (weights.sum(2) + 0.3)
        totals = (variances / variances.sum(1, keepdim=True)).flatten().cumsum(0)
        offsets = torch.arange(count) + torch.rand(1, generator=self.generator)
        strata = torch.searchsorted(totals, offsets / count * totals[-1]).clamp(max=len(totals) - 1)
        return KEEP_RATIOS[strata % len(KEEP_RATIOS)], directions[
            strata // len(KEEP_RATIOS), 0
        ] * is_guided


def _select_top(priorities: Tensor, counts: Tensor, ratios: Tensor) -> Tensor:
    """Return `(M, C)` masks of the cells of highest priority that hold `ratios` of the points."""
    order = priorities.argsort(1, descending=True)
    is_kept = counts[order].cumsum(1) - counts[order] < ratios[:, None] * counts.sum()
    return torch.zeros_like(is_kept).scatter(1, order, is_kept)
