"""`python -m smoothing FILE`: write a shape's smoothing levels as files and a figure."""

import argparse
from pathlib import Path

from point_geometry.frames import AXES
from pointlens.utils.directories import create_unique_directory
from pointlens.utils.errors import exit_on_user_error, require


def main() -> None:
    parser = argparse.ArgumentParser(
        "pointlens smooth", description="Smooth a shape, level by level."
    )
    parser.add_argument("file", type=Path, help="A mesh or a point cloud.")
    parser.add_argument(
        "--out", type=Path, help="An empty directory. Default: a new one in results/."
    )
    parser.add_argument("--num_points", type=int, default=1024, help="Points to sample (1024).")
    parser.add_argument(
        "--flow", choices=["curvature", "taubin", "mesh", "quadric"], default="curvature"
    )
    parser.add_argument("--up", choices=AXES, help="For the picture. Default: the format's.")
    parser.add_argument("--seed", type=int, default=0, help="For the sample.")
    with exit_on_user_error():
        write_levels(parser.parse_args())


def write_levels(options: argparse.Namespace) -> None:
    """Smooth `options.file`, and write its levels."""
    import numpy as np

    from point_geometry import read_shape, sample_shape
    from pointlens.utils.atomic import write_atomically
    from saliency_reports.figures.strips import save_smoothing_sequence
    from saliency_reports.storage.ply import write_ply
    from smoothing.metrics import min_max_ratio
    from smoothing.pyramid import build_pyramid
    from smoothing.registry import FLOWS

    require(options.seed >= 0, f"--seed is {options.seed}; give 0 or more.")
    require(
        not (options.out and any(options.out.glob("level*"))),
        f"{options.out} already contains levels. Use another directory.",
    )
    shape = read_shape(options.file)
    sampled = sample_shape(shape, options.num_points, up=None, model_up=None, seed=options.seed)
    levels = build_pyramid(sampled.source_points, FLOWS[options.flow])[0].numpy()
    out = options.out or create_unique_directory(Path("results"), f"{options.file.stem}-smoothed")
    for index, level in enumerate(levels):
        write_ply(out / f"level_{index:02}.ply", level)
    with write_atomically(out / "levels.npy") as file:
        np.save(file, levels)
    save_smoothing_sequence(levels - levels[0].mean(0), options.up or shape.up, out / "levels")
    print(f"Min-max ratio: {min_max_ratio(levels[0]):.2f} to {min_max_ratio(levels[-1]):.2f}")
    print(f"Levels: {out}\nPicture: {out / 'levels.png'}")


if __name__ == "__main__":
    main()
