"""Loading classifiers from checkpoints, without executing code from the file."""

import os
import pickle
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lightning_modules.checkpoints import published
from lightning_modules.checkpoints.safe_globals import allow_safe_globals
from lightning_modules.checkpoints.saved_settings import (
    extract_card_fields,
    extract_objective,
    extract_settings,
)
from lightning_modules.checkpoints.state_dicts import (
    extract_state_dict,
    format_layer_names,
    load_weights,
)
from lightning_modules.checkpoints.user_model import build_user_model
from lightning_modules.networks import DGCNN, PointConv, PointNet
from point_geometry.card import DEFAULT_POINT_COUNT, ModelCard
from point_geometry.cloud import NORMAL
from point_geometry.network import PointNetwork
from pointlens.utils.errors import PointLensError, require

FORMAT_VERSION = 1
NETWORKS: dict[str, Callable[..., PointNetwork]] = {
    "pointnet": PointNet,
    "dgcnn": DGCNN,
    "pointconv": PointConv,
}
PRETRAINED = "pretrained:"
WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
NEIGHBOUR_KEYS = ("k", "num_neighbors", "num_neighbours")
"""Names under which DGCNN's k is saved, by priority."""
_MODEL_HINT = 'Name its class with `model="my_file.py:MyNet"`.'


@dataclass(frozen=True)
class Checkpoint:
    """A network in eval mode, its card, and the settings of its dataset if they are recorded."""

    network: nn.Module
    card: ModelCard
    data: dict[str, Any] | None = None
    is_detector: bool = False


def load_classifier(path: str | os.PathLike[str], model: str | None = None, **settings: Any) -> Any:
    """Load a network from a checkpoint.

    Args:
        path: A PointLens checkpoint, a state dict, or `pretrained:NAME`.
        model: Your own class, or a function that returns the model, as `file.py:Name` or
            `module:Name`. PointLens checkpoints and published PointNet, DGCNN and PointConv
            weights do not need it.
        **settings: Arguments of `model`, which override those saved in the checkpoint. Without
            `model`: `k`, DGCNN's neighbour count, and `channels`, the columns after x, y and z.

    Returns:
        The module, in eval mode on the CPU. Built-in networks map `(B, N, 3 + C)` to logits.
    """
    return load_checkpoint(path, model, settings, torch.device("cpu")).network


def load_checkpoint(
    path: str | os.PathLike[str], model: str | None, settings: dict[str, Any], device: torch.device
) -> Checkpoint:
    """Load a network onto `device` as `load_classifier` does, with the checkpoint's metadata."""
    content = read_checkpoint(path)
    if model:
        user_model = build_user_model(model, content, path, settings, device)
        vars(user_model).setdefault("saved_objective", extract_objective(content))
        return _attach_card(user_model.to(device), extract_card_fields(content))
    if content.get("pointlens_model") == "pillar_detector":
        from lightning_modules.detector import PillarDetector  # imports Lightning

        detector = PillarDetector(**extract_settings(content).keywords | settings).eval()
        load_weights(detector, extract_state_dict(content, path), path, "PillarDetector")
        return Checkpoint(detector.to(device), detector.card, is_detector=True)
    state, stored = extract_state_dict(content, path), content.get("pointlens")
    try:
        if stored is None:
            network = _load_published(state, extract_settings(content).flat, settings, path)
            fields = extract_card_fields(content)
            fields.setdefault("num_points", DEFAULT_POINT_COUNT)
            network.card = ModelCard(channels=network.channels, frame="unit", **fields)
            return Checkpoint(network.to(device), network.card)
        check_format_version(stored, str(path))
        architecture, names = stored["architecture"], tuple(stored["class_names"])
        saved = stored["network"] | {"channels": stored.get("channels", ())}
        network = _build_network(architecture, len(names), saved, settings)
        load_weights(network, state, path, architecture)
        network.card = ModelCard(
            names, stored["num_points"], stored["up_axis"], network.channels, "unit"
        )
        return Checkpoint(network.to(device), network.card, stored["data"])
    except (KeyError, TypeError, RuntimeError) as error:
        raise PointLensError(
            f"The weights in {path} do not fit the network they resemble: {str(error)[:300]}. "
            + _MODEL_HINT
        ) from error


def _attach_card(network: Any, fields: dict[str, Any]) -> Checkpoint:
    """Give `network` a card with the recorded `fields`, unless it has a `card` attribute."""
    if fields and not hasattr(network, "card"):
        network.card = ModelCard(**fields)
    card = getattr(network, "card", None)
    return Checkpoint(network, card if isinstance(card, ModelCard) else ModelCard(**fields))


