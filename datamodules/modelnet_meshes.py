"""ModelNet10 and ModelNet40 as their original meshes."""

from pathlib import Path
from typing import Any

from datamodules.shape_folder import ShapeFolder
from datamodules.stored_clouds import find_dataset_directory, make_absolute


class ModelNetMeshes(ShapeFolder):
    """`<class>/<train|test>/<name>.off`, sampled once and cached. Z is up."""

    def __init__(self, root: str | Path, classes: list[str] | None = None, **kwargs: Any) -> None:
        """List the meshes.

        Args:
            root: The unpacked ModelNet10 or ModelNet40 directory, or its parent.
            classes: The class directories to use, in label order. Default: all, sorted.
        """
        directory = find_dataset_directory(
            make_absolute(root), "*/test/*.off", "ModelNet10", "ModelNet40"
        )
        super().__init__(root=directory, up="z", classes=classes, test_fraction=0.0, **kwargs)

    def get_source_settings(self) -> dict[str, Any]:
        return {"root": str(self.root), "classes": list(self.class_names)}
