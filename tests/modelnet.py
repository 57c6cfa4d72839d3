import h5py
import numpy as np

from datamodules import ModelNet40


def write_modelnet(directory):
    """Write four random shapes a split in the layout of ModelNet40's HDF5 release."""
    directory.mkdir()
    (directory / "shape_names.txt").write_text("\n".join(ModelNet40.class_names))
    for split in "train", "test":
        (directory / f"{split}_files.txt").write_text(f"data/old/ply_data_{split}0.h5\n")
        with h5py.File(directory / f"ply_data_{split}0.h5", "w") as file:
            file["data"] = np.random.default_rng(0).normal(size=(4, 2048, 3)).astype("f")
            file["label"] = np.array([[0], [0], [1], [1]])
    return directory
