"""Finds the explanation run that a killed process had begun, and its progress."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from pointlens.utils.directories import RESULTS_MARKER
from pointlens.utils.errors import PointLensError
from saliency_reports import ResultFolder

REPORTED_MARKER = ".reported"
"""Written last: `report.html` alone does not show that the figures are complete."""


class RunState(NamedTuple):
    """What the directory of an explanation run holds."""

    reported: bool = False
    explained: bool = False
    names: frozenset[str] = frozenset()


def hash_weights(module: nn.Module) -> str:
    """Return a hash that distinguishes training runs that share a root directory."""
    hasher = hashlib.sha256()
    for weights in module.parameters():
        if not nn.parameter.is_lazy(weights):
            hasher.update(weights.detach().cpu().float().numpy().tobytes())
    return hasher.hexdigest()[:16]


def find_run(root: Path, settings: dict[str, Any]) -> tuple[ResultFolder | None, RunState]:
    """Return a complete run of this step and weights, or else one begun with `settings`."""
    runs: list[tuple[ResultFolder | None, RunState]] = []
    for marker in sorted(root.glob(f"epoch-*/{RESULTS_MARKER}")):
        with suppress(PointLensError):  # damaged, or begun with other settings
            results = ResultFolder.open(marker.parent)
            # Earlier versions did not record the weights.
            if all(
                results.settings.get(k, settings[k]) == settings[k] for k in ("step", "weights")
            ):
                state = _read_state(results)
                if not state.explained:
                    results = ResultFolder(results.path, results.class_names, settings)
                runs.append((results, state))
    return max(runs, key=lambda run: run[1][:2], default=(None, RunState()))


def _read_state(results: ResultFolder) -> RunState:
    return RunState(
        results.report_path.exists() and (results.path / REPORTED_MARKER).exists(),
        (results.path / "summary.json").exists(),
        frozenset(name for name, key in results.list_inputs().items() if results.has(name, key)),
    )
