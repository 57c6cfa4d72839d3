"""The resumable pipeline: explains the inputs that a result directory lacks, and analyses them."""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import PurePosixPath

from tqdm import tqdm

from explainers.inputs.sample import LazySample, Sample
from explainers.results import ExplainedShape
from explainers.runner import Runner
from pointlens.utils.directories import RESULTS_MARKER
from pointlens.utils.distributed import gather_objects, get_local_shard, is_rank_zero
from pointlens.utils.errors import PointLensError, require
from pointlens.utils.progress import Progress
from pointlens.utils.threads import get_worker_count
from saliency_reports.reanalysis import compute_findings
from saliency_reports.reporting import finish_results
from saliency_reports.storage.directory import ResultFolder
from saliency_reports.storage.formats import Summary
from saliency_reports.storage.manifest import require_current_format
from saliency_reports.storage.records import get_input_name, require_storable
from saliency_reports.writer import open_writer

PENDING_BATCHES = 2
"""The number of batches that may wait to be written."""


def print_failure(name: str, message: str) -> None:
    tqdm.write(f"error: {message if name in message else f'{name}: {message}'}", sys.stderr)


def run_pipeline(
    inputs: Sequence[LazySample],
    runner: Runner,
    results: ResultFolder,
    *,
    part_names: Sequence[str] = (),
    about: Mapping[str, str] | None = None,
    on_saved: Callable[[ExplainedShape], None] | None = None,
    on_failure: Callable[[str, str], None] = print_failure,
    before_report: Callable[[Mapping[str, str]], None] | None = None,
) -> Summary | None:
    """Explain what `results` lacks, then analyse and report everything. Every rank must call this.

    Args:
        inputs: All inputs of the run, including those that are already stored.
        runner: The model, methods and protocols.
        results: The output directory.
        part_names: Names for the samples' part labels.
        about: Descriptions of the `model` and the `data`, for the report.
        on_saved: Receives each shape once it is stored.
        on_failure: Receives the name and error message of each input that fails.
        before_report: Called on rank zero with the failures, to store further analyses.

    Returns:
        The summary on rank zero, and None on other ranks.
    """
    inputs = restore_stored_names(inputs, results)
    failures = explain_missing(inputs, runner, results, on_saved, on_failure)
    if not is_rank_zero():
        return None
    if len(failures) == len(inputs):
        if not results.list_inputs():  # release the directory for a corrected run
            (results.path / RESULTS_MARKER).unlink()
        raise PointLensError("No shape could be explained.")
    if runner.protocols and not results.findings():
        compute_findings(results, runner.classifier, part_names)
    if before_report:
        before_report(failures)
    return finish_results(results, failures, about=about)


def explain_missing(
    inputs: Sequence[LazySample],
    runner: Runner,
    results: ResultFolder,
    on_saved: Callable[[ExplainedShape], None] | None = None,
    on_failure: Callable[[str, str], None] = print_failure,
) -> dict[str, str]:
    """Explain and store the `inputs` that `results` lacks. Return all ranks' errors by name."""
    require_current_format(results.path, results.format_version)
    fingerprints = {item.name: item.fingerprint for item in inputs}
    # The gather is a barrier: no rank writes before all have checked.
    done = gather_objects({name for name, key in fingerprints.items() if results.has(name, key)})[0]
    if done and is_rank_zero():
        print(f"{len(done)} of {len(inputs)} shapes are already done.")

    def save_input(name: str, shapes: list[ExplainedShape]) -> None:
        results.add_input(name, shapes, fingerprints[name])
        if on_saved:
            for shape in shapes:
                on_saved(shape)

    def explain_batch(runner: Runner, samples: list[Sample]) -> None:
        shapes = defaultdict(list)  # a scan gives any number of shapes
        for shape in runner.batch(samples):
            require_storable(shape)  # here, an error fails only this input
            shapes[get_input_name(shape)].append(shape)
        for sample in samples:
            submit(partial(save_input, sample.name, shapes[sample.name]))

    missing = [item for item in inputs if item.name not in done]
    with open_writer(max(PENDING_BATCHES * runner.batch_size, get_worker_count())) as submit:
        failures = process_batches(missing, runner, explain_batch, on_failure)
    gather_objects(None)  # a barrier: rank zero must not read before every rank has written
    return failures


def process_batches(
    inputs: Sequence[LazySample],
    runner: Runner,
    process: Callable[[Runner, list[Sample]], None],
    on_failure: Callable[[str, str], None] = print_failure,
) -> dict[str, str]:
    """Call `process` on batches of this rank's `inputs`. Return all ranks' errors by input name."""
    failures: dict[str, str] = {}

    def process_batch(batch: Sequence[LazySample]) -> None:
        try:
            process(replace(runner, progress=progress), [item.load() for item in batch])
        except PointLensError as error:
            if middle := len(batch) // 2:  # bisect, so that only the faulty inputs fail
                process_batch(batch[:middle])
                process_batch(batch[middle:])
                return
            failures[batch[0].name] = str(error)
            on_failure(batch[0].name, str(error))
        progress.add(shapes=len(batch))

    shard = get_local_shard(inputs)
    bar = nullcontext(runner.progress) if runner.progress else Progress(len(shard), is_rank_zero())
    with bar as progress, runner.classifier.session(runner.seed):
        progress.reset(len(shard))
        runner.classifier.map(process_batch, batched(shard, runner.batch_size, strict=False))
    return {name: text for errors in gather_objects(failures) for name, text in errors.items()}


def restore_stored_names(inputs: Sequence[LazySample], results: ResultFolder) -> list[LazySample]:
    """Return `inputs` under the names that `results` has for them. It may hold no other shape.

    A file's name gains its directory when another file with the same stem joins the inputs.
    """
    stored = results.list_inputs()
    renamed = list(inputs)
    for name in sorted(stored.keys() - {item.name for item in inputs}):
        matches = [
            index
            for index, item in enumerate(renamed)
            if item.fingerprint == stored[name]
            and item.fingerprint != stored.get(item.name)
            and PurePosixPath(name).name in ((path := PurePosixPath(item.name)).name, path.stem)
        ]
        require(matches, f"{results.path} holds other shapes, such as {name!r}. Use another one.")
        renamed[matches[0]] = replace(
            renamed[matches[0]].map(partial(replace, name=name)), name=name
        )
    return renamed
