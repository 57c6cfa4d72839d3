"""Listing the inputs that the options select, for lazy loading."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml
from jsonargparse import Namespace

import datamodules
from explain.models import LoadedModel, instantiate_class
from explainers import Classifier, Detector, ModelCard
from explainers.inputs.filtering import SampleFilter
from explainers.inputs.loading import open_samples
from explainers.inputs.sample import LazySample, Sample
from explainers.targets import ClassTarget, Target, Versus
from lightning_modules.checkpoints.loading import read_checkpoint, resolve_checkpoint_path
from point_geometry import find_shape_files
from point_geometry.files.folders import infer_class_labels
from point_geometry.files.formats import get_default_up_axis, list_source_files
from pointlens.utils.errors import PointLensError, require
from pointlens.utils.fingerprint import hash_file
from pointlens.utils.import_isolation import isolate_imports
from saliency_reports import ResultFolder

if TYPE_CHECKING:  # brings in Lightning, which files do not need
    from datamodules import ShapeDataModule, ShapeSet


def _list_file_inputs(
    options: Namespace, classifier: Classifier, target: Target | None
) -> list[LazySample]:
    has_dataset = options.data_config or options.data_root
    require(options.training_data or not has_dataset, "Give --input or a dataset, not both.")
    paths = find_shape_files(options.input)
    classes = infer_class_labels(paths, classifier.adapter.class_names or ())
    is_scene = options.region or options.labels or isinstance(classifier, Detector)
    # Unless all files have a class, a directory is named like one only by chance.
    is_labelled = not is_scene and None not in classes
    require(
        is_labelled or (options.errors is None and not options.robustness),
        "--errors and --robustness need labels: a dataset, or one directory of files per class.",
    )
    labels: Any = classes if is_labelled else options.labels and Path(options.labels)
    settings = options.up, options.seed, options.parts is not None
    inputs = open_samples(classifier, paths, target, labels, *settings)
    for index, path in enumerate(paths):
        label = classes[index] if is_labelled else labels and _hash_labels(labels, path.stem)
        fingerprint = f"{_hash_content(path)} {options.up or get_default_up_axis(path)} {label}"
        inputs[index] = replace(inputs[index], fingerprint=fingerprint)
    return inputs


def _hash_labels(labels: Path, stem: str) -> str:
    """Hash the label and calibration files of the scan `stem`."""
    directories = (
        labels,
        labels / "label_2",
        labels / "labels",
        labels / "calib",
        labels / "../calib",
    )
    files = [labels, *(d / f"{stem}{s}" for d in directories for s in (".txt", ".label", ".npy"))]
    return " ".join(hash_file(file) for file in files if file.is_file())


def _hash_content(path: Path) -> str:
    try:
        return " ".join(map(hash_file, list_source_files(path))) if path.is_file() else "missing"
    except OSError:  # reported when the file is read, as that file's failure alone
        return "unreadable"


@isolate_imports()
def open_dataset(options: Namespace, model: LoadedModel) -> ShapeDataModule:
    """Open the dataset, and use its class names if the model's card has none."""
    require(options.input or not options.up, "--up is for --input files; a dataset has an axis.")
    if options.data_config:
        sys.path.append(str(Path.cwd()))  # for a dataset class of the user's
        data = _load_data_config(Path(options.data_config), options.data_root)
    elif model.data:
        data = datamodules.load_datamodule(model.data, options.data_root)
    else:
        require(
            options.data_root,
            "This checkpoint records no dataset. Pass --input FILES, --data.root for ModelNet40, "
            "or --data CONFIG.yaml.",
        )
        data = datamodules.ModelNet40(options.data_root)
    from lightning_modules.classifier import restore_checkpoint_split  # brings in Lightning

    restore_checkpoint_split(
        data, read_checkpoint(options.ckpt), resolve_checkpoint_path(options.ckpt)
    )
    card = model.classifier.card or ModelCard()
    data.num_points = max(data.num_points, card.num_points or 0)  # instead of repeating points
    if not (options.similar_to or model.classifier.returns_values):
        model.classifier.adapter.card = replace(
            card, class_names=card.class_names or data.class_names
        )
    return data


