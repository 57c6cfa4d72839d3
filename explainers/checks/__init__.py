"""Checks that tell a faithful heatmap from a merely plausible one."""

from explainers.checks.gaze import check_gaze
from explainers.checks.localisation import check_localisation
from explainers.checks.result import CheckResult
from explainers.checks.stability import check_stability
from explainers.checks.weights import check_weights

__all__ = ["CheckResult", "check_gaze", "check_localisation", "check_stability", "check_weights"]
