"""`python -m benchmarks`: every speed figure, beside its baseline in the same run."""

import argparse

import torch

from benchmarks import callback_speed, feature_speed, geometry_speed, interface_speed, network_speed
from pointlens.memory import reuse_freed_memory

SECTIONS = {
    "library": interface_speed.benchmark_library,
    "callback": callback_speed.benchmark_callback,
    "smoothing": geometry_speed.benchmark_smoothing,
    "searches": geometry_speed.benchmark_searches,
    "gradients": network_speed.benchmark_gradients,
    "training": network_speed.benchmark_training,
    "saving": interface_speed.benchmark_saving,
    "commands": interface_speed.benchmark_commands,
    "features": feature_speed.benchmark_features,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for name in options.only:
        if name != "library":  # as the commands do; the baselines gain from it too
            reuse_freed_memory()
        SECTIONS[name](options.device)


if __name__ == "__main__":
    main()
