"""A scan with the maps and boxes of all its objects, as one W&B point cloud."""

import math
from collections.abc import Sequence

import numpy as np
import wandb
from PIL import ImageColor

from explainers.results import ExplainedShape
from point_geometry.boxes import compute_corners
from saliency_reports.figures import colours
from saliency_reports.figures.coordinates import rotate_to_z_up
from saliency_reports.figures.scenes import OUTCOME_COLOURS
from saliency_reports.names import sanitize_text


def build_scene(
    shapes: Sequence[ExplainedShape], method: str, colormap: str, max_points: int
) -> wandb.Object3D:
    """Return the scan of `shapes` in grey, with each object's map by `method` and its box."""
    rows, weights, boxes = [], [], []
    for shape in shapes:
        source, scene = shape.subject.source, shape.scene
        assert source is not None and scene is not None
        scan = source.shape
        for heatmap in (h for h in shape.heatmaps if h.method == method):
            values = shape.sampled_saliency(heatmap)
            palette = colours.get_heatmap_palette(heatmap, colormap)
            rgb = colours.apply_palette(values, palette, heatmap.signed)
            rows.append(np.column_stack([source.source_points, rgb]))
            weights.append(np.abs(values))
        corners = rotate_to_z_up(compute_corners(np.array(scene["box"])), scan.up)
        label = f"{sanitize_text(scene['class_name'])} {scene['score']:.2f} ({scene['outcome']})"
        colour = ImageColor.getrgb(OUTCOME_COLOURS[scene["outcome"]])
        boxes.append({"corners": corners.round(4).tolist(), "label": label, "color": colour})
    background = scan.vertices[scan.valid][:: math.ceil(len(scan.vertices) / max_points)]
    rows.append(np.column_stack([background, np.tile(colours.GREY, (len(background), 1))]))
    weights.append(np.full(len(background), -1))
    # A point in several contexts keeps its most salient colour, and the scan fills the rest.
    cloud = np.concatenate(rows)[np.argsort(-np.concatenate(weights), kind="stable")]
    cloud = cloud[np.sort(np.unique(cloud[:, :3], axis=0, return_index=True)[1])][: 2 * max_points]
    cloud[:, :3] = rotate_to_z_up(cloud[:, :3], scan.up).round(4)
    return wandb.Object3D({"type": "lidar/beta", "points": cloud, "boxes": np.array(boxes)})