def _load_data_config(path: Path, root: str | None) -> ShapeDataModule:
    """Build the dataset of a training config, or of a file with only its `data` section."""
    try:
        content = yaml.safe_load(path.read_bytes())
        section = dict(content.get("data", content))
    except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
        raise PointLensError(f"{path} does not describe a dataset: {error}") from error
    if root:
        section["init_args"] = section.get("init_args", {}) | {"root": root}
    return instantiate_class(datamodules.ShapeDataModule, section, f"the dataset in {path}")


def list_inputs(
    options: Namespace,
    data: ShapeDataModule | None,
    classifier: Classifier,
    target: Target | None,
    selection: SampleFilter,
) -> list[LazySample]:
    """Return the files, or the test shapes that `selection` may accept, in class-balanced order."""
    require(options.limit >= 1, f"--limit is {options.limit}; give 1 or more, or --all.")
    if data is None:
        return _list_file_inputs(options, classifier, target)
    data.prepare_data()
    shapes, names = data.split("test"), classifier.adapter.class_names or ()
    excluded = {name for index, name in enumerate(names) if not selection.accepts_label(index)}
    included = np.array([name not in excluded for name in data.class_names])
    shapes = shapes.subset(np.flatnonzero(included[shapes.labels]))
    count = len(shapes) if options.all or selection.errors is not None else options.limit
    shapes = shapes.balanced(count, options.seed)
    return list_dataset_inputs(data, shapes, classifier, options.seed, target)


def load_first_sample(inputs: Sequence[LazySample]) -> Sample:
    """Return the first of `inputs` that can be loaded, or raise the error of the first."""
    errors = []
    for item in inputs:
        try:
            return item.load()
        except PointLensError as error:
            errors.append(error)
    require(errors, "The test set has no shape of those classes.")
    raise errors[0]


def list_dataset_inputs(
    data: ShapeDataModule,
    shapes: ShapeSet,
    classifier: Classifier,
    seed: int,
    target: Target | None = None,
) -> list[LazySample]:
    """Return `shapes` as inputs, labelled with the class indices of `classifier`."""
    model_classes = (classifier.card and classifier.card.class_names) or ()
    has_classes = target is None or target.kind == "class"
    unknown = sorted({data.class_names[label] for label in shapes.labels} - set(model_classes))
    require(
        not (unknown and has_classes),
        f"The model has no class {', '.join(unknown[:5])}. Name its classes as the dataset does, "
        "with --class_names, or explain the files with --input.",
    )

    def load(row: int, label: int | None) -> Sample:
        sample = shapes.get_sample(row, classifier.card, data.up_axis, seed)
        return replace(sample, label=label, target=target)

    inputs = []
    for row, name in enumerate(shapes.names):
        label = model_classes.index(data.class_names[shapes.labels[row]]) if has_classes else None
        digest = hashlib.sha256(shapes.points[row].tobytes()).hexdigest()[:16]
        fingerprint = f"{digest} {label} {data.up_axis}"
        inputs.append(LazySample(name, partial(load, row, label), fingerprint))
    return inputs


def match_inputs(reference: ResultFolder, inputs: Sequence[LazySample]) -> list[LazySample]:
    """Return the `inputs` that `reference` has results for, with the same targets."""
    records = {record.name: record for record in reference.records()}

    def copy_target(sample: Sample) -> Sample:
        shape = records[sample.name].load(geometry=False)
        if shape.versus is not None:
            return replace(sample, target=Versus(*shape.target_key))
        # A labelled shape gets a map for its label, whatever each model predicts.
        is_labelled = sample.label is not None
        return sample if is_labelled else replace(sample, target=ClassTarget(shape.target))

    common = [item.map(copy_target) for item in inputs if item.name in records]
    require(common, "The two models have no test shape in common. Pass files with --input.")
    return common
