"""`python -m benchmarks.tables TABLE`: the papers' tables, at any sample size, resumably."""

import argparse
from pathlib import Path

import torch

from benchmarks.comparison import score_methods, select_correctly_classified
from benchmarks.method_tables import write_class_table, write_gap_table
from benchmarks.smoothing_table import write_smoothing_table
from benchmarks.vanilla import FastVanilla
from datamodules import ModelNet40
from explainers import IGOS, Classifier, Explainer, GradCAM, Random, SmoothRank
from explainers.constants import METHOD_NAMES
from explainers.registry import create_method
from lightning_modules import load_classifier
from lightning_modules.checkpoints.loading import NETWORKS
from pointlens.memory import reuse_freed_memory
from pointlens.utils.errors import exit_on_user_error, require
from smoothing import FLOWS

_ALL_METHODS = {
    name: create_method(name)
    for name in ("smooth_rank", *METHOD_NAMES)
    if name != "multiview"  # it needs an extra and a download
} | {"random_64": Random(anchors=64)}
TABLES: dict[str, dict[str, Explainer]] = {
    "methods": _ALL_METHODS | {"gradcam_signed": GradCAM(rectify=False)},
    "ablation": {
        "igos": IGOS(),
        "igos_no_l1": IGOS(l1=0),
        "igos_no_tv": IGOS(tv=0),
        "igos_no_l1_no_tv": IGOS(l1=0, tv=0),
    },
    "classes": {name: create_method(name) for name in ("igos", "smooth_rank")},
    "panel": _ALL_METHODS | {"smooth_rank_1716": SmoothRank(budget=1716)},
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tables", description=__doc__)
    parser.add_argument("table", choices=["smoothing", *TABLES])
    parser.add_argument("--root", help="ModelNet40 as HDF5 files. Default: download it.")
    parser.add_argument(
        "--shapes",
        type=int,
        default=40,
        help="Size of the class-balanced sample: 200 is five a class.",
    )
    parser.add_argument("--baseline_shapes", type=int, help="For smoothing: the other flows' size.")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--methods", nargs="+", help="Only these rows.")
    parser.add_argument("--weights", type=Path, help="For panel: learning3d's PointNet.")
    parser.add_argument("--device", type=torch.device, default="cpu", help="For the networks.")
    parser.add_argument("--out", type=Path, default=Path("results/tables"))
    with exit_on_user_error():
        reuse_freed_memory()
        make_table(parser.parse_args())


def make_table(options: argparse.Namespace) -> None:
    require(options.shapes >= 1, f"--shapes is {options.shapes}; give 1 or more.")
    data = ModelNet40(options.root)
    data.prepare_data()
    test = data.split("test")
    choices = FLOWS if options.table == "smoothing" else TABLES[options.table]
    names = options.methods or list(choices)
    require(set(names) <= set(choices), f"--methods must be among: {', '.join(choices)}.")
    if options.table == "smoothing":
        sizes = dict.fromkeys(FLOWS, options.baseline_shapes or options.shapes)
        sizes["curvature"] = options.shapes
        write_smoothing_table(
            {flow: test.balanced(sizes[flow]) for flow in names}, options.out / "smoothing"
        )
        return

    samples = {}
    if options.table == "panel":
        require(options.weights, "The panel needs --weights.")
        classifier = Classifier(FastVanilla(options.weights).to(options.device), batch_size=4)
        first_shapes = test.select_per_class(0)
        samples["vanilla"] = (
            classifier,
            select_correctly_classified(classifier, first_shapes, options.shapes),
        )
    else:
        for network in options.networks:
            classifier = Classifier(load_classifier(f"pretrained:{network}").to(options.device))
            samples[network] = (
                classifier,
                select_correctly_classified(classifier, test, options.shapes),
            )
    methods = {name: TABLES[options.table][name] for name in names}
    scores = {}
    for network, (classifier, shapes) in samples.items():
        print(f"{network}: {len(shapes)} shapes of {len(set(shapes.labels))} classes")
        scores[network] = score_methods(
            classifier, shapes, data.class_names, methods, options.out / network
        )
    (write_class_table if options.table == "classes" else write_gap_table)(
        scores, options.out / options.table
    )


if __name__ == "__main__":
    main()
