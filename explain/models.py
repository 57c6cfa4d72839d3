"""Building the classifier and the methods from the options."""

import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from jsonargparse import ArgumentError, ArgumentParser, Namespace

from explainers import Classifier, Detector, Explainer
from explainers.registry import resolve_methods
from lightning_modules.checkpoints.loading import load_checkpoint, resolve_checkpoint_path
from lightning_modules.checkpoints.user_model import import_callable, split_spec
from point_geometry import MIN_POINTS
from pointlens.utils.errors import PointLensError, get_root_message, require
from pointlens.utils.fingerprint import hash_file, record_user_code
from pointlens.utils.import_isolation import add_project_path

_DETECTOR_OPTIONS = ("min_score", "score", "first_label")
_CARD_OPTIONS = ("num_points", "channels", "frame", "block", "grid_size")


@dataclass(frozen=True)
class LoadedModel:
    """A classifier, its recorded dataset settings, and what its results depend on."""

    classifier: Classifier
    data: dict[str, Any] | None
    settings: dict[str, Any]
    source_files: set[Path]


def load_model(options: Namespace, device: torch.device) -> LoadedModel:
    """Load `options.ckpt` onto `device`. The options override the recorded card."""
    require(
        options.num_points is None or options.num_points >= MIN_POINTS,
        f"--num_points is {options.num_points}; the minimum is {MIN_POINTS}.",
    )
    files: set[Path] = set()
    with record_user_code(files):
        checkpoint = load_checkpoint(options.ckpt, options.model, options.model_args, device)
        collate = import_callable(options.collate, device) if options.collate else None
    specs = [split_spec(spec) for spec in (options.model, options.collate) if spec]
    files |= {Path(getattr(sys.modules.get(source), "__file__", source)) for source, _ in specs}
    overrides = {name: options[name] for name in _CARD_OPTIONS}
    overrides |= {"class_names": _read_names(options.class_names), "up_axis": options.model_up}
    card = replace(checkpoint.card, **{k: v for k, v in overrides.items() if v is not None})
    # YAML has no tensors, and a model that takes a list of numbers expects one.
    arguments = {
        name: torch.tensor(value) if isinstance(value, list) else value
        for name, value in options.forward_args.items()
    }
    keywords = {
        name: options[name] for name in ("layout", "batch_size", "output", "half_precision")
    }
    keywords |= {"card": card, "arguments": arguments, "collate": collate}
    box_options = {k: options[k] for k in _DETECTOR_OPTIONS if options[k] is not None}
    is_detector = bool(options.detect or options.box or checkpoint.is_detector)
    require(is_detector or not box_options, f"--{', --'.join(box_options)} needs --detect.")
    classifier = (Detector if is_detector else Classifier)(
        checkpoint.network, **keywords, **box_options
    )
    settings = {
        name: options[name]
        for name in ("layout", "output", "forward_args", "model_args", "half_precision")
    }
    settings |= (
        box_options
        | asdict(replace(card, class_names=None))
        | {
            "checkpoint": hash_file(resolve_checkpoint_path(options.ckpt)),
            "model": [name for _, name in specs],
        }
    )
    return LoadedModel(classifier, checkpoint.data, settings, files)


def load_methods(options: Namespace) -> dict[str, Explainer]:
    """Return the methods of `options` by their names in the results."""
    requested = list(options.methods or (["rank"] if options.input else ["rank", "random"]))
    for index, method in enumerate(requested):
        if not isinstance(method, str) or "." in method:
            add_project_path(Path.cwd())
            requested[index] = instantiate_class(Explainer, method, "a method in --methods")
    methods: dict[str, Any] = resolve_methods(requested)
    for field, value in ("layer", options.layer), ("budget", options.budget):
        if value is not None:
            names = [name for name, method in methods.items() if hasattr(method, field)]
            require(names, f"--{field} is not a setting of {', '.join(methods)}. See --methods.")
            methods |= {name: replace(methods[name], **{field: value}) for name in names}
    return methods


def instantiate_class(base: type, config: Any, description: str) -> Any:
    """Build a subclass of `base` from the `class_path` and `init_args` in `config`."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=base)
    try:
        return parser.instantiate_classes(parser.parse_object({"value": config})).value
    except (ArgumentError, ValueError) as error:
        raise PointLensError(f"Cannot build {description}: {get_root_message(error)}") from error


def _read_names(names: list[str] | None) -> tuple[str, ...] | None:
    if names and len(names) == 1:
        require(Path(names[0]).is_file(), f"--class_names: there is no file {names[0]}.")
        names = Path(names[0]).read_text("utf-8-sig", errors="replace").splitlines()
    return tuple(name.strip() for name in names if name.strip()) if names else None
