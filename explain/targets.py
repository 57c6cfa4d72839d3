"""Building the target from the options."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import Namespace

from explainers import Classifier, Detector, Region, Similarity, Versus
from explainers.inputs.loading import resolve_target
from explainers.inputs.preprocessing import resolve_class_index
from explainers.inputs.sample import Sample
from explainers.targets import PREDICTION
from point_geometry.boxes import Box
from point_geometry.cloud import REGION
from pointlens.utils.errors import PointLensError, require


def load_target(options: Namespace, classifier: Classifier) -> Any:
    """Return the target of `options`: a resolved `Target`, a `Box` or None."""
    is_detector = isinstance(classifier, Detector)
    kinds = {
        "a detector": is_detector,
        "--region": options.region,
        "--similar_to": options.similar_to,
    }
    kinds = {name: value for name, value in kinds.items() if value}
    require(len(kinds) < 2, f"Cannot combine {' and '.join(kinds)}.")
    require(
        not (kinds or options.labels or classifier.returns_values)
        or (options.versus, options.classes, options.errors) == (None, None, None),
        "--versus, --classes and --errors are for a classifier's classes.",
    )
    require(options.region or not options.interior, "--interior needs --region.")
    if options.box:
        return Box(options.box[:3], options.box[3:6], options.box[6], options.target)
    if options.region:
        return replace(_parse_region(options.region, options.target), interior=options.interior)
    require(
        options.target is None or not (kinds or options.labels),
        "--target is the class of a classifier, of --box or of --region.",
    )
    requested: Any = options.target
    if options.similar_to:
        requested = Similarity(_load_reference(Path(options.similar_to)))
    elif options.versus is not None:
        requested = Versus(options.target, options.versus)
    return resolve_target(classifier, requested, options.up, options.seed)


def _parse_region(words: list[str], label: str | None) -> Region:
    if len(words) == 1:
        require(label is None, "--region CLASS names the class already; leave --target out.")
        return Region(label=words[0])
    try:
        x, y, z, radius = map(float, words)
    except ValueError as error:
        raise PointLensError("--region takes a class, or the four numbers X Y Z RADIUS.") from error
    return Region(label=label, centre=(x, y, z), radius=radius)


def _load_reference(path: Path) -> Path | np.ndarray:
    if path.suffix.lower() == ".npy":
        try:
            array = np.load(path, mmap_mode="r").squeeze()
        except (ValueError, EOFError) as error:
            raise PointLensError(f"{path} is not a plain NumPy array.") from error
        if array.ndim == 1:
            return np.array(array)
    return path


def find_score_names(classifier: Classifier, sample: Sample, seed: int) -> tuple[str, ...]:
    """Run the model on `sample`, and return the names of the scores of its target."""
    target, cloud = sample.target or PREDICTION, sample.cloud
    if isinstance(classifier, Detector):
        return classifier.get_score_names(target, 0)
    if target.kind == "region":
        target, cloud = Region(), sample.source.cloud if sample.source else cloud
        mask = np.ones((len(cloud.index), 1), bool)
        cloud = replace(cloud, channels={**cloud.channels, REGION: mask})
    with classifier.session(seed):
        names = classifier.get_score_names(target, classifier.predict([cloud], target).shape[1])
    if target.kind == "class":
        for index in target.index, target.versus or 0:
            resolve_class_index(max(index, 0), names)
    return names
