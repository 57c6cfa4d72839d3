"""The 3-D Grad-CAM paper's image baseline: 2-D Grad-CAM on rendered views."""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from scipy.ndimage import map_coordinates
from torch import nn

from explainers.methods.common.comparator import Comparator
from explainers.methods.common.surface import EPSILON, UniformSurface
from explainers.methods.common.validation import require_at_least
from point_geometry.frames import DEFAULT_UP_AXIS, swap_up_axis
from point_geometry.rendering import rasterisation
from point_geometry.rendering.shading import compute_headlight_shading
from point_geometry.shape import Shape
from pointlens.utils.errors import PointLensError, require

ELEVATION = np.radians(30)
FILL, DARKEST, BRIGHTEST = 0.9, 0.15, 0.85  # of the image's width, and of its white background
IMAGENET: dict[str, Any] = {
    "input_size": (3, 224, 224),
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}
TILE_RADIUS = 1.2  # in spacings, which closes most gaps of a random sample
_TILE = np.array([[1, 0], [-0.5, 0.75**0.5], [-0.5, -(0.75**0.5)]]) * 2  # around the unit circle


@dataclass(frozen=True)
class Multiview(Comparator):
    """An image classifier's Grad-CAM, averaged over the views in which a point is visible.

    Args:
        network: A model's name on the Hugging Face Hub, which needs the `[multiview]` extra. Or a
            convolutional network in eval mode, with timm's `forward_features` and `forward_head`.
        views: Number of cameras around the up axis, alternately above and below.
    """

    network: str | nn.Module = "timm/vgg16.tv_in1k"
    views: int = 12

    def __post_init__(self) -> None:
        require_at_least(self, views=1)
        require(
            isinstance(self.network, str)
            or all(hasattr(self.network, step) for step in ("forward_features", "forward_head")),
            "network must be a name, or a module with forward_features and forward_head.",
        )

    def check_dependencies(self) -> None:
        require(
            not isinstance(self.network, str) or find_spec("timm"),
            "multiview needs timm. In the PointLens checkout, run: pip install '.[multiview]'",
        )

    def saliency(self, shape: Shape, points: np.ndarray) -> np.ndarray:
        self.check_dependencies()
        network = _load_network(self.network) if isinstance(self.network, str) else self.network
        config = IMAGENET | getattr(network, "pretrained_cfg", {})
        size = config["input_size"][-1]
        vertices, faces, thickness = _build_mesh(shape)
        up = shape.up or DEFAULT_UP_AXIS
        vertices, points = swap_up_axis(vertices, up, "z"), swap_up_axis(points, up, "z")
        total, view_counts = np.zeros(len(points)), np.zeros(len(points))
        for view in range(self.views):
            azimuth, slope = 2 * np.pi * view / self.views, (-1) ** view * np.tan(ELEVATION)
            axes = rasterisation.compute_view_axes((np.sin(azimuth), np.cos(azimuth), slope))
            projection = rasterisation.Projection.fit(vertices, axes, size, FILL)
            raster = rasterisation.rasterise(vertices, faces, projection)
            shading = compute_headlight_shading(vertices, faces, raster, projection)
            image = np.where(raster.face < 0, 1, DARKEST + (BRIGHTEST - DARKEST) * shading)
            heatmap, pixels = _compute_gradcam(network, image, config), projection(points)
            tolerance = 1 + thickness * projection.scale
            visible = rasterisation.compute_visibility(pixels, raster.depth, tolerance)
            total[visible] += map_coordinates(heatmap, pixels[visible, 1::-1].T, order=1)
            view_counts += visible
        return np.where(np.isfinite(points).all(1), total / view_counts.clip(1), np.nan)


@cache
def _load_network(name: str) -> nn.Module:
    import timm

    try:
        network = timm.create_model(f"hf-hub:{name}", pretrained=True)
    except (OSError, ValueError) as error:
        raise PointLensError(f"multiview cannot load {name}: {error}") from error
    return network.eval().requires_grad_(False)


def _build_mesh(shape: Shape) -> tuple[np.ndarray, np.ndarray, float]:
    """Return vertices, faces and a depth tolerance. A cloud gets one triangle per point."""
    if shape.faces is not None:
        return shape.vertices, shape.faces, 0.0
    surface = UniformSurface(shape)
    radius = TILE_RADIUS * surface.spacing * surface.radius
    tangents = surface.axes @ surface.frames[..., 1:]
    corners = surface.positions[:, None] + radius * _TILE @ tangents.mT
    return corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3), radius


@torch.inference_mode(False)
def _compute_gradcam(network: Any, grey: np.ndarray, config: dict[str, Any]) -> np.ndarray:
    """Return Grad-CAM of the predicted class at the image's size, with a maximum of 1."""
    mean, std = (torch.tensor(config[key]).float().view(1, 3, 1, 1) for key in ("mean", "std"))
    image = ((torch.from_numpy(grey) - mean) / std).to(next(network.parameters(), mean))
    with torch.no_grad():
        features = network.forward_features(image)
    require(features.dim() == 4, "multiview needs a convolutional network, with feature maps.")
    with torch.enable_grad():
        top_logit = network.forward_head(features.requires_grad_()).max()
        (gradients,) = torch.autograd.grad(top_logit, features)
    heatmap = (gradients.mean((2, 3), keepdim=True) * features.detach()).sum(1, keepdim=True).relu()
    heatmap = nn.functional.interpolate(heatmap.float(), grey.shape, mode="bilinear")
    return (heatmap / heatmap.max().clamp(min=EPSILON))[0, 0].cpu().numpy()
