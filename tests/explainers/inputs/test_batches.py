from collections import namedtuple

import pytest
import torch
from torch_geometric.data import Batch, Data

from explainers.inputs.batches import read_batch
from pointlens import PointLensError

X, Y, INDEX = torch.arange(60.0).view(2, 10, 3), torch.tensor([2, 0]), torch.tensor([7, 8])
GRAPHS = [Data(pos=x, x=-x, y=y[None]) for x, y in zip(X, Y, strict=True)]
LABELLED = {
    "tuple": (X, Y),
    "index too": [X, Y, INDEX],
    "labels first": (Y, X),
    "names between": (X, ("a", "b"), Y),
    "channels first": (X.mT, Y),
    "column of labels": (X, Y[:, None].to(torch.uint8)),
    "one-hot": (X, torch.eye(3)[Y]),
    "numpy": (X.numpy(), Y.numpy()),
    "lists": (list(X), Y.tolist()),
    "nested": ((X, -X), Y),
    "dict": {"index": INDEX, "normals": -X, "Points": X, "label": Y},
    "dict with its own key": {"scan": X, "y": Y},
    "named tuple": namedtuple("Item", "index pos target")(INDEX, X, Y),
    "two loaders": {"a": (X, Y), "b": (-X, INDEX)},
    "geometric": Batch.from_data_list(GRAPHS),
    "list of Data": GRAPHS,
    "geometric and labels": (Batch.from_data_list([Data(pos=x) for x in X]), Y),
}
UNLABELLED = {
    "points alone": X,
    "an index is no label": {"points": X, "index": INDEX},
    "parts": (X, torch.ones(2, 10, dtype=torch.long), INDEX),
    "regression": (X, torch.tensor([0.5, 1.5])),
    "ignored": (X, torch.tensor([-1, -100])),
}


@pytest.mark.parametrize("case", LABELLED | UNLABELLED)
def test_read_batch(case):
    clouds, labels = zip(*read_batch((LABELLED | UNLABELLED)[case]), strict=True)
    assert torch.stack([getattr(cloud, "pos", cloud) for cloud in clouds]).equal(X)
    assert labels == ((2, 0) if case in LABELLED else (None, None))


def test_read_batch_extra_columns():
    wide = torch.cat([X, -X], 2)
    assert read_batch((wide, Y))[1][0].equal(wide[1])
    assert read_batch((wide.mT, Y))[1][0].equal(wide[1])
    assert read_batch(LABELLED["geometric"])[1][0].x.equal(-X[1])


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ((X.flatten(1), Y), r"found no .* Tensor\(2, 30\), Tensor\(2,\)"),
        ({"a": X, "b": -X}, "cannot tell which .* a=Tensor"),
    ],
)
def test_read_batch_ambiguous(batch, message):
    with pytest.raises(PointLensError, match=message):
        read_batch(batch)
