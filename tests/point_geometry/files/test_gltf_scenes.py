import base64
import json

import numpy as np
import pytest
from trimesh import unitize

from point_geometry.files.triangles import compute_face_normals
from pointlens.utils.errors import PointLensError
from tests.point_geometry.files.writers import POINTS

COMPONENT_TYPES = {"uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}
ACCESSOR_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


def encode_gltf(arrays, primitive=(), nodes=({"mesh": 0},), roots=(0,), edit=None, **document):
    """Each array becomes one accessor. The first holds the positions of a point primitive."""
    document |= {"asset": {"version": "2.0"}, "scenes": [{"nodes": roots}], "nodes": nodes}
    document["meshes"] = [
        {"primitives": [{"attributes": {"POSITION": 0}, "mode": 0, **dict(primitive)}]}
    ]
    for index, array in enumerate(arrays):
        array = array.astype("f4") if array.dtype.kind == "f" else array
        uri = "data:;base64," + base64.b64encode(array.tobytes()).decode()
        document.setdefault("buffers", []).append({"uri": uri, "byteLength": array.nbytes})
        document.setdefault("bufferViews", []).append({"buffer": index, "byteLength": array.nbytes})
        document.setdefault("accessors", []).append(
            {
                "bufferView": index,
                "count": len(array),
                "componentType": COMPONENT_TYPES[array.dtype.name],
                "type": ACCESSOR_TYPES[array.shape[1]],
            }
        )
    if edit:
        edit(document)
    return json.dumps(document).encode()


@pytest.mark.parametrize("mode", range(4))
def test_point_and_line_modes(read, mode):
    shape = read("a.gltf", encode_gltf([POINTS], {"mode": mode}))
    np.testing.assert_array_equal(shape.vertices, POINTS)
    assert shape.faces is None


@pytest.mark.parametrize(
    ("mode", "indices"), [(4, [0, 1, 2, 0, 2, 3]), (5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])]
)
def test_triangle_modes(read, mode, indices):
    square = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
    arrays = [square, np.uint16(indices)[:, None]]
    shape = read("a.gltf", encode_gltf(arrays, {"mode": mode, "indices": 1}))
    assert compute_face_normals(shape.vertices, shape.faces).tolist() == [[0, 0, 1]] * 2
    np.testing.assert_allclose(shape.vertices[shape.faces].mean(axis=(0, 1)), [0.5, 0.5, 0])


def test_camera_node_keeps_mesh(read):
    nodes = [{"mesh": 0}, {"mesh": 0, "camera": 0, "translation": [9, 0, 0]}]
    shape = read("a.gltf", encode_gltf([POINTS], nodes=nodes, roots=[0, 1]))
    np.testing.assert_array_equal(shape.vertices, np.r_[POINTS, POINTS + np.array([9, 0, 0])])


def test_skin_replaces_node_transform(read):
    inverse_bind = np.stack([np.eye(4)] * 2)
    inverse_bind[1, 3, 1] = -1  # column-major
    joints, weights = np.tile(np.uint8([0, 1, 0, 0]), (24, 1)), np.tile([0.75, 0.25, 0, 0], (24, 1))
    content = encode_gltf(
        [POINTS, joints, weights, inverse_bind.reshape(2, 16)],
        {"attributes": {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 2}},
        [{"mesh": 0, "skin": 0, "scale": [5, 5, 5]}, {"children": [2]}, {"translation": [0, 9, 0]}],
        roots=[0, 1],
        skins=[{"joints": [1, 2], "inverseBindMatrices": 3}],
    )
    np.testing.assert_allclose(read("a.gltf", content).vertices, POINTS + np.array([0, 2, 0]))


@pytest.mark.parametrize(("node", "weight"), [({}, 0.5), ({"weights": [2]}, 2)])
def test_sparse_morph_target(read, node, weight):
    def edit(document):
        document["meshes"][0]["weights"] = [0.5]
        indices, values = {"bufferView": 2, "componentType": 5121}, {"bufferView": 1}
        sparse = {"count": 1, "indices": indices, "values": values}
        document["accessors"][1] = {
            "count": 24,
            "componentType": 5126,
            "type": "VEC3",
            "sparse": sparse,
        }

    arrays = [POINTS, np.array([[0.0, 0, 4]]), np.uint8([[7]])]
    content = encode_gltf(arrays, {"targets": [{"POSITION": 1}]}, [{"mesh": 0} | node], edit=edit)
    expected = POINTS.copy()
    expected[7, 2] += 4 * weight
    np.testing.assert_array_equal(read("a.gltf", content).vertices, expected)


@pytest.mark.parametrize("colour", [np.float32([0, 0.21586, 1]), np.uint16([0, 14146, 65535, 9])])
def test_linear_colour_to_srgb(read, colour):
    attributes = {"attributes": {"POSITION": 0, "COLOR_0": 1}}
    shape = read("a.gltf", encode_gltf([POINTS, np.tile(colour, (24, 1))], attributes), ["colour"])
    np.testing.assert_allclose(shape.channels["colour"], [[0, 128 / 255, 1]] * 24, atol=1e-4)


def test_quantised_attributes(read):
    normals = unitize(POINTS)
    content = encode_gltf(
        [np.int16(POINTS * 8), np.int16(normals * 32767)],
        {"attributes": {"POSITION": 0, "NORMAL": 1}},
        [{"mesh": 0, "scale": [0.125] * 3}],
        edit=lambda document: document["accessors"][1].update(normalized=True),
        extensionsUsed=["KHR_mesh_quantization"],
    )
    shape = read("a.gltf", content, ["normal"])
    np.testing.assert_array_equal(shape.vertices, POINTS)
    np.testing.assert_allclose(shape.channels["normal"], normals, atol=1e-4)


def test_node_cycle(read):
    with pytest.raises(PointLensError, match="two parents"):
        read("a.gltf", encode_gltf([POINTS], nodes=[{"mesh": 0, "children": [0]}]))
