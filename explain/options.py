"""The command's options. This module does not import PyTorch, so `--help` is fast."""

from argparse import HelpFormatter
from functools import partial
from typing import Any, Literal, get_args, get_origin

from jsonargparse import ActionConfigFile, ArgumentParser

from explainers.constants import METHOD_NAMES, OUTPUT_KINDS, PROTOCOLS, Layout, Protocol
from point_geometry.card import Frame
from point_geometry.frames import Axis
from pointlens.utils.tracking import WandbOptions, get_opt_in_defaults

_METAVARS = {
    **dict.fromkeys(["ckpt", "input", "data", "similar_to"], "FILE"),
    **dict.fromkeys(["data.root", "analyse", "gaze", "gaze_saliency", "out", "labels"], "DIR"),
    **dict.fromkeys(["classes", "errors", "target", "versus"], "CLASS"),
    **dict.fromkeys(["draw", "model", "collate", "output", "region", "remove"], "SPEC"),
    **dict.fromkeys(["model_args", "forward_args"], "YAML"),
    **dict.fromkeys(["block", "grid_size", "box", "min_score", "trainer.devices"], "N"),
    **dict.fromkeys(["checks", "protocols"], "NAME"),
}


class _HelpFormatter(HelpFormatter):
    """Omits the type annotations and defaults that jsonargparse's formatter appends."""

    def __init__(self, prog: str, **keywords: Any) -> None:
        super().__init__(prog, max_help_position=30, **keywords)


def build_parser() -> ArgumentParser:
    """Return the parser of `pointlens explain`."""
    parser = ArgumentParser(
        prog="pointlens explain",
        usage="%(prog)s --ckpt CKPT [--input FILE ...] [--methods NAME ...] [--out DIR] [options]",
        description="Show which points a model relies on, and score each heatmap.",
        formatter_class=_HelpFormatter,
    )
    parser.add_argument("--config", action=ActionConfigFile, help="A YAML file of these options.")
    groups = {
        "Model": _add_model_options,
        "Inputs (default: the checkpoint's test set)": _add_input_options,
        "Explanation": _add_explanation_options,
        "Detectors and segmenters": _add_scene_options,
        "Analyses": _add_analysis_options,
        "Output and devices": _add_run_options,
    }
    for title, add_options in groups.items():
        add_options(partial(_add_option, parser.add_argument_group(title)))
    parser.add_class_arguments(WandbOptions, "wandb", default=get_opt_in_defaults())
    return parser


def _add_option(group: Any, name: str, description: str, kind: Any = str, **keywords: Any) -> None:
    typing = {"action": "store_true"} if kind is bool else {"type": kind} if kind else {}
    if kind is not bool:
        choices = "|".join(get_args(kind)) if get_origin(kind) is Literal else ""
        keywords["metavar"] = _METAVARS.get(name[2:]) or choices or ("N" if kind is int else "NAME")
    group.add_argument(name, help=description, **typing, **keywords)


def _add_model_options(add: partial[None]) -> None:
    # With no type, a config file may give one checkpoint without a list.
    add("--ckpt", "A file or pretrained:NAME. Two are compared.", None, nargs="+")
    add("--model", "Your own class, as file.py:Class or package.module:Class.")
    add("--model_args", "Its arguments, such as '{k: 20}'.", dict[str, Any], default={})
    add("--class_names", "The names in output order, or a file with one per line.", nargs="+")
    add("--num_points", "Points to sample. Default: as recorded; else all, or 1024 of a mesh.", int)
    add("--model_up", "The up axis of the training data, if it is not recorded.", Axis)
    add("--channels", "Columns after x y z: normal, colour, intensity or any field.", nargs="+")
    add("--frame", "unit centres and scales each cloud; given keeps its coordinates.", Frame)
    add("--block", "The width of the column that a scene segmenter takes.", float)
    add("--grid_size", "The voxel size of the pointcept layout.", float)
    add("--layout", "The model's input convention. Default: detected.", Layout)
    add("--collate", "file.py:function, from a PointBatch to the model's arguments.")
    add("--forward_args", "Further arguments of forward.", dict[str, Any], default={})
    add("--output", f"KIND, an entry's KEY, or KEY:KIND. Kinds: {', '.join(OUTPUT_KINDS)}.")
    add("--half_precision", "Search in half precision, if it matches float32.", bool)
    add("--batch_size", "The maximum number of clouds per call. Default: by device.", int)


