"""A linear surrogate model, fitted to the score differences of antithetic pairs of subsets."""

from typing import NamedTuple

import torch
from torch import Tensor

RATIO_BANDWIDTH = 0.1
EVENNESS = 0.5  # exponent of the variance normalization per stratum
REMOVAL_WEIGHT = 1.25  # of pairs that lack the most important points
MIN_DETAIL_CORRELATION, MIN_DETAIL_Z, DETAIL_WEIGHT = 0.5, 3.0, 20.0
NO_CREDIT_Z, FULL_CREDIT_Z = 1.5, 4.5


class Pairs(NamedTuple):
    """P evaluated pairs for each of B samples. The subsets of a pair are equally large."""

    design: Tensor
    """`(B, P, N)`: the first subset's mask minus the second's."""
    differences: Tensor
    """`(B, P)`: the first subset's score minus the second's."""
    responses: Tensor
    """`(B, P)`: the difference on the scale that the regression uses."""
    ratios: Tensor
    """`(B, P)`: the fraction of points that each subset keeps."""
    directions: Tensor
    """`(B, P)`: 1 if a pair favours the estimate's important points, -1 the others, else 0."""


class Fit(NamedTuple):
    """A regression on all pairs so far."""

    values: Tensor
    """`(B, N)` with a standard deviation of 1."""
    details: Tensor
    """`(B, N)`: positive at the points that predict the score on their own."""
    noise: Tensor
    """`(B,)`: the jackknife variance of `values`, averaged over the points."""
    predictions: Tensor
    """`(B, P)`: each pair's design times the `values` that were fitted without that pair."""


class SurrogateModel:
    """Ridge regression of responses on a `(B, N, D)` basis, with no host synchronization."""

    def __init__(self, basis: Tensor, ridge: float) -> None:
        self.basis, self.ridge = basis, ridge
        empty = basis[:, :0, 0]
        self.pairs = Pairs(basis.mT[:, :0], empty, empty, empty, empty)
        self._features = basis[:, :0]

    def add_pairs(self, pairs: Pairs) -> None:
        self.pairs = Pairs(*(torch.cat(both, 1) for both in zip(self.pairs, pairs, strict=True)))
        self._features = torch.cat([self._features, pairs.design @ self.basis], 1)

    def estimate_sensitivity(self, ratios: Tensor, directions: Tensor) -> Tensor:
        """Return the relative RMS response of pairs near the `(B, M)` strata."""
        pairs, known = self.pairs, self.pairs.directions.unsqueeze(1)
        distances = (ratios.unsqueeze(2) - pairs.ratios.unsqueeze(1)) / RATIO_BANDWIDTH
        weights = (-0.5 * distances.square()).exp()
        weights = weights * torch.where(directions.unsqueeze(2) == known, 1, 0.1 * (known == 0))
        squares = _multiply(weights, normalize_rms(pairs.responses).square())
        return ((squares + 0.2) / (weights.sum(2) + 0.2)).sqrt()

    def fit(self) -> Fit:
        pairs, features = self.pairs, self._features
        sensitivity = self.estimate_sensitivity(pairs.ratios, pairs.directions)
        responses = normalize_rms(pairs.responses) / sensitivity**EVENNESS
        responses = responses * torch.where(pairs.directions < 0, REMOVAL_WEIGHT, 1)
        smoother = _solve_ridge(features, self.ridge)
        influences = self.basis @ smoother
        values, leverages = _multiply(influences, responses), (features * smoother.mT).sum(2)
        fitted = _multiply(pairs.design, values)
        residuals = (responses - fitted) / (1 - leverages).clamp(min=1e-6)  # leave-one-out
        variance = values.square().mean(1, keepdim=True).clamp(min=1e-30)
        noise = (influences.square().mean(1) * residuals.square() / variance).sum(1)
        predictions = (responses - residuals) * variance.rsqrt()
        return Fit(standardize(values), self._find_details(), noise, predictions)

    def estimate_reliability(self, fit: Fit, saliency: Tensor) -> Tensor:
        """Return `(B,)`: the fraction of the variance of `saliency` that is not sampling noise."""
        signal = 1 - fit.noise / saliency.var(1, correction=0).clamp(min=1e-12)
        # A smooth map can look significant by chance, so it must also predict held-out pairs.
        products = normalize_rms(self._predict(fit)) * normalize_rms(self.pairs.responses)
        z_score = products.sum(1) / products.shape[1] ** 0.5
        credit = (z_score - NO_CREDIT_Z) / (FULL_CREDIT_Z - NO_CREDIT_Z)
        return credit.clamp(0, 1) * signal.clamp(0, 1)

    def estimate_scale(self, fit: Fit) -> Tensor:
        """Return `(B,)`: the score difference between the most and the least important tenth."""
        predictions, differences = self._predict(fit), self.pairs.differences
        slope = (predictions * differences).sum(1) / (predictions.square().sum(1) + 1e-12)
        ranked = (fit.values + fit.details).sort().values
        tenth = max(ranked.shape[1] // 10, 1)
        scale = slope * (ranked[:, -tenth:] - ranked[:, :tenth]).sum(1)
        # A linear model overshoots where one small part decides.
        return scale.clamp(min=0).minimum(differences.abs().amax(1))

    def _predict(self, fit: Fit) -> Tensor:
        return fit.predictions + _multiply(self.pairs.design, fit.details)

    def _find_details(self) -> Tensor:
        """The basis is too smooth to separate a small deciding part from its neighbours."""
        design, differences = self.pairs.design, normalize_rms(self.pairs.differences)
        pair_count = design.shape[1]
        norms = (design.square().sum(1) * pair_count).sqrt().clamp(min=1e-12)
        threshold = max(MIN_DETAIL_CORRELATION, MIN_DETAIL_Z / pair_count**0.5)
        return DETAIL_WEIGHT * (_multiply(design.mT, differences) / norms - threshold).relu()


def standardize(values: Tensor) -> Tensor:
    """Return `values` with a mean of 0 and a variance of 1 along the last axis."""
    return normalize_rms(values - values.mean(-1, keepdim=True))


def normalize_rms(values: Tensor) -> Tensor:
    """Return `values` with a mean square of 1, even if their squares underflow in float32."""
    if not values.shape[-1]:
        return values
    values = values / values.abs().amax(-1, keepdim=True).clamp(min=1e-37)
    return values * values.square().mean(-1, keepdim=True).clamp(min=1e-12).rsqrt()


def _multiply(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors.unsqueeze(2)).squeeze(2)


def _solve_ridge(features: Tensor, ridge: float) -> Tensor:
    """Return the `(B, D, P)` map from responses to weights, for `(B, P, D)` `features`."""
    pair_count, is_dual = features.shape[1], features.shape[1] <= features.shape[2]
    rows = features if is_dual else features.mT
    gram = rows @ rows.mT
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += ridge * diagonal.sum(1, keepdim=True) / pair_count + 1e-12
    factor, solve = torch.linalg.cholesky_ex(gram).L, torch.linalg.solve_triangular
    solution = solve(factor.mT, solve(factor, rows, upper=False), upper=True)
    return solution.mT if is_dual else solution
