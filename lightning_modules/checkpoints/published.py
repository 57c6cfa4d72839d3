"""State dicts of the three widely used implementations, converted to the built-in networks."""

from collections.abc import Mapping

from torch import Tensor

from lightning_modules.checkpoints.state_dicts import match_keys

State = Mapping[str, Tensor]
Layers = dict[str, tuple[str, str | None]]
"""Built-in layer name to the published linear layer and its optional batch norm."""

NORM_ENTRIES = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")


def map_head_layers(target: str, linear: str, norm: str, first_norm: int) -> Layers:
    return {
        f"{target}.hidden.0": (f"{linear}1", f"{norm}{first_norm}"),
        f"{target}.hidden.1": (f"{linear}2", f"{norm}{first_norm + 1}"),
        f"{target}.output": (f"{linear}3", None),
    }


def map_convolution_layers(target: list[str], source: str) -> Layers:
    return {name: (f"{source}.conv{i}", f"{source}.bn{i}") for i, name in enumerate(target, 1)}


def _map_pointnet() -> Layers:
    layers = map_convolution_layers(["first", "second", "pooled"], "feat") | map_head_layers(
        "head", "fc", "bn", 1
    )
    for target, source in {"input_transform": "feat.stn", "feature_transform": "feat.fstn"}.items():
        layers |= map_convolution_layers(
            [f"{target}.trunk.0", f"{target}.trunk.1", f"{target}.pooled"], source
        )
        layers |= map_head_layers(f"{target}.head", f"{source}.fc", f"{source}.bn", 4)
    return layers


def _map_dgcnn() -> Layers:
    names = ["edges.0", "edges.1", "edges.2", "edges.3", "embedding"]
    layers: Layers = {name: (f"conv{i}.0", f"conv{i}.1") for i, name in enumerate(names, 1)}
    return layers | map_head_layers("head", "linear", "bn", 6)


def _map_pointconv() -> Layers:
    layers = map_head_layers("head", "fc", "bn", 1)
    for target, source in {"stages.0": "sa1", "stages.1": "sa2", "whole": "sa3"}.items():
        layers[f"{target}.output"] = f"{source}.linear", f"{source}.bn_linear"
        for i, layer in enumerate(["first", "rest.0", "rest.1"]):
            nets = {layer: "", f"weight_net.{i}": ".weightnet", f"density_net.{i}": ".densitynet"}
            for name, net in nets.items():
                prefix = source + net
                layers[f"{target}.{name}"] = f"{prefix}.mlp_convs.{i}", f"{prefix}.mlp_bns.{i}"
    return layers


IMPLEMENTATIONS = {
    "pointnet": _map_pointnet(),
    "dgcnn": _map_dgcnn(),
    "pointconv": _map_pointconv(),
}
ALIASES = {"dgcnn": {f"bn{i}" for i in range(1, 6)}}
"""Duplicate keys in published state dicts: `bnN` is `convN.1`."""


def detect_architecture(state: State) -> tuple[str, dict[str, Tensor], list[str]] | None:
    """Return the architecture that `state` matches, its weights, and the unexpected keys."""
    for architecture, layers in IMPLEMENTATIONS.items():
        source = {name for pair in layers.values() for name in pair if name}
        names = source | ALIASES.get(architecture, set())
        matched, unexpected = match_keys(
            state, [f"{n}.{entry}" for n in names for entry in NORM_ENTRIES]
        )
        if all(f"{name}.weight" in matched for name in source):
            return architecture, matched, unexpected
    return None


def convert_state_dict(state: State, layers: Layers) -> dict[str, Tensor]:
    """Rename the keys of `state`, folding each bias before a batch norm into its running mean."""
    converted = {}
    for name, (linear, norm) in layers.items():
        converted[f"{name}.weight"] = state[f"{linear}.weight"].flatten(1)
        bias = state.get(f"{linear}.bias")
        if norm is None:
            converted[f"{name}.bias"] = state[f"{linear}.bias"]
            continue
        for entry in NORM_ENTRIES:
            if f"{norm}.{entry}" in state:
                converted[f"{name}.norm.{entry}"] = state[f"{norm}.{entry}"]
        if bias is not None:
            converted[f"{name}.norm.running_mean"] = state[f"{norm}.running_mean"] - bias
    return converted
