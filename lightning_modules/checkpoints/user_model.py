"""Building a user's model from its unedited source, and loading its weights."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from lightning_modules.checkpoints.saved_settings import extract_settings
from lightning_modules.checkpoints.state_dicts import extract_state_dict, load_weights
from lightning_modules.checkpoints.user_arguments import (
    Options,
    create_missing_error,
    describe_defaults,
    resolve_arguments,
)
from lightning_modules.checkpoints.user_imports import import_user_module
from pointlens.utils.devices import CudaRedirectMode
from pointlens.utils.errors import PointLensError, require
from pointlens.utils.fingerprint import is_user_file


def split_spec(spec: str) -> tuple[str, str]:
    """Split `file.py:name` or `module:name` into the location and the name."""
    location, _, name = spec.rpartition(":" if ":" in spec else ".")
    require(location and name != "py", f"Expected file.py:Name or module:Name, got {spec!r}.")
    return location, name


def import_callable(spec: str, device: torch.device) -> Callable[..., Any]:
    """Import `file.py:name` or `module:name`, redirecting its CUDA tensors to `device`."""
    location, name = split_spec(spec)
    with _run_user_code(f"Cannot import {location}", device):
        members = vars(module := import_user_module(location))
    result: Any = getattr(module, name, None)
    models = [k for k, v in members.items() if inspect.isclass(v) and issubclass(v, nn.Module)]
    require(
        callable(result) and not isinstance(result, nn.Module),
        f"{location} has no class or function {name}. Its models: {', '.join(models) or 'none'}.",
    )
    return result


def build_user_model(
    spec: str,
    content: Mapping[str, Any],
    path: object,
    settings: dict[str, Any],
    device: torch.device,
) -> nn.Module:
    """Call `spec` with the saved and provided `settings`, and load the checkpoint `content`."""
    factory, state = import_callable(spec, device), extract_state_dict(content, path)
    keywords = resolve_arguments(factory, spec, extract_settings(content), settings)
    try:
        with _run_user_code(f"Cannot build {spec}", device):
            network = factory(**keywords)
    except PointLensError as error:
        if isinstance(cause := error.__cause__, AttributeError) and isinstance(cause.obj, Options):
            raise create_missing_error(factory, spec, keywords, [str(cause.name)]) from None
        raise
    require(
        isinstance(network, nn.Module),
        f"{spec} returned {network!r:.80}, which is not an instance of torch.nn.Module.",
    )
    try:
        load_weights(network, state, path, spec)
    except PointLensError as error:
        raise PointLensError(f"{error}{describe_defaults(factory, keywords)}") from error
    network.eval()
    return network


@contextmanager
def _run_user_code(failure: str, device: torch.device) -> Iterator[None]:
    """Report an error in the block as `failure`, with the innermost line of the user's code."""
    argv, sys.argv = sys.argv, sys.argv[:1]  # scripts parse their options as they are imported
    try:
        with CudaRedirectMode(device):
            yield
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if is_user_file(f.filename)]
        line = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        message = f"{failure}: {type(error).__name__}: {error}{line}.{notes}"
        raise PointLensError(message) from error
    finally:
        sys.argv = argv
