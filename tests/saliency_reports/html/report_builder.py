"""Reports of synthetic results, without the other files of a result directory."""

from dataclasses import replace

import numpy as np

from explainers.metrics.statistics import summarise
from explainers.results import Curves
from explainers.scenes.records import SceneObject
from point_geometry import Cloud, SampledShape, Shape, sample_shape
from point_geometry.boxes import compute_box_distances
from saliency_reports.html.report import write_report
from saliency_reports.storage.records import open_record, write_record
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape


def make_summary(shapes, class_names=CLASSES, **entries):
    plain = {"format_version": 2, "settings": {}, "failures": {}, "class_names": list(class_names)}
    return plain | summarise(shapes, class_names) | entries


def write_test_report(directory, shapes, class_names=CLASSES, options=None, **entries):
    records = []
    for index, shape in enumerate(shapes):
        write_record(directory / f"{index}.record", shape, "", {})
        records.append(open_record(directory / f"{index}.record"))
    summary = make_summary(shapes, class_names, **entries)
    write_report(directory / "report.html", records, summary, "plasma", **options or {})
    return directory / "report.html"


def make_sampled_box(count=64):
    """Twelve large faces, z up and far from the origin, sampled for a model whose y is up."""
    corners = np.array(list(np.ndindex(2, 2, 2))) * [3.0, 2.0, 4.0] + 100
    quads = [(0, 1, 3, 2), (4, 5, 7, 6), (0, 1, 5, 4), (2, 3, 7, 6), (0, 2, 6, 4), (1, 3, 7, 5)]
    faces = np.array([face for a, b, c, d in quads for face in ((a, b, c), (a, c, d))])
    return sample_shape(Shape(corners, faces, "z"), count, up="z", model_up="y")


def add_signed_heatmaps(shape):
    """Add each method's signed map, for the prediction against the label, scored from −4 to 6."""
    signed = [
        replace(
            heatmap,
            versus=shape.label,
            saliency=2 * heatmap.saliency - 1,
            is_probability=False,
            curves={
                name: Curves(
                    c.fractions, 10 * c.deletion - 4, c.inserted_fractions, 10 * c.insertion - 4
                )
                for name, c in heatmap.curves.items()
            },
        )
        for heatmap in shape.asked
    ]
    return replace(shape, heatmaps=shape.heatmaps + signed)


def make_table(count=1024):
    """A thin top on four thin legs, y up."""
    rng = np.random.default_rng(0)
    top = rng.uniform((-0.8, 0.48, -0.5), (0.8, 0.5, 0.5), (count - 72, 3))
    feet = np.repeat([(x, 0, z) for x in (-0.7, 0.7) for z in (-0.4, 0.4)], 18, axis=0)
    legs = feet + rng.uniform((-0.01, -0.5, -0.01), (0.01, 0.48, 0.01), (72, 3))
    cloud = Cloud.from_arrays(np.vstack([top, legs]).astype(np.float32))
    shape = make_explained_shape("table", count=count, scored=False)
    return replace(shape, subject=replace(shape.subject, cloud=cloud))


def make_detections(scan_name="scan"):
    """A hit and a miss in a sweep, each with a map that increases with height."""
    rng = np.random.default_rng(0)
    boxes = {"hit": [12, 4, 0.8, 4, 2, 1.6, 0.3], "miss": [20, -6, 0.9, 0.8, 0.8, 1.8, 0]}
    radii, angles = 3 * 12 ** rng.random(6000), rng.uniform(-0.8, 0.8, 6000)
    ground = np.c_[radii * np.cos(angles), radii * np.sin(angles), np.zeros(6000)]
    objects = [box[:3] + 0.4 * rng.uniform(-1, 1, (200, 3)) * box[3:6] for box in boxes.values()]
    scan, shapes = Shape(np.vstack([ground, *objects]), up="z"), []
    for index, (outcome, box) in enumerate(boxes.items()):
        covered = compute_box_distances(scan.vertices, np.array(box)) < 1
        points = scan.vertices[covered]
        source = SampledShape(scan, Cloud.from_arrays(points.astype(np.float32)), points, covered)
        name, is_miss = f"{scan_name}/{index}", outcome == "miss"
        shape = make_explained_shape(name, None, index, {"rank": 0.5}, source=source)
        values, heatmap = np.float32(points[:, 2] / points[:, 2].max()), shape.heatmaps[0]
        curves = {"dropping": heatmap.curves["dropping"]}
        saliency = 2 * values - 1 if is_miss else values
        scene = dict.fromkeys(SceneObject.__annotations__, 0.5) | {
            "scan": scan_name,
            "outcome": outcome,
            "class_name": CLASSES[index],
            "true_class_name": None,
            "box": box,
            "score_name": "confidence",
            "recovered": is_miss or None,
            "point_count": 200,
            "distance": box[0],
            "neighbours": [],
        }
        shapes.append(
            replace(
                shape,
                subject=replace(shape.subject, up="z"),
                pyramid=None,
                kind="detection",
                scene=scene,
                heatmaps=[replace(heatmap, saliency=saliency, curves=curves, centred=is_miss)],
            )
        )
    return shapes
