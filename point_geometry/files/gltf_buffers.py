"""The JSON document, buffers and accessors of a glTF or GLB file."""

import base64
import contextlib
import json
import os
import struct
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import numpy as np

from point_geometry.limits import require_loadable_size
from pointlens.utils.errors import require

Document = dict[str, Any]

_HEADER = struct.Struct("<4sIIII")
_CHUNK_HEADER = struct.Struct("<I4s")

_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class Gltf(NamedTuple):
    document: Document
    buffers: list[memoryview]

    def read_accessor(self, index: int) -> np.ndarray:
        """Return `(count, width)` values, with sparse substitution and normalisation applied."""
        accessor = self.document["accessors"][index]
        shape = accessor["count"], _WIDTHS[accessor["type"]]
        dtype, sparse = np.dtype(_DTYPES[accessor["componentType"]]), accessor.get("sparse")
        require(
            "bufferView" in accessor or sparse,
            "The file is damaged: it declares geometry that it holds no data for.",
        )
        require_loadable_size(shape[0] * shape[1] * dtype.itemsize)
        is_dense = "bufferView" in accessor
        values = self._read_view(accessor, shape, dtype) if is_dense else np.zeros(shape, dtype)
        if sparse:
            index_dtype = np.dtype(_DTYPES[sparse["indices"]["componentType"]])
            rows = self._read_view(sparse["indices"], (sparse["count"], 1), index_dtype)[:, 0]
            values = values.copy()
            values[rows] = self._read_view(sparse["values"], (len(rows), shape[1]), dtype)
        if accessor.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _read_view(self, source: Document, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
        view = self.document["bufferViews"][source["bufferView"]]
        data = self.buffers[view["buffer"]][view.get("byteOffset", 0) :][: view["byteLength"]]
        strides = view.get("byteStride") or shape[1] * dtype.itemsize, dtype.itemsize
        return np.ndarray(shape, dtype, data, source.get("byteOffset", 0), strides)


def open_glb(path: Path) -> Gltf:
    content = memoryview(path.read_bytes())
    magic, _, size, json_size, _ = _HEADER.unpack_from(content)
    require(magic == b"glTF", "It does not start as a GLB file does.")
    require(max(size, json_size) <= len(content), "The file is truncated.")
    json_end = _HEADER.size + json_size
    document = json.loads(bytes(content[_HEADER.size : json_end]))
    uris = _list_uris(document)
    require(
        not any(map(_is_file, uris)),
        "Its geometry is in another file, which is never opened. Export a self-contained GLB.",
    )
    chunk = content[json_end + _CHUNK_HEADER.size :]
    return Gltf(document, [_decode_data_uri(uri) if uri else chunk for uri in uris])


def open_gltf(path: Path) -> Gltf:
    document = json.loads(path.read_bytes())
    uris = _list_uris(document)
    files = {uri: _resolve_buffer_path(path, uri) for uri in uris if _is_file(uri)}
    for uri, file in files.items():
        require(file.is_file(), f"Its buffer {uri!r:.80} is missing. Keep the two files together.")
    require_loadable_size(sum(file.stat().st_size for file in files.values()))
    contents = {file: memoryview(file.read_bytes()) for file in set(files.values())}
    buffers = [contents[files[uri]] if uri in files else _decode_data_uri(uri) for uri in uris]
    for declared, data in zip(document.get("buffers", []), buffers, strict=True):
        require(len(data) >= declared["byteLength"], "One of its buffers is truncated.")
    return Gltf(document, buffers)


def list_buffer_files(path: Path) -> set[Path]:
    """Return the resolved paths of a glTF file's buffers, or none if it is damaged."""
    with contextlib.suppress(OSError, ValueError, AttributeError, TypeError):
        uris = _list_uris(json.loads(path.read_bytes()))
        return {_resolve_buffer_path(path, uri) for uri in uris if _is_file(uri)}
    return set()


def _list_uris(document: Document) -> list[str]:
    version = str(document.get("asset", {}).get("version", "2"))
    require(version.startswith("2"), f"It is glTF {version:.20}. Export it as glTF 2.")
    return [buffer.get("uri", "") for buffer in document.get("buffers", [])]


def _is_file(uri: str) -> bool:
    return bool(uri) and not uri.startswith("data:")


def _decode_data_uri(uri: str) -> memoryview:
    return memoryview(base64.b64decode(uri.partition(",")[2]))


def _resolve_buffer_path(path: Path, uri: str) -> Path:
    directory = path.parent.resolve()
    file = Path(os.path.normpath(directory / unquote(uri)))
    # The name is checked first, as resolving a network path on Windows already contacts it.
    require(
        not urlsplit(uri).scheme
        and file.is_relative_to(directory)
        and file.resolve().is_relative_to(directory),
        f"Its buffer {uri!r:.80} is outside its directory, so it is not opened. Export a GLB.",
    )
    return file.resolve()
