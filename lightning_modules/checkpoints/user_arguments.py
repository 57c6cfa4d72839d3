"""Resolving the constructor arguments of a user's class from saved and provided settings."""

import inspect
import re
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from typing import Any

from torch.nn import Module

from lightning_modules.checkpoints.saved_settings import (
    SavedSettings,
    is_options_object,
    to_options_dict,
)
from pointlens.utils.errors import PointLensError, require
from pointlens.utils.signatures import get_parameters

_FRAMEWORKS = ("builtins", "torch", "pytorch_lightning", "lightning", "lightning_fabric")


class Options(dict[str, Any]):
    """An `args` object that supports `args.k`, `args["k"]` and `vars(args)`."""

    def __init__(self, *values: Any) -> None:
        super().__init__(*values)
        for key, value in self.items():
            if type(value) is dict and all(isinstance(name, str) for name in value):
                self[key] = Options(value)
        self.__dict__ = self


def resolve_arguments(
    factory: Callable[..., Any], name: str, saved: SavedSettings, provided: dict[str, Any]
) -> dict[str, Any]:
    """Return the `saved` settings that `factory` accepts, overridden by the `provided` ones."""
    signatures = _collect_signatures(factory)
    parameters = _index_parameters(signatures)
    takes_any = bool(signatures) and _has_var_keyword(signatures[0])
    # A LightningModule saved all of these itself. A plain subclass may forward them to its base.
    takes_all = takes_any and (hasattr(factory, "hparams") or _has_var_keyword(signatures[-1]))
    keywords = dict(saved.keywords) if takes_all else {}
    keywords |= {
        key: value for key, value in (saved.sizes | saved.flat).items() if key in parameters
    }
    containers = [
        key for key, p in parameters.items() if _is_options_parameter(p, keywords.get(key))
    ]
    unknown = [key for key in provided if key not in parameters]
    require(
        not unknown or containers or takes_any,
        f"{name} takes no {', '.join(unknown)}. It takes: {', '.join(parameters) or 'nothing'}.",
    )
    keywords |= {key: value for key, value in provided.items() if key in parameters or takes_any}
    for key in containers:
        nested = to_options_dict(provided.get(key, {}))
        if nested is None:
            continue  # such as the path of a config file
        stored = saved.keywords.get(key)
        options = to_options_dict(stored)
        if options is None:
            # A saved value of this name that is not a container is passed unchanged.
            options = {} if key in saved.keywords else saved.flat
        options = _merge_nested(
            options, {k: v for k, v in provided.items() if k not in containers} | nested
        )
        required = parameters[key].default is Parameter.empty and key not in keywords
        if required or nested or unknown or to_options_dict(stored) or options.keys() - parameters:
            defaults = (to_options_dict(parameters[key].default) or {}) | saved.sizes
            keywords[key] = Options(_merge_nested(defaults, options))
    missing = [k for k, p in parameters.items() if p.default is p.empty and k not in keywords]
    if missing:
        raise create_missing_error(factory, name, keywords, missing)
    return keywords


def create_missing_error(
    factory: Callable[..., Any], name: str, keywords: dict[str, Any], missing: list[str]
) -> PointLensError:
    """Return an error that lists `missing`, and the other absent options that `factory` reads."""
    names = dict.fromkeys(missing)
    with suppress(OSError, TypeError):  # the source is not available
        source = inspect.getsource(factory)
        for key, options in keywords.items():
            if isinstance(options, Options):
                read = re.findall(rf"""\b{key}(?:\.|\[["'])(\w+)\b(?!\(| = )""", source)
                names |= dict.fromkeys(option for option in read if option not in options)
    return PointLensError(
        f"{name} needs {', '.join(names)}, which the checkpoint does not record. "
        f"Pass `load_classifier(path, {', '.join(f'{key}=...' for key in names)})`."
        + describe_defaults(factory, keywords)
    )


def describe_defaults(factory: Callable[..., Any], keywords: dict[str, Any]) -> str:
    """Return a sentence on the parameters of `factory` that `keywords` leave at their defaults."""
    parameters = [p for p in get_parameters(factory) if p.name not in keywords]
    defaults = [f"{p.name}={p.default!r:.40}" for p in parameters if p.default is not p.empty]
    return f" Check that these defaults match the weights: {', '.join(defaults)}." * bool(defaults)


def _collect_signatures(factory: Callable[..., Any]) -> list[list[Parameter]]:
    """Return the parameters of `factory` and of each base class that its `**kwargs` reach."""
    if not inspect.isclass(factory):
        return [get_parameters(factory)]
    signatures: list[list[Parameter]] = []
    for base in factory.__mro__:
        is_layer = not signatures and base.__module__.startswith("torch.nn") and base is not Module
        if "__init__" in vars(base) and (
            is_layer or base.__module__.partition(".")[0] not in _FRAMEWORKS
        ):
            signatures.append(get_parameters(vars(base)["__init__"])[1:])
            if not _has_var_keyword(signatures[-1]):
                break
    return signatures


def _has_var_keyword(signature: list[Parameter]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in signature)


def _index_parameters(signatures: list[list[Parameter]]) -> dict[str, Parameter]:
    named: dict[str, Parameter] = {}
    for depth, signature in enumerate(signatures):
        for p in signature:
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                # The subclass may supply what its base requires.
                inherited = depth and p.default is p.empty
                named.setdefault(p.name, p.replace(default=None) if inherited else p)
    return named


def _is_options_parameter(parameter: Parameter, saved: object) -> bool:
    annotation = getattr(parameter.annotation, "__forward_arg__", parameter.annotation)
    annotated = annotation in (Namespace, "Namespace", "argparse.Namespace")
    default = parameter.default
    has_compatible_default = (
        default is None or default is parameter.empty or to_options_dict(default) is not None
    )
    return has_compatible_default and (annotated or is_options_object(parameter.name, saved))


def _merge_nested(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Merge `new` into `old` recursively."""
    shared = [key for key in new if isinstance(new[key], dict) and isinstance(old.get(key), dict)]
    return old | new | {key: _merge_nested(old[key], new[key]) for key in shared}
