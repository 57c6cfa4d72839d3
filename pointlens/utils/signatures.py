"""The parameters of a user's function."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from inspect import Parameter
from typing import Any


def get_parameters(function: Callable[..., Any]) -> list[Parameter]:
    """Return the parameters of `function`, leaving undefined annotations unevaluated."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    return list(signature.parameters.values())
