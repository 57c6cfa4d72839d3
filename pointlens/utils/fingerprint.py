"""Digests of code and settings, so that a resumed run can tell when either has changed."""

import ast
import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType
from typing import Any

from pointlens.utils.import_isolation import PACKAGES, ROOT

_LIBRARY_DIRECTORIES = [
    *(Path(sysconfig.get_path(key)).resolve() for key in ("stdlib", "purelib", "platlib")),
    *(ROOT / package for package in (*PACKAGES, "pointlens")),
]
_RESULT_PACKAGES = ("explainers", "smoothing", "point_geometry", "lightning_modules")
_MONITORING_TOOL_ID = 4  # not reserved for debuggers, coverage or profilers
_MAX_DEPTH = 8  # objects may reference each other in a cycle


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _hash_strings(strings: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(strings)).encode()).hexdigest()[:16]


def hash_library_code() -> str:
    """Hash the PointLens source that heatmaps and scores depend on."""
    return _hash_strings(hash_file(f) for p in _RESULT_PACKAGES for f in (ROOT / p).rglob("*.py"))


def hash_user_code(*files: Path) -> str:
    """Hash the syntax of `files` and their transitive imports, excluding other libraries."""
    pending = [file.resolve() for file in files]
    packages, trees = list(map(_find_top_package, pending)), {}
    while pending:
        if (path := pending.pop()) not in trees:
            trees[path] = ast.parse(path.read_bytes())
            imported = _find_imported_files(trees[path], path)
            pending += [f for f in imported if is_user_file(f) or _is_within(f, packages)]
    return _hash_strings(map(ast.dump, trees.values()))


@contextmanager
def record_user_code(files: set[Path]) -> Iterator[None]:
    """Add to `files` each Python file of the user's that runs in the block, however imported."""
    monitoring, names = sys.monitoring, set()

    def record_file(code: CodeType, _: int) -> object:
        names.add(code.co_filename)
        return monitoring.DISABLE  # until `restart_events`, so that later calls cost nothing

    monitoring.use_tool_id(_MONITORING_TOOL_ID, "pointlens")
    monitoring.register_callback(_MONITORING_TOOL_ID, monitoring.events.PY_START, record_file)
    monitoring.restart_events()
    monitoring.set_events(_MONITORING_TOOL_ID, monitoring.events.PY_START)
    try:
        yield
    finally:
        monitoring.set_events(_MONITORING_TOOL_ID, 0)
        monitoring.free_tool_id(_MONITORING_TOOL_ID)
        files.update(Path(name) for name in names if name.endswith(".py") and is_user_file(name))


def compute_fingerprint(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """Return JSON data that identifies `value` by its content, without memory addresses."""
    if value is None or isinstance(value, str | int | float):
        return value
    if depth == 0 or inspect.ismodule(value):
        return getattr(value, "__name__", type(value).__name__)
    recurse = partial(compute_fingerprint, depth=depth - 1)
    if hasattr(value, "state_dict") and not inspect.isclass(value):
        return [recurse(type(value)), recurse(value.state_dict())]
    if hasattr(value, "tolist") and not inspect.isclass(value):
        return _hash_strings([repr(value.tolist())])
    if isinstance(value, Mapping):
        return {str(key): recurse(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = list(map(recurse, value))
        return items if isinstance(value, list | tuple) else sorted(items, key=str)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, recurse(value.co_consts)]
    if isinstance(value, partial):
        return recurse([value.func, value.args, value.keywords])
    if inspect.ismethod(value):
        return recurse([value.__func__, value.__self__])
    if inspect.isfunction(value):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return [
            _identify_definition(value),
            *recurse([value.__code__, value.__defaults__, captured]),
        ]
    if inspect.isclass(value) or inspect.isbuiltin(value):
        return _identify_definition(value)
    return (
        [recurse(type(value)), recurse(vars(value))] if hasattr(value, "__dict__") else str(value)
    )


def _identify_definition(value: Any) -> str:
    file = getattr(sys.modules.get(value.__module__), "__file__", None)
    is_user_code = file and file.endswith(".py") and is_user_file(file)
    return f"{value.__name__} {hash_user_code(Path(str(file)))}" if is_user_code else value.__name__


def is_user_file(file: str | Path) -> bool:
    """Return whether `file` exists outside Python, PointLens and the installed libraries."""
    return not _is_within(os.path.realpath(file), _LIBRARY_DIRECTORIES) and Path(file).is_file()


def _is_within(file: str | Path, roots: list[Path]) -> bool:
    return f"{file}{os.sep}".startswith(tuple(f"{root}{os.sep}" for root in roots))


def _find_top_package(file: Path) -> Path:
    while (file.parent / "__init__.py").exists():
        file = file.parent
    return file


def _find_imported_files(tree: ast.AST, file: Path) -> Iterator[Path]:
    """Yield the files that the import statements of `file` name, at any nesting level."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            directories = [str(file.parents[level - 1])] if level else [str(file.parent), *sys.path]
            for alias in node.names:
                name = f"{module}.{alias.name}" if module else alias.name
                yield from _find_module_files(name, directories)


def _find_module_files(name: str, directories: list[str]) -> Iterator[Path]:
    for step in name.split("."):
        spec = PathFinder.find_spec(step, directories)
        if spec is None:
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield Path(spec.origin).resolve()
        directories = list(spec.submodule_search_locations or ())
