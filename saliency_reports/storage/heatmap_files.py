"""The `.ply` and `.npz` of each heatmap."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from explainers.results import ExplainedShape, Heatmap
from saliency_reports.figures import colours
from saliency_reports.names import make_dotless_stem, make_file_stem
from saliency_reports.storage.formats import write_saliency
from saliency_reports.storage.ply import write_ply


def get_heatmap_stem(shape: ExplainedShape, heatmap: Heatmap) -> str:
    """Return the path of the heatmap's files in the result directory, without the extension."""
    stem = f"heatmaps/{make_file_stem(shape.name)}.{make_dotless_stem(heatmap.method)}"
    suffix = "+versus" if heatmap.signed else "+true-class"
    return stem if heatmap.target_key == shape.target_key else stem + suffix


def write_heatmaps(
    directory: Path, shape: ExplainedShape, class_names: Sequence[str], colormap: str
) -> list[str]:
    """Write all heatmaps of `shape`, and return their paths relative to `directory`."""
    paths: list[str] = []
    for heatmap in shape.heatmaps:
        stem, signed = get_heatmap_stem(shape, heatmap), heatmap.signed
        # A PLY file has no caption to explain faded colours, so only a constant map is recoloured.
        palette = colours.get_scale_palette(colormap, signed)
        palette = colours.get_heatmap_palette(heatmap, colormap) if heatmap.constant else palette
        legend = "blue {}, red {}".format(*colours.get_colour_bar_labels(heatmap, class_names))
        comment = legend.replace("‘", "'").replace("’", "'") if signed else ""
        for suffix, points, faces, values in _iter_outputs(shape, heatmap):
            name = stem + suffix
            rgb = colours.apply_palette(values, palette, signed)
            write_ply(directory / f"{name}.ply", points, faces, rgb, comment)
            write_saliency(directory / f"{name}.npz", points, values, heatmap)
            paths += f"{name}.ply", f"{name}.npz"
    return paths


def _iter_outputs(
    shape: ExplainedShape, heatmap: Heatmap
) -> Iterator[tuple[str, np.ndarray, np.ndarray | None, np.ndarray]]:
    """Yield the stem suffix, points, faces and saliency of each pair of files."""
    source = shape.subject.source
    if source is None:
        yield "", shape.points, None, heatmap.saliency
    elif shape.scene and shape.scene["outcome"] != "region":  # only the context, not the whole scan
        yield "", source.source_points, None, shape.sampled_saliency(heatmap)
    else:
        yield "", source.shape.vertices, source.shape.faces, shape.input_saliency(heatmap)
        if source.coarse:
            yield "+sampled", source.source_points, None, shape.sampled_saliency(heatmap)
