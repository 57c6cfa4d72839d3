"""Looking up methods by name."""

from collections.abc import Sequence
from importlib import import_module

from explainers.constants import METHOD_NAMES
from explainers.explainer import Explainer
from pointlens.utils.errors import require

Methods = str | Explainer | Sequence[str | Explainer]


def create_method(name: str) -> Explainer:
    """Return the built-in method `name` with default settings. Only its own module is imported."""
    require(name in METHOD_NAMES, f"No method {name!r}. Choose from: {', '.join(METHOD_NAMES)}.")
    return Explainer.by_module[import_module(f"explainers.methods.{name}").__name__]()


def resolve_methods(methods: Methods) -> dict[str, Explainer]:
    """Return the methods by result name. A second variant of `igos` is named `igos_2`."""
    resolved: dict[str, Explainer] = {}
    for method in [methods] if isinstance(methods, str | Explainer) else methods:
        if not isinstance(method, Explainer):
            method = create_method(method)
        method.check_dependencies()
        if method not in resolved.values():
            variants = sum(other.name == method.name for other in resolved.values())
            resolved[f"{method.name}_{variants + 1}" if variants else method.name] = method
    require(resolved, f"Pass at least one method: {', '.join(METHOD_NAMES)}.")
    return resolved