def _add_input_options(add: partial[None]) -> None:
    add("--input", "Shape files, or directories of them.", nargs="+")
    add("--up", "The up axis of those files. Default: the format's convention.", Axis)
    add("--data", "A YAML file that describes another dataset.", dest="data_config")
    add("--data.root", "The dataset's directory.", dest="data_root")
    add("--limit", "The size of the class-balanced test sample. Default: 40.", int, default=40)
    add("--all", "Use the whole test set.", bool)
    add("--classes", "Only shapes of these classes; predicted ones if unlabelled.", nargs="+")
    add("--errors", "Only misclassified shapes: all, of class TRUE, or TRUE PREDICTED.", nargs="*")
    add("--parts", "The files have part labels. Part names may follow.", nargs="*")


def _add_explanation_options(add: partial[None]) -> None:
    methods = f"{', '.join(METHOD_NAMES)}, or '{{class_path: ..., init_args: ...}}'."
    default = "Default: rank, and also random on a test set."
    add("--methods", f"{methods} {default}", dict[str, Any] | str, nargs="+")
    add(
        "--budget",
        "rank's forward passes. Default: 400 to 960 a shape, as needed; 200 a scan.",
        int,
    )
    add("--layer", "The module that gradcam and fbi read. Default: the last per-point one.")
    add("--target", "A class name or index, or an output column. Default: the prediction.")
    add("--versus", "Contrast the target with this class, in a signed map.")
    add("--similar_to", "For an encoder: a shape file, or a vector in a .npy file.")
    add(
        "--protocols",
        f"How to score: {', '.join(PROTOCOLS)}. Default: both; none skips it.",
        Protocol,
        nargs="*",
        default=list(PROTOCOLS),
    )
    add("--seed", "The random seed, which is combined with each shape. Default: 0.", int, default=0)


def _add_scene_options(add: partial[None]) -> None:
    scores = Literal["confidence", "centre", "size", "heading"]
    add("--detect", "The model returns boxes: explain every detection.", bool)
    add("--box", "Explain the object at X Y Z L W H HEADING, of class --target.", float, nargs=7)
    add("--labels", "Ground truth, to find hits, false positives, misses and wrong segments.")
    add("--min_score", "The lowest confidence that counts as a detection. Default: 0.5.", float)
    add("--score", "The property of a box to explain. Default: confidence.", scores)
    add("--first_label", "The label of the first class. Default: 1 for OpenPCDet, else 0.", int)
    add("--region", "For a segmenter: a predicted CLASS, or a ball X Y Z RADIUS.", nargs="+")
    add("--interior", "Let the map cover the region's own points too.", bool)


def _add_analysis_options(add: partial[None]) -> None:
    checks = Literal["weights", "stability", "localisation"]
    add(
        "--checks",
        "Checks of the methods: weights, stability, localisation.",
        checks,
        nargs="+",
        default=[],
    )
    add("--robustness", "Measure accuracy under scanner corruptions. Needs labels.", bool)
    add("--training_data", "List influential training shapes, and likely wrong labels.", bool)
    add(
        "--remove", "Score without a region: X Y Z RADIUS, a box, a part or a .npy mask.", nargs="+"
    )
    add("--analyse", "Only recompute the findings of this result directory.")
    add("--gaze", "Only compare the methods with the gaze data in this directory.")
    add("--gaze_visibility", "Exclude the vertices that are hidden in a view.", bool)
    add("--gaze_saliency", "Directories of other tools' maps.", nargs="+", default=[])


def _add_run_options(add: partial[None]) -> None:
    accelerators = Literal["auto", "cpu", "gpu", "cuda", "mps"]
    add("--out", "The result directory; an earlier run resumes. Default: a new one in results/.")
    add("--draw", "Only draw stored results: DIR, then any shape names.", nargs="+")
    add("--colormap", "A Matplotlib colour map, such as jet.")
    add("--fill-cache", "Only cache the smoothing pyramids, for later runs.", bool)
    add("--trainer.accelerator", "auto prefers CUDA.", accelerators, default="auto")
    add("--trainer.devices", "Per node. Default: 1, or the launcher's.", int | list[int] | str)
    add("--trainer.num_nodes", "Default: 1, or the launcher's.", int)
    add("--trainer.strategy", "Both shard the shapes.", Literal["auto", "ddp"], default="auto")
