"""The paper's two measures of a smoothing algorithm."""

import numpy as np


def min_max_ratio(points: np.ndarray) -> float:
    """Return the ratio of the extents of `(N, 3)` points along their top two principal axes."""
    centred = points - points.mean(0)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, 1:]
    extents = np.ptp(centred @ axes, axis=0)
    return float(extents.min() / extents.max())


def distribution_similarity(before: np.ndarray, after: np.ndarray) -> float:
    """Return the Kolmogorov-Smirnov p-value between two `(N, 3)` clouds' radial distances.

    A value near 0 means an abrupt change. The paper does not say which distances it compares.
    """
    from scipy import stats  # slow to import

    radii = [np.linalg.norm(cloud - cloud.mean(0), axis=1) for cloud in (before, after)]
    return float(stats.ks_2samp(*radii, method="asymp").pvalue)
