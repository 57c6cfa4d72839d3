"""A plain function as a module."""

import inspect
from typing import Any

from torch import nn


class CallableModel(nn.Module):
    """A plain function as a module, which holds the modules that the function refers to."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function
        self.modules_used = nn.ModuleList(_find_modules(function))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def _find_modules(function: Any, depth: int = 3) -> list[nn.Module]:
    """Return the modules that `function` refers to. They too must be put in eval mode."""
    if isinstance(function, nn.Module):
        return [function]
    if depth == 0 or inspect.ismodule(function) or inspect.isclass(function):
        return []
    if inspect.ismethod(function):
        held = [function.__self__]
    elif inspect.isfunction(function):
        used = inspect.getclosurevars(function)
        held = [*used.nonlocals.values(), *used.globals.values(), *(function.__defaults__ or ())]
    elif hasattr(function, "func"):  # functools.partial
        held = [function.func, *function.args, *function.keywords.values()]
    elif isinstance(function, list | tuple):
        held = list(function)
    else:
        held = list(
            (function if isinstance(function, dict) else getattr(function, "__dict__", {})).values()
        )
    return [module for value in held for module in _find_modules(value, depth - 1)]
