"""A result directory that several processes can fill, and that survives interruption."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from explainers.analysis.findings import Findings
from explainers.results import ExplainedShape
from pointlens.utils.atomic import remove_partial_files
from pointlens.utils.directories import RESULTS_MARKER
from pointlens.utils.errors import PointLensError, require
from saliency_reports.figures.colours import DEFAULT_COLORMAP, get_palette
from saliency_reports.names import hash_text, make_file_stem
from saliency_reports.storage import manifest
from saliency_reports.storage.formats import FORMAT_VERSION, read_json, write_json
from saliency_reports.storage.heatmap_files import write_heatmaps
from saliency_reports.storage.records import Record, open_record, require_storable, write_record
from saliency_reports.storage.scans import get_scan_path, write_scan

_VERSION = {"format_version": FORMAT_VERSION}


class ResultFolder:
    """The results of one run. Opening an existing directory resumes it, if the settings match.

    Args:
        path: The directory. It is created if it does not exist.
        class_names: The model's classes, in output order.
        settings: JSON values that identify the run: model, methods, seed and so on.
        colormap: A Matplotlib colour map.
    """

    def __init__(
        self,
        path: Path | str,
        class_names: Sequence[str],
        settings: Mapping[str, Any],
        colormap: str = DEFAULT_COLORMAP,
    ) -> None:
        get_palette(colormap)  # rejects an unknown name before anything is written
        self.path, self.class_names, self.colormap = Path(path), list(class_names), colormap
        self.report_path = self.path / "report.html"
        self.settings = manifest.normalise_settings(settings)
        identity = {"settings": self.settings, "class_names": self.class_names}
        self.format_version = manifest.claim_directory(self.path, identity | {"colormap": colormap})

    @classmethod
    def open(cls, path: Path | str) -> ResultFolder:
        """Open the existing result directory `path` with its stored settings."""
        marker = Path(path, RESULTS_MARKER)
        require(marker.is_file(), f"{path} is not a directory of PointLens results.")
        stored = read_json(marker, "class_names", "settings", "colormap")
        return cls(path, stored["class_names"], stored["settings"], stored["colormap"])

    def has(self, name: str, fingerprint: str) -> bool:
        """Return whether input `name` is complete. Raise if it has another `fingerprint`."""
        if not (path := get_scan_path(self.path, name, ".json")).exists():
            return self._has_record(name, fingerprint)
        scan = read_json(path, "fingerprint", "objects")
        self._require_fingerprint(name, scan["fingerprint"], fingerprint)
        return all(self._has_record(shape, fingerprint) for shape in scan["objects"])

    def add(self, shape: ExplainedShape, fingerprint: str) -> None:
        """Write the files of `shape` and then its record, unless it is already complete."""
        manifest.require_current_format(self.path, self.format_version)
        require_storable(shape)
        with manifest.get_lock(self.path, hash_text(shape.name)[0]):
            if not self._has_record(shape.name, fingerprint):
                files = write_heatmaps(self.path, shape, self.class_names, self.colormap)
                if shape.scene and shape.subject.source:
                    scan_path = get_scan_path(self.path, shape.scene["scan"])
                    write_scan(scan_path, shape.subject.source.shape)
                    files.append(f"scans/{scan_path.name}")
                sizes = {file: (self.path / file).stat().st_size for file in files}
                write_record(self._get_record_path(shape.name), shape, fingerprint, sizes)

    def add_input(self, name: str, shapes: Sequence[ExplainedShape], fingerprint: str) -> None:
        """Store all `shapes` of input `name`. A scan also gets a list of its objects."""
        # The list comes first, so that `has` detects a changed scan after an interruption.
        if (names := [shape.name for shape in shapes]) != [name] and not self.has(
            name, fingerprint
        ):
            scan = {"name": name, "fingerprint": fingerprint, "objects": names}
            with manifest.get_lock(self.path, hash_text(name)[0]):
                write_json(get_scan_path(self.path, name, ".json"), _VERSION | scan)
        for shape in shapes:
            self.add(shape, fingerprint)

    def list_inputs(self) -> dict[str, str]:
        """Return the fingerprint of each stored input, by name."""
        scans = (read_json(path, "name", "fingerprint") for path in self.path.glob("scans/*.json"))
        inputs = {scan["name"]: scan["fingerprint"] for scan in scans}
        return inputs | {record.input_name: record.fingerprint for record in self.records()}

    def load(self, name: str) -> ExplainedShape:
        """Return the stored shape `name`, with its pyramid and its original mesh or cloud."""
        record = self._open_record(self._get_record_path(name))
        if record is None:
            raise PointLensError(f"{self.path} holds no intact result for {name!r}.")
        return record.load()

    def records(self) -> list[Record]:
        """Return the intact records, sorted by shape name."""
        intact = filter(None, map(self._open_record, self.list_record_paths()))
        return sorted(intact, key=lambda record: record.name)

    def list_record_paths(self) -> list[Path]:
        return list(self.path.glob("records/*.record"))

    def save_analysis(self, name: str, content: Mapping[str, Any]) -> None:
        """Write the JSON values `content` to `<name>.json`."""
        write_json(self.path / f"{name}.json", {**content, **_VERSION})

    def load_analysis(self, name: str) -> Any:
        """Return what `save_analysis` wrote, or None."""
        return read_json(path) if (path := self.path / f"{name}.json").exists() else None

    def save_findings(self, findings: Findings) -> None:
        self.save_analysis("findings", {**findings, "shapes": len(self.list_record_paths())})

    def findings(self) -> Findings | None:
        """Return the stored findings, or None if there are none or shapes were added since."""
        stored = self.load_analysis("findings")
        return stored if stored and stored.get("shapes") == len(self.list_record_paths()) else None

    @contextmanager
    def lock_exclusively(self) -> Iterator[None]:
        """Block all writers, and delete the partial files of killed ones."""
        with ExitStack() as locks:
            for key in manifest.LOCK_KEYS:
                locks.enter_context(manifest.get_lock(self.path, key))
            for name in ".", *manifest.SUBDIRECTORIES:
                remove_partial_files(self.path / name)
            yield

    def _has_record(self, name: str, fingerprint: str) -> bool:
        if record := self._open_record(self._get_record_path(name)):
            self._require_fingerprint(name, record.fingerprint, fingerprint)
        return record is not None and record.has_intact_files()

    def _require_fingerprint(self, name: str, stored: str, expected: str) -> None:
        require(
            stored == expected,
            f"{self.path} holds a result for {name!r} that came from a different input. "
            + manifest.RESTART_HINT,
        )

    def _open_record(self, path: Path) -> Record | None:
        record = open_record(path)
        require(
            record is None or record.format_version == self.format_version,
            f"{path} has another format version than its directory. Move it out.",
        )
        return record

    def _get_record_path(self, name: str) -> Path:
        return self.path / "records" / f"{make_file_stem(name)}.record"
