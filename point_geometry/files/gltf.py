"""glTF 2 scenes in their default pose. Decoded here, as trimesh ignores skins and morph targets."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from point_geometry.cloud import NORMAL
from point_geometry.files.contents import Contents
from point_geometry.files.fields import COLOUR
from point_geometry.files.gltf_buffers import Document, Gltf, open_glb, open_gltf
from point_geometry.files.triangles import fill_normals, join_meshes
from point_geometry.limits import require_within_limits
from point_geometry.validation import require_valid_indices
from pointlens.utils.errors import require

_TRIANGLES, _STRIP, _FAN = 4, 5, 6  # lower modes are points and lines
_UNSUPPORTED_EXTENSIONS = ("draco", "meshopt", "gpu_instancing")
_ATTRIBUTES = {NORMAL: "NORMAL", COLOUR: "COLOR_0"}


def read_glb(path: Path, channels: Sequence[str]) -> Contents:
    return _read_scene(open_glb(path), channels)


def read_gltf(path: Path, channels: Sequence[str]) -> Contents:
    return _read_scene(open_gltf(path), channels)


def _read_scene(gltf: Gltf, channels: Sequence[str]) -> Contents:
    document = gltf.document
    extensions = document.get("extensionsUsed", [])
    unsupported = [name for name in extensions if any(k in name for k in _UNSUPPORTED_EXTENSIONS)]
    require(not unsupported, f"It uses {', '.join(unsupported)}. Export plain, uncompressed glTF.")
    transforms = _compute_world_transforms(document)
    instances = defaultdict(list)
    for index in transforms:
        instances[document["nodes"][index].get("mesh")].append(index)
    primitives = [
        (primitive, instances[index])
        for index, mesh in enumerate(document.get("meshes", []))
        for primitive in mesh["primitives"]
        if "POSITION" in primitive["attributes"]
    ]
    # Count every instance before decoding, as many primitives and nodes can share one accessor.
    sizes = [np.multiply(_count_elements(document, p), len(nodes)) for p, nodes in primitives]
    require(np.min(sizes, initial=0) >= 0, "The file is damaged: it declares a negative count.")
    require_within_limits(*np.reshape(sizes, (-1, 2)).sum(axis=0).tolist())
    return join_meshes(
        [
            _read_primitive(gltf, primitive, node, transforms, channels)
            for primitive, nodes in primitives
            for node in nodes
        ]
    )


def _compute_world_transforms(document: Document) -> dict[int, np.ndarray]:
    """Return the 4 × 4 transform of each node in the default scene, in depth-first order."""
    from scipy.spatial.transform import Rotation

    nodes = document.get("nodes", [])
    roots = sorted(set(range(len(nodes))).difference(*(n.get("children", ()) for n in nodes)))
    if document.get("scenes"):
        roots = document["scenes"][document.get("scene", 0)].get("nodes", [])
    transforms: dict[int, np.ndarray] = {}
    stack = [(index, np.eye(4)) for index in reversed(roots)]
    while stack:
        index, parent = stack.pop()
        require(index not in transforms, f"The file is damaged: node {index} has two parents.")
        node, local = nodes[index], np.eye(4)
        if "matrix" in node:
            local = np.reshape(node["matrix"], (4, 4)).T
        else:
            rotation = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix()
            local[:3] = np.c_[rotation * node.get("scale", 1), node.get("translation", (0, 0, 0))]
        transforms[index] = parent @ local
        stack += [(child, transforms[index]) for child in reversed(node.get("children", []))]
    return transforms


def _count_elements(document: Document, primitive: Document) -> tuple[int, int]:
    """Return the declared vertex and face counts."""
    accessors, positions = document["accessors"], primitive["attributes"]["POSITION"]
    index_count = accessors[primitive.get("indices", positions)]["count"]
    face_counts = {_TRIANGLES: index_count // 3, _STRIP: index_count, _FAN: index_count}
    return accessors[positions]["count"], face_counts.get(primitive.get("mode", _TRIANGLES), 0)


def _read_primitive(
    gltf: Gltf,
    primitive: Document,
    node_index: int,
    transforms: dict[int, np.ndarray],
    channels: Sequence[str],
) -> Contents:
    node, attributes = gltf.document["nodes"][node_index], primitive["attributes"]
    morph_weights = node.get("weights", gltf.document["meshes"][node["mesh"]].get("weights", ()))

    def read_morphed(name: str) -> np.ndarray:
        values = gltf.read_accessor(attributes[name]).astype(np.float64)
        for weight, target in zip(morph_weights, primitive.get("targets", ()), strict=False):
            if weight and name in target:
                offsets = gltf.read_accessor(target[name])
                values[:, : offsets.shape[1]] += weight * offsets
        return values

    vertices = read_morphed("POSITION")
    faces = _read_faces(gltf, primitive, len(vertices))
    matrices = transforms[node_index][None, :3]
    if "skin" in node and "JOINTS_0" in attributes:  # the joints replace the node's transform
        matrices = _blend_joints(gltf, gltf.document["skins"][node["skin"]], attributes, transforms)
    linear, fields = matrices[..., :3], {}
    if COLOUR in channels and "COLOR_0" in attributes:
        # Integer colours are always normalised, though some exporters omit the flag.
        gltf.document["accessors"][attributes["COLOR_0"]]["normalized"] = True
        fields[COLOUR] = _encode_srgb(read_morphed("COLOR_0")[:, :3].clip(0, 1))
    if NORMAL in channels:
        normals = read_morphed("NORMAL") if "NORMAL" in attributes else np.zeros(vertices.shape)
        if len(faces):  # before the transform, which may mirror the faces
            normals = fill_normals(vertices, faces, normals)
        # The inverse transpose up to scale, which is defined even if an axis is scaled to 0.
        cofactors = np.cross(linear[:, [1, 2, 0]], linear[:, [2, 0, 1]])
        cofactors[np.linalg.det(linear) < 0] *= -1
        fields[NORMAL] = np.matvec(cofactors, normals)
    require(all(len(v) == len(vertices) for v in fields.values()), "Its attribute counts differ.")
    names = [name for name, key in _ATTRIBUTES.items() if key in attributes or name in fields]
    return Contents(np.matvec(linear, vertices) + matrices[..., 3], faces, names, fields)


def _read_faces(gltf: Gltf, primitive: Document, vertex_count: int) -> np.ndarray:
    mode = primitive.get("mode", _TRIANGLES)
    if mode < _TRIANGLES:
        return np.empty((0, 3), np.int64)
    indices = np.arange(vertex_count)
    if "indices" in primitive:
        indices = gltf.read_accessor(primitive["indices"]).ravel()
    require_valid_indices(indices, vertex_count)
    if mode == _TRIANGLES:
        return indices.reshape(-1, 3)
    i = np.arange(len(indices) - 2)
    corners = (i, i + 1 + i % 2, i + 2 - i % 2) if mode == _STRIP else (i + 1, i + 2, 0 * i)
    return indices[np.stack(corners, axis=1)]


def _blend_joints(
    gltf: Gltf, skin: Document, attributes: Document, transforms: dict[int, np.ndarray]
) -> np.ndarray:
    """Return each vertex's `(3, 4)` skinning matrix."""
    require(transforms.keys() >= set(skin["joints"]), "A skin's joints are outside the scene.")
    joints = np.stack([transforms[index][:3] for index in skin["joints"]])
    if "inverseBindMatrices" in skin:
        inverse_bind = gltf.read_accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4).mT
        joints = joints @ inverse_bind[: len(joints)]
    matrices = np.zeros((1, 3, 4))
    for name in (name for name in attributes if name.startswith("JOINTS_")):
        indices = gltf.read_accessor(attributes[name])
        weights = gltf.read_accessor(attributes[name.replace("JOINTS", "WEIGHTS")])
        for index, weight in zip(indices.T, weights.T, strict=True):
            matrices = matrices + weight[:, None, None] * joints[index]
    return matrices


def _encode_srgb(linear: np.ndarray) -> np.ndarray:
    """Convert glTF's linear vertex colours to sRGB, which the other formats store."""
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