def check_format_version(stored: Mapping[str, Any], name: str) -> None:
    """Reject the metadata `stored` of checkpoint `name` if a newer PointLens wrote it."""
    version = stored.get("format_version", FORMAT_VERSION)
    require(
        version <= FORMAT_VERSION,
        f"{name} has format version {version}, but this PointLens reads up to {FORMAT_VERSION}. "
        "Upgrade PointLens.",
    )


def resolve_checkpoint_path(path: str | os.PathLike[str]) -> Path:
    """Return the existing file that `path`, which may be `pretrained:NAME`, refers to."""
    name = os.fspath(path)
    if name.startswith(PRETRAINED):
        shipped = {
            PRETRAINED + file.stem: file for file in sorted(WEIGHTS_DIRECTORY.glob("*.ckpt"))
        }
        require(name in shipped, f"There is no {name}. Choose from {', '.join(shipped)}.")
        return shipped[name]
    require(
        Path(name).is_file(),
        f"There is no checkpoint file at {name}. A training run saves "
        "checkpoints/best.ckpt; or try pretrained:dgcnn.",
    )
    return Path(name)


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a `torch.save` file, rejecting anything but tensors and plain data."""
    with resolve_checkpoint_path(path).open("rb") as file:
        require(
            not file.read(64).startswith(b"version https://git-lfs"),
            f"{path} is a Git LFS pointer, not the weights. Fetch them with `git lfs pull`.",
        )
        file.seek(0)
        try:
            with allow_safe_globals():
                content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # damaged pickles and archives fail in every way there is
            rejected = re.search(r"GLOBAL (\S+)|but got <class '(.+?)'>", str(error))
            if isinstance(error, pickle.UnpicklingError) and rejected:
                raise PointLensError(
                    f"{path} contains pickled Python objects ({rejected[1] or rejected[2]}), which "
                    "could run code, so it is not loaded. "
                    "Save the weights alone: torch.save(model.state_dict(), path)."
                ) from error
            require(
                "TorchScript" not in str(error),
                f"{path} is TorchScript, which is code. If you trust it, load it with "
                "torch.jit.load and pass the model to explain().",
            )
            raise PointLensError(
                f"{path} is truncated or is not a PyTorch checkpoint. Copy or download it again."
            ) from error
    require(isinstance(content, dict), f"{path} contains no state dict.")
    return content


def _load_published(
    state: dict[str, Tensor], saved: dict[str, Any], provided: dict[str, Any], path: object
) -> PointNetwork:
    detected = published.detect_architecture(state)
    if detected is None:
        raise PointLensError(
            f"{path} is not a PointLens checkpoint, nor a published PointNet, DGCNN or "
            f"PointConv. {_MODEL_HINT}"
        )
    architecture, state, unexpected = detected
    require(
        not unexpected,
        f"{path} has layers that the published {architecture} lacks: "
        f"{format_layer_names(unexpected)}. Without them it is another model. {_MODEL_HINT}",
    )
    state = published.convert_state_dict(state, published.IMPLEMENTATIONS[architecture])
    settings: dict[str, Any] = {}
    if architecture == "dgcnn":
        columns = state["edges.0.weight"].shape[1] // 2
        require(
            columns == 3,
            f"The DGCNN in {path} takes {columns} columns a point, and its weights do not show "
            f"which of them its k-NN uses. {_MODEL_HINT}",
        )
        settings["width"] = len(state["embedding.weight"])
        if counts := [saved[key] for key in NEIGHBOUR_KEYS if saved.get(key) is not None]:
            settings["k"] = counts[0]
    else:
        first = "first" if architecture == "pointnet" else "stages.0.first"
        columns = state[f"{first}.weight"].shape[1]
        settings["channels"] = (NORMAL,) if columns == 6 else ()
    network = _build_network(architecture, len(state["head.output.bias"]), settings, provided)
    require(
        network.columns == columns,
        f"The model in {path} takes {columns} columns a point, but x, y, z and the channels "
        f"{list(network.channels)} make {network.columns}. Name its channels, as in "
        '`load_classifier(path, channels=["normal", "colour"])`.',
    )
    network.load_state_dict(state)
    return network


def _build_network(
    architecture: str, class_count: int, settings: dict[str, Any], provided: dict[str, Any]
) -> PointNetwork:
    allowed = ["channels", "k"] if architecture == "dgcnn" else ["channels"]
    require(
        provided.keys() <= set(allowed),
        f"Cannot set {', '.join(key for key in provided if key not in allowed)}: a {architecture} "
        f"checkpoint takes only {' and '.join(allowed)}. For your own class, pass `model=...`.",
    )
    with torch.random.fork_rng(devices=[]):  # initialisation must not advance the caller's RNG
        return NETWORKS[architecture](class_count, **settings | provided).eval()
