"""What the command prints while it explains."""

import math
import time
from collections.abc import Sequence

from jsonargparse import Namespace
from tqdm import tqdm

from explain.terminal import console
from explainers import Detector
from explainers.analysis.random_patches import FIELD_COUNT
from explainers.methods import rank
from explainers.metrics.protocols import STEP_COUNT
from explainers.results import ExplainedShape
from explainers.runner import Runner
from explainers.scenes import search
from pointlens.utils.distributed import is_rank_zero
from pointlens.utils.progress import Progress

ESTIMATE_DELAY = 3.0
"""Seconds of forward passes from which the total time is estimated."""
TYPICAL_BUDGET = (rank.MIN_DEFAULT_BUDGET + rank.MAX_DEFAULT_BUDGET) // 2


class RunMonitor(Progress):
    """A progress bar that also prints the predictions and the expected time."""

    def __init__(
        self, options: Namespace, runner: Runner, class_names: Sequence[str], input_count: int
    ) -> None:
        super().__init__(input_count, is_rank_zero())
        self._options, self._class_names = options, class_names
        card, is_scan = runner.classifier.card, isinstance(runner.classifier, Detector)
        if options.input and not is_scan and not (card and card.up_axis):
            console.print(
                "The model records no up axis, so inputs are not rotated: see --model_up."
            )
        self._start_time: float | None = None
        self._needs_estimate = is_rank_zero()
        # Other methods have no known cost, so their estimate waits for the first shape.
        methods = runner.methods.values()
        typical = search.DEFAULT_BUDGET if is_scan else TYPICAL_BUDGET
        budgets = [getattr(m, "budget", math.inf) or typical for m in methods if m.role == "method"]
        scoring = 2 * STEP_COUNT * len(runner.protocols) * len(methods)
        scoring += 4 * (FIELD_COUNT + 1) * len(budgets) * ("dropping" in runner.protocols)
        self._passes_per_shape = max(sum(budgets) + scoring, 1)
        self._hints = ["--budget 100"] * any(100 < budget < math.inf for budget in budgets)
        self._hints += ["a lower --limit"] * (not options.input)
        self._hints += ["--protocols with no value, which skips scoring"] * bool(scoring)

    def add(self, shapes: int = 0, passes: int = 0) -> None:
        with self._lock:
            self._start_time = self._start_time or time.monotonic()
            elapsed = time.monotonic() - self._start_time
            # Passes are counted as they start, so only the earlier ones are complete.
            done = max(self.finished + shapes, self.passes / self._passes_per_shape)
            if self._needs_estimate and elapsed > ESTIMATE_DELAY and 0 < done < self.total:
                self._needs_estimate = False
                duration = tqdm.format_interval(elapsed * self.total / done)
                hint = f" To shorten it, use {' or '.join(self._hints)}." * bool(self._hints)
                tqdm.write(f"Expected time: about {duration} (min:s).{hint}")
            super().add(shapes, passes)

    def print_shape(self, shape: ExplainedShape) -> None:
        """Print the prediction for each input file."""
        if self._options.input and not shape.scene:  # the summary lists a scan's objects
            tqdm.write(_describe_prediction(shape, self._class_names))


def _describe_prediction(shape: ExplainedShape, class_names: Sequence[str]) -> str:
    sample, notes = shape.subject, []
    if sample.label is not None:
        notes.append(f"labelled {class_names[sample.label]} by its directory")
    if sample.source and (original := sample.source.shape):
        notes += [f"read with {original.up} up"] * bool(original.up)
        notes += [f"{original.missing} invalid rows skipped"] * bool(original.missing)
    if sample.region is not None:
        notes.append(f"a region of {len(sample.region.index)} points")
    style = ".4g" if shape.kind == "value" else ".2f"
    prediction = f"{class_names[shape.predicted]} {shape.probabilities.max():{style}}"
    return f"{shape.name}: {prediction}" + (f" ({', '.join(notes)})" if notes else "")
