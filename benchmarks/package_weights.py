"""`python -m benchmarks.package_weights CKPT`: ship a checkpoint as `pretrained:NAME`."""

import argparse

import torch

from lightning_modules.checkpoints.loading import WEIGHTS_DIRECTORY, read_checkpoint
from pointlens.utils.atomic import write_atomically


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.package_weights", description=__doc__)
    parser.add_argument("checkpoint")
    content = read_checkpoint(parser.parse_args().checkpoint)
    metadata = content["pointlens"]
    metadata["data"]["init_args"] |= {"root": None, "download": True}
    # Batch-norm statistics are few, and can leave the range of half precision.
    state = {k: v.half() if v.dim() > 1 else v.clone() for k, v in content["state_dict"].items()}
    path = WEIGHTS_DIRECTORY / f"{metadata['architecture']}.ckpt"
    with write_atomically(path) as file:
        keep = {key: content[key] for key in ("epoch", "pytorch-lightning_version")}
        torch.save({"pointlens": metadata, "state_dict": state, **keep}, file)
    print(f"{path}: {path.stat().st_size / 1e6:.1f} MB, from epoch {content['epoch'] + 1}")


if __name__ == "__main__":
    main()
