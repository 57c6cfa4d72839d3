"""Sharing a process with a project that has its own `datamodules`, `callbacks` or `train`.

`sys.modules` has one entry per name. PointLens modules occupy it while they are imported; then
each name that the project also defines is released. Our modules keep what they imported.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = (
    *("callbacks", "datamodules", "explain", "explainers", "lightning_modules"),
    *("point_geometry", "saliency_reports", "smoothing", "train"),
)
_shadowed_modules: dict[str, ModuleType] = {}


class _LibraryFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(ROOT)]) if name in PACKAGES else None


@contextmanager
def isolate_imports() -> Iterator[None]:
    """Resolve the names in `PACKAGES` to PointLens packages within the block."""
    user_modules = {
        name: sys.modules.pop(name)
        for name in _list_loaded_names()
        if not _is_library_module(sys.modules[name])
    }
    sys.modules.update(_shadowed_modules)
    _shadowed_modules.clear()
    sys.meta_path.insert(0, _LibraryFinder)
    try:
        yield
    finally:
        sys.meta_path.remove(_LibraryFinder)
        shared = set(filter(_find_in_project, PACKAGES))
        names = {
            *shared,
            *(name for name in _list_loaded_names() if name.partition(".")[0] in shared),
        }
        conflicts = {name: spec for name in names if (spec := _find_in_project(name))}
        _shadowed_modules.update(
            {name: sys.modules.pop(name) for name in conflicts if name in sys.modules}
        )
        # Our package would shadow a directory with no __init__.py, anywhere on the path.
        namespaces = {
            n: module_from_spec(s) for n, s in conflicts.items() if n in PACKAGES and not s.origin
        }
        sys.modules.update(namespaces | user_modules)


def add_project_path(directory: Path) -> None:
    """Import from `directory` first, as a script in it would."""
    with isolate_imports():
        sys.path.insert(0, str(directory))


def _list_loaded_names() -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] in PACKAGES]


def _is_library_module(module: ModuleType) -> bool:
    file = Path(getattr(module, "__file__", None) or "/").resolve()
    return file.is_relative_to(ROOT / module.__name__.partition(".")[0])


def _find_in_project(name: str) -> ModuleSpec | None:
    """Return the spec of `name`'s package in the user's project, if that defines `name`."""
    package = name.partition(".")[0]
    for directory in sys.path:
        if Path(directory).resolve() == ROOT:
            break
        spec = PathFinder.find_spec(package, [directory])
        if spec and (spec.origin or any(Path(directory, package).glob("*.py"))):
            path = Path(directory, *name.split("."))
            return spec if name == package or path.is_dir() or Path(f"{path}.py").exists() else None
    return None
