"""The bytes of small shape files."""

import io
import json
import struct

import laspy
import numpy as np
import pye57
import pypcd4
import trimesh
from pye57 import libe57

# Eighths are exact in every format, float32 and LAS millimetres included.
POINTS = np.random.default_rng(0).integers(-800, 800, (24, 3)) / 8
# Out of order, and leaving vertices unused at both ends.
FACES = np.array([[9, 3, 5], [5, 3, 20], [7, 8, 2]])
SURVEY = POINTS + np.array([665_000.001, 5_648_000.002, 0])


def format_rows(table, prefix=""):
    return "".join(prefix + " ".join(map(str, row)) + "\n" for row in table)


def save_to_bytes(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def encode_ply(encoding="ascii", points=POINTS, polygons=(), count=None):
    header = f"ply\nformat {encoding} 1.0\ncomment TextureFile gone.jpg\n"
    header += f"element vertex {count or len(points)}\n" + format_rows("xyz", "property float ")
    header += f"element face {len(polygons)}\nproperty list uchar int vertex_indices\nend_header\n"
    if encoding == "ascii":
        return (header + format_rows(points) + format_rows([len(p), *p] for p in polygons)).encode()
    order = ">" if "big" in encoding else "<"
    faces = b"".join(struct.pack(f"{order}B{len(p)}i", len(p), *p) for p in polygons)
    return header.encode() + points.astype(f"{order}f4").tobytes() + faces


def encode_off(header="OFF\n24 3 0\n", polygons=FACES):
    return (header + format_rows(POINTS) + format_rows([len(p), *p] for p in polygons)).encode()


def encode_pcd(encoding, points=POINTS):
    cloud = pypcd4.PointCloud.from_xyzi_points(np.c_[points, np.zeros(len(points))])
    return save_to_bytes(lambda file: cloud.save(file, pypcd4.Encoding(encoding)))


def encode_las(compress, points=POINTS, records=(), **fields):
    data = laspy.create(point_format=2)
    data.header.vlrs.extend(records)
    data.header.scales, data.header.offsets = np.full(3, 0.001), points.min(axis=0).round()
    data.x, data.y, data.z = points.T
    for name, values in fields.items():
        data[name] = values
    return save_to_bytes(lambda file: data.write(file, do_compress=compress))


def encode_corrupt_laz():
    content = encode_las(True)
    (points_at,) = struct.unpack_from("<I", content, 96)
    (table_at,) = struct.unpack_from("<q", content, points_at)
    return content[: table_at + 4] + b"\xff" * 4 + content[table_at + 8 :]


def encode_npy(array):
    return save_to_bytes(lambda file: np.save(file, array))


def encode_npz(**arrays):
    return save_to_bytes(lambda file: np.savez_compressed(file, **arrays))


def edit_glb(edit, mesh=None, **options):
    content = (MESH if mesh is None else mesh).export(file_type="glb", **options)
    end = 20 + int.from_bytes(content[12:16], "little")
    document = json.loads(content[20:end])
    edit(document)
    text = json.dumps(document).encode()
    size = 20 + len(text) + len(content[end:])
    return struct.pack("<4sIII4s", b"glTF", 2, size, len(text), b"JSON") + text + content[end:]


MESH = trimesh.Trimesh(POINTS, FACES, process=False)


def encode_custom_pcd(header, rows, encoding="binary"):
    body = rows.tobytes() if encoding == "binary" else format_rows(rows.tolist()).encode()
    return f"{header}\nWIDTH {len(rows)}\nHEIGHT 1\nDATA {encoding}\n".encode() + body


def write_e57(path, *scans):
    """Each scan is its fields by name, and a pose with (x, y, z, w) and a translation, or None."""
    with pye57.E57(str(path), "w") as file:
        image = file.image_file
        image.extensionsAdd("nor", "urn:surface-normals")

        def numbers(names, values):
            node = libe57.StructureNode(image)
            for name, value in zip(names, values, strict=True):
                node.set(name, libe57.FloatNode(image, float(value)))
            return node

        for fields, pose in scans:
            scan, prototype = libe57.StructureNode(image), libe57.StructureNode(image)
            arrays = {name: np.array(values, np.float64) for name, values in fields.items()}
            buffers = libe57.VectorSourceDestBuffer()
            for name, values in arrays.items():
                if name.startswith("color"):
                    prototype.set(name, libe57.IntegerNode(image, 0, 0, 4095))
                else:
                    prototype.set(name, libe57.FloatNode(image, 0.0))
                buffers.append(libe57.SourceDestBuffer(image, name, values, len(values), True))
            if pose:
                node = libe57.StructureNode(image)
                node.set("rotation", numbers("xyzw", pose[0]))
                node.set("translation", numbers("xyz", pose[1]))
                scan.set("pose", node)
            points = libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True))
            scan.set("points", points)
            file.data3d.append(scan)
            writer = points.writer(buffers)
            writer.write(len(values))
            writer.close()
    return path


CARTESIAN = {f"cartesian{axis}": values for axis, values in zip("XYZ", POINTS.T, strict=True)}
POSE = ((0, 0, 0.5**0.5, 0.5**0.5), (1, 2, 3))  # about z, and then a shift
