"""The public API, imported lazily: `from pointlens import explain`."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from pointlens.utils.import_isolation import isolate_imports

_STUB = Path(__file__).with_suffix(".pyi").read_text("utf-8")
_MODULES = {name: module for module, name in re.findall(r"from (\S+) import (\w+)", _STUB)}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pointlens' has no attribute {name!r}")
    with isolate_imports():
        globals()[name] = getattr(import_module(_MODULES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
