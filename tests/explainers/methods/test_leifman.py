import numpy as np
import trimesh

from explainers import Leifman
from explainers.methods.common.surface import UniformSurface
from explainers.methods.leifman import _compute_geodesics, _find_extremities
from point_geometry import Shape
from tests.explainers.methods.toy_models import ball


def test_leifman_disconnected_extremity():
    body = trimesh.creation.icosphere(3)
    limb = trimesh.creation.capsule(2, 0.2).apply_translation((0, 0, 2))
    mesh = body + limb
    places = np.array([(0, 0, 3.2), (0, 0.2, 2), (0, 0, -1)], float)
    tip, shaft, back = Leifman().saliency(Shape(mesh.vertices, mesh.faces), places)
    assert tip > 0.9 and tip > shaft + 0.2 and back < 0.2


def test_extremity_count():
    def tips(points):
        surface = UniformSurface(Shape(points))
        return surface.positions[_find_extremities(_compute_geodesics(surface))]

    rod = trimesh.sample.sample_surface(trimesh.creation.capsule(10, 0.3), 600, seed=0)[0]
    assert len(tips(ball())) == 0
    assert np.allclose(np.sort(tips(rod)[:, 2]), (-5.2, 5.2), atol=0.3)
