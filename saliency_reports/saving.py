"""`save()`: writes an in-memory `Explanation` as a result directory."""

import hashlib
import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from explainers.constants import PROTOCOLS
from explainers.results import ExplainedShape, Explanation
from pointlens.utils.directories import RESULTS_MARKER
from pointlens.utils.errors import require
from saliency_reports.figures.colours import DEFAULT_COLORMAP
from saliency_reports.findings.file_names import list_figure_stems
from saliency_reports.names import hash_text, make_file_stem
from saliency_reports.reporting import finish_results
from saliency_reports.storage.directory import ResultFolder
from saliency_reports.storage.formats import Summary, read_json
from saliency_reports.storage.manifest import RUN_FILES
from saliency_reports.storage.records import open_record, require_storable, serialize_shape
from saliency_reports.writer import open_writer


def save(
    result: Explanation,
    folder: Path | str,
    colormap: str = DEFAULT_COLORMAP,
    overwrite: bool = False,
) -> Summary:
    """Write the same files as `python -m explain`, and return the summary.

    Args:
        result: What `explain()` returned.
        folder: The output directory. One that holds other results is refused.
        colormap: A Matplotlib colour map.
        overwrite: Replace the results in `folder`, once the new ones are completely written.
            Files that PointLens did not write are kept.
    """
    directory = Path(folder)
    if overwrite and (directory / RESULTS_MARKER).exists():
        read_json(directory / RESULTS_MARKER)  # refuses a newer format
        with TemporaryDirectory(prefix=".overwrite-", dir=directory) as temporary:
            summary = save(result, Path(temporary, "new"), colormap)
            _replace_results(directory, Path(temporary, "new"), Path(temporary, "old"))
        return summary
    for shape in result.shapes:
        require_storable(shape)
    fingerprints = {shape.name: _hash_shape(shape) for shape in result.shapes}
    require(len(fingerprints) == len(result.shapes), "Two shapes share a name. Give each its own.")
    settings = {"results": hash_text("".join(sorted(fingerprints.values())))}
    results = ResultFolder(directory, result.class_names, settings, colormap)
    with open_writer(len(result.shapes) + 1) as submit:
        for shape in result.shapes:
            submit(partial(results.add, shape, fingerprints[shape.name]))
    if result.findings:
        results.save_findings(result.findings)
    return finish_results(results)


def _hash_shape(shape: ExplainedShape) -> str:
    header, arrays = serialize_shape(shape)
    hasher = hashlib.sha256(json.dumps(header).encode())
    for array in arrays.values():
        hasher.update(array.tobytes())
    return hasher.hexdigest()


def _replace_results(directory: Path, new: Path, backup: Path) -> None:
    """Move the results in `directory` to `backup`, and those in `new` in. Roll back on an error."""
    old_paths = _list_result_files(directory)
    new_paths = [*new.glob("[!.]*/*"), *(new / name for name in RUN_FILES)]
    moves = [(path, backup / path.relative_to(directory)) for path in old_paths]
    moves += [(path, directory / path.relative_to(new)) for path in new_paths if path.exists()]
    with ExitStack() as rollback:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.replace(destination)
            rollback.callback(destination.replace, source)
        (new / RESULTS_MARKER).replace(directory / RESULTS_MARKER)
        rollback.pop_all()


def _list_result_files(directory: Path) -> list[Path]:
    """Return the files in `directory` that PointLens wrote, except the manifest."""
    record_paths = list(directory.glob("records/*.record"))
    records = list(filter(None, map(open_record, record_paths)))
    figures = ["class_means", *(f"curves_{protocol}" for protocol in PROTOCOLS)]
    figures += [f"{make_file_stem(r.name)}.{kind}" for r in records for kind in ("strip", "levels")]
    names = {f"figures/{stem}.{suffix}" for stem in figures for suffix in ("png", "pdf")}
    if (directory / "findings.json").exists():
        findings = read_json(directory / "findings.json", "groups", "shortcuts")
        names |= {f"figures/{stem}.png" for stem in list_figure_stems(findings)}
    for record in records:
        names |= {*record.files, *(f"{name.removesuffix('.npz')}.png" for name in record.files)}
    # Matched against the directory listing, so that a record cannot name a path outside it.
    paths = [path for path in directory.glob("*/*") if f"{path.parent.name}/{path.name}" in names]
    paths += [*directory.glob("scans/*.json"), *directory.glob("figures/diagnostics.*.png")]
    return paths + record_paths + [p for name in RUN_FILES if (p := directory / name).exists()]
