"""Compact text encoding of JSON that contains integer arrays. `unpack.js` decodes it."""

import base64
import json
import zlib
from typing import Any

import numpy as np


def _to_byte_planes(array: np.ndarray) -> np.ndarray:
    """Delta-code the rows, zigzag-code the signs and split the bytes, which all help deflate."""
    deltas: np.ndarray = np.diff(array.astype(np.int64), axis=0, prepend=0).ravel()
    zigzag = ((deltas << 1) ^ (deltas >> 63)).astype("<u4")
    plane_count = np.min_scalar_type(zigzag.max(initial=0)).itemsize
    return zigzag.view(np.uint8).reshape(-1, 4).T[:plane_count]


def pack(contents: Any) -> str:
    """Return base64 of the deflated JSON, a zero byte and the arrays. Equal arrays are shared."""
    buffer = bytearray()
    offsets: dict[bytes, int] = {}

    def store_array(array: np.ndarray) -> dict[str, int]:
        planes = _to_byte_planes(array)
        if (data := planes.tobytes()) not in offsets:
            offsets[data] = len(buffer)
            buffer.extend(data)
        width = int(np.prod(array.shape[1:]))
        return {"at": offsets[data], "length": array.size, "width": width, "planes": len(planes)}

    header = json.dumps(contents, default=store_array, allow_nan=False).encode()
    return base64.b64encode(zlib.compress(header + b"\0" + buffer, level=5)).decode()
