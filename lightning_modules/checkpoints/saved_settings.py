"""The settings that third-party checkpoints store beside their weights."""

import re
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from lightning_modules.checkpoints.state_dicts import extract_state_dict

OPTION_NAMES = ("args", "opt", "opts", "options", "cfg", "config", "hparams")
"""Common names of the object that holds all the options of a training script."""
_MODEL_SECTIONS = ("model", "net", "network", "model_args", "model_kwargs", "init_args")
_CLASS_NAME_KEYS = ("class_names", "classes", "class_to_idx", "idx_to_class", "id2label")
_POINT_COUNT_KEYS = ("num_points", "num_point", "npoints", "n_points")
_OBJECTIVE_KEY = re.compile(r"loss(_\w+)?|criterion|task|problem_type|multi_?label|num_class(es)?")
_SIZE_KEY = re.compile(r"(class|classes|points?|channels?|dims?|^k)$")


@dataclass(frozen=True)
class SavedSettings:
    keywords: dict[str, Any]
    """Lightning's hyperparameters, which are constructor arguments."""
    flat: dict[str, Any]
    """`keywords` and the training script's options, most of which the model does not take."""
    sizes: dict[str, int]
    """Class, point and channel counts at the checkpoint's top level or under `meta`."""


def extract_settings(content: Mapping[str, Any]) -> SavedSettings:
    """Return the settings in the checkpoint dictionary `content`."""
    # LightningCLI adds `_class_path` and `_instantiator`, which name code and are never followed.
    keywords = to_options_dict(content.get("hyper_parameters")) or {}
    keywords = {key: value for key, value in keywords.items() if not key.startswith("_")}
    flat: dict[str, Any] = {}
    for container in content, keywords:
        for key, value in container.items():
            if is_options_object(key, value):
                flat |= to_options_dict(value) or {}
    sizes = {
        key: value
        for key, value in _get_metadata(content).items()
        if type(value) is int and _SIZE_KEY.search(key)
    }
    return SavedSettings(keywords, _flatten_sections(flat | keywords) | keywords, sizes)


def extract_card_fields(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `ModelCard` fields that the checkpoint dictionary `content` records."""
    saved = _get_metadata(content) | extract_settings(content).flat
    saved = {key.lower(): value for key, value in saved.items()}
    candidates = {
        "class_names": (_parse_class_names(saved.get(key)) for key in _CLASS_NAME_KEYS),
        "num_points": (saved[key] for key in _POINT_COUNT_KEYS if type(saved.get(key)) is int),
    }
    fields = {name: next(filter(None, values), None) for name, values in candidates.items()}
    return {name: value for name, value in fields.items() if value}


def extract_objective(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return the saved settings that show what the model's output means, such as its loss."""
    saved = _get_metadata(content) | extract_settings(content).flat
    objective = {key: value for key, value in saved.items() if _OBJECTIVE_KEY.fullmatch(key)}
    if any(key.endswith(".pos_weight") for key in extract_state_dict(content, "The file")):
        objective["loss"] = "BCEWithLogitsLoss"
    return objective


def _get_metadata(content: Mapping[str, Any]) -> dict[str, Any]:
    return (to_options_dict(content.get("meta")) or {}) | (to_options_dict(content) or {})


def _parse_class_names(value: object) -> tuple[str, ...] | None:
    """Read a sequence of names, or a mapping between names and the indices 0 to n - 1."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(value, Mapping):
        by_index = {
            str(k if isinstance(v, str) else v): v if isinstance(v, str) else k
            for k, v in value.items()
        }
        value = [by_index.get(str(index)) for index in range(len(value))]
    names = list(value) if isinstance(value, list | tuple) else []
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else None


def _flatten_sections(options: dict[str, Any]) -> dict[str, Any]:
    """Copy the entries of a config's model section to the top level."""
    for name in _MODEL_SECTIONS:
        if section := to_options_dict(options.get(name)):
            options = options | _flatten_sections(section)
    return options


def is_options_object(name: str, value: object) -> bool:
    """Return whether `value`, stored under `name`, is a container of options."""
    return name in OPTION_NAMES or isinstance(value, Namespace | SimpleNamespace)


def to_options_dict(value: object) -> dict[str, Any] | None:
    """Return the entries of a namespace or a mapping, or None for any other `value`."""
    if isinstance(value, Namespace | SimpleNamespace):
        value = vars(value)
    if not isinstance(value, Mapping):
        return None
    return {str(k): np.asarray(v) if isinstance(v, np.ndarray) else v for k, v in value.items()}
