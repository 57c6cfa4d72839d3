"""Importing a class or function from a user's project, without editing the project."""

import hashlib
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import accumulate
from pathlib import Path
from types import ModuleType

from pointlens.utils.import_isolation import add_project_path

_INIT_FILE = "__init__.py"


def import_user_module(location: str) -> ModuleType:
    """Import a `.py` file or a dotted name, even if its package's `__init__` fails."""
    add_project_path(Path.cwd())
    if not location.endswith(".py"):
        return _import_name(location)
    file = Path(location).resolve()
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {file}")
    root = file
    while (root.parent / _INIT_FILE).is_file() and _can_be_member(root):
        root = root.parent
    add_project_path(file.parent)
    if root != file:
        # A package's absolute imports start beside it, or where its scripts are run.
        add_project_path(root.parent)
        if Path.cwd() in file.parents:
            add_project_path(Path.cwd())
    while True:
        try:
            return _import_file(file, root)
        except ImportError as error:
            # A directory with no __init__.py is a package too, if relative imports reach it.
            causes = " ".join([str(error), *getattr(error, "__notes__", ())])
            if "attempted relative import" not in causes or not _can_be_member(root):
                raise
            root = root.parent


def _import_file(file: Path, root: Path) -> ModuleType:
    """Import `file` as a member of the package `root`, or standalone if `root` is the file."""
    name = root.name if _is_importable_by_name(root) else _create_unique_name(root)
    if root == file:
        sys.modules.pop(name, None)
    inner = file.relative_to(root).parts
    parts = [*inner[:-1], file.stem] if inner and file.name != _INIT_FILE else inner[:-1]
    return _import_name(".".join([name, *parts]), _create_spec(name, root))


def _import_name(name: str, root: ModuleSpec | None = None) -> ModuleType:
    """Import the parent packages of `name`, then `name`. `root` is the top-level spec."""
    failures: list[str] = []
    for prefix in accumulate(name.split("."), "{}.{}".format):
        if prefix in sys.modules:
            continue
        spec = root if root and root.name == prefix else find_spec(prefix)
        if spec is None:
            raise ModuleNotFoundError(f"No module named {prefix!r}")
        module = sys.modules[prefix] = module_from_spec(spec)
        try:
            if spec.loader:
                spec.loader.exec_module(module)
        except BaseException as error:  # the user's own code
            if prefix == name or not isinstance(error, Exception):
                sys.modules.pop(prefix, None)
                for failure in failures:
                    error.add_note(failure)
                raise
            # An __init__ often imports every model, including other models' dependencies.
            failures.append(f"Before that, {spec.origin} stopped at {error!r}.")
        parent, _, child = prefix.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
    return sys.modules[name]


def _create_spec(name: str, path: Path) -> ModuleSpec | None:
    source = path / _INIT_FILE if path.is_dir() else path
    if source.is_file():
        return spec_from_file_location(name, source)
    spec = ModuleSpec(name, None)
    spec.submodule_search_locations = [str(path)]
    return spec


def _can_be_member(path: Path) -> bool:
    """Return whether `path` can be a submodule: a dot, as in `dgcnn.pytorch`, prevents it."""
    return path.parent != path and "." not in path.name.removesuffix(".py")


def _is_importable_by_name(root: Path) -> bool:
    """Return whether importing the name of `root` gives `root`, as absolute imports need."""
    if not (root.is_dir() and root.name.isidentifier()):
        return False
    if root.name in sys.modules:
        directories = getattr(sys.modules[root.name], "__path__", None)
    else:
        directories = getattr(find_spec(root.name), "submodule_search_locations", None)
    return any(Path(directory).resolve() == root for directory in directories or ())


def _create_unique_name(path: Path) -> str:
    """Return a module name that cannot collide with another project's `model.py`."""
    return f"_user_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
