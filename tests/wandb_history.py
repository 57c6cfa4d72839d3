"""Reading what an offline W&B run logged."""

import json
import struct
from collections import defaultdict

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7
FULL_RECORD, LAST_FRAGMENT = 1, 4


def records(path):
    """The file is a LevelDB log: fragments of records, in blocks that no piece crosses."""
    data, offset, fragments = path.read_bytes(), HEADER, b""
    while offset + HEADER <= len(data):
        if BLOCK - offset % BLOCK < HEADER:
            offset += BLOCK - offset % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, offset)
        fragments += data[offset + HEADER : offset + HEADER + length]
        offset += HEADER + length
        if kind in (FULL_RECORD, LAST_FRAGMENT):
            yield Record.FromString(fragments)
            fragments = b""


def history(run):
    """Each key's values in order. A nested key's parts are joined by slashes."""
    logged = defaultdict(list)
    for record in records(next(run.glob("*.wandb"))):
        for item in record.history.item:
            logged["/".join(item.nested_key) or item.key].append(json.loads(item.value_json))
    return dict(logged)
