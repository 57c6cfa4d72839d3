"""Extracting a state dict from a checkpoint, and matching its keys to a model's."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from pointlens.utils.errors import PointLensError, require

STATE_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net")
_WRAPPERS = ("module", "_orig_mod")  # DataParallel and torch.compile, at any depth
# A loss's class weights and a profiler's counters do not affect predictions.
_IGNORED_KEYS = re.compile(r"^(\w+_)?(loss|criterion)\w*\.|(^|\.)total_(ops|params)$")
_MAX_LISTED_LAYERS = 8


def extract_state_dict(content: Mapping[str, Any], path: object) -> dict[str, Tensor]:
    """Return the weights at the top level of `content` or under one of `STATE_KEYS`."""
    state = _find_weights(content)
    require(
        state, f"{path} contains no weights, at the top level or under {', '.join(STATE_KEYS)}."
    )
    return state


def match_keys(
    state: Mapping[str, Tensor], expected: Collection[str]
) -> tuple[dict[str, Tensor], list[str]]:
    """Match `state` to the `expected` keys, removing the prefix that matches the most keys.

    Returns:
        The matched entries under their expected keys, and the unexpected keys.
    """
    exact, names = set(expected), {_split_key(key): key for key in expected}
    paths = {key: _split_key(key) for key in state}
    prefixes = Counter(p[:i] for p in paths.values() for i in range(len(p)) if p[i:] in names)
    prefix = max(prefixes, key=lambda p: (prefixes[p], -len(p)), default=())
    matched, unexpected = {}, []
    for key, path in paths.items():
        name = names.get(path[len(prefix) :]) if path[: len(prefix)] == prefix else None
        if not prefix and key in exact:
            name = key
        if name is not None and name not in matched:
            matched[name] = state[key]
        elif not _IGNORED_KEYS.search(".".join(path).removeprefix(".".join(prefix) + ".")):
            unexpected.append(key)
    return matched, unexpected


def load_weights(network: nn.Module, state: Mapping[str, Tensor], path: object, name: str) -> None:
    """Load `state` into `network` strictly. `path` and `name` identify them in errors."""
    matched, unexpected = match_keys(state, network.state_dict().keys())
    prefix = f"The weights in {path} do not fit {name}:"
    try:
        missing = network.load_state_dict(matched, strict=False).missing_keys
    except RuntimeError as error:
        causes = [line.strip() for line in str(error).splitlines()[1:]] or [str(error)]
        raise PointLensError(f"{prefix} {causes[0]}") from error
    differences = [
        f"{label} {format_layer_names(keys)}"
        for label, keys in (("only the file has", unexpected), ("only the model has", missing))
        if keys
    ]
    require(not differences, f"{prefix} {'; '.join(differences)}.")


def format_layer_names(keys: Iterable[str]) -> str:
    """Return the names of the layers that own `keys`, abbreviated for a message."""
    layers = list(dict.fromkeys(key.rpartition(".")[0] or key for key in keys))
    omitted = len(layers) - _MAX_LISTED_LAYERS
    return ", ".join(layers[:_MAX_LISTED_LAYERS]) + (f" and {omitted} more" if omitted > 0 else "")


def _find_weights(content: Mapping[str, Any]) -> dict[str, Tensor]:
    for key in STATE_KEYS:
        if isinstance(content.get(key), Mapping) and (state := _find_weights(content[key])):
            return state
    return {
        str(key): value
        for key, value in content.items()
        if isinstance(value, Tensor) or str(key).endswith("_extra_state")
    }


def _split_key(key: str) -> tuple[str, ...]:
    return tuple(part for part in key.split(".") if part not in _WRAPPERS)
