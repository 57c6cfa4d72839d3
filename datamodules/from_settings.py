"""Rebuilding a dataset from the settings in a checkpoint."""

from pathlib import Path
from typing import Any

from datamodules.augmentation import Augmentation
from datamodules.base import ShapeDataModule
from datamodules.generated import GeneratedShapes
from datamodules.modelnet40 import ModelNet40
from datamodules.modelnet_meshes import ModelNetMeshes
from datamodules.modelnet_resampled import ModelNetResampled
from datamodules.scanobjectnn import ScanObjectNN
from datamodules.shape_folder import ShapeFolder
from pointlens.utils.errors import PointLensError, require

# Checkpoints are untrusted, so their class path is looked up here and never imported.
_BUILTIN_CLASSES: dict[str, type[ShapeDataModule]] = {
    dataset.get_class_path(): dataset
    for dataset in (
        GeneratedShapes,
        ModelNet40,
        ModelNetMeshes,
        ModelNetResampled,
        ScanObjectNN,
        ShapeFolder,
    )
}
_CONFIG_HINT = "Describe the dataset in a YAML file and pass `--data CONFIG.yaml`."


def load_datamodule(settings: dict[str, Any], root: str | Path | None = None) -> ShapeDataModule:
    """Rebuild a built-in dataset from a checkpoint's settings.

    Args:
        settings: The result of `ShapeDataModule.get_settings`.
        root: Replaces the stored dataset directory.

    Returns:
        The dataset, with the checkpoint's split.
    """
    class_path = str(settings.get("class_path"))
    require(
        class_path in _BUILTIN_CLASSES,
        f"The checkpoint's dataset, {class_path}, needs code from outside PointLens, which a "
        f"checkpoint may not run. {_CONFIG_HINT}",
    )
    try:
        arguments = dict(settings["init_args"])
        if root is not None:
            require("root" in arguments, f"{class_path} reads no files, so give it no root.")
            arguments["root"] = root
        options = arguments.pop("augmentation")
        augmentation = Augmentation(**options | {"scale": tuple(options["scale"])})
        data = _BUILTIN_CLASSES[class_path](augmentation=augmentation, **arguments)
        data.restore_split(settings)
        return data
    except (KeyError, TypeError) as error:
        raise PointLensError(
            f"This version cannot read the checkpoint's data settings ({error}). {_CONFIG_HINT}"
        ) from error
