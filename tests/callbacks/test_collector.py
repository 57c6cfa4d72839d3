import math

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler
from torch_geometric.data import Batch, Data

from callbacks import collector as module
from callbacks.collector import MAX_BATCHES, BatchSampleCollector
from callbacks.samples import count_unpadded_rows
from explainers.inputs.batches import read_batch


@pytest.mark.parametrize(("length", "classes"), [(1000, [0, 1, 2, 3]), (math.inf, [0] * 4)])
def test_bounded_reads(monkeypatch, length, classes):
    reads, collector = [], BatchSampleCollector(4, 0)
    monkeypatch.setattr(module, "read_batch", lambda *args: reads.append(1) or read_batch(*args))
    for index in range(1000):  # sorted by class
        batch = torch.ones(2, 8, 3), torch.full((2,), index // 250)
        collector.collect("val", batch, index, length, "val", None)
    items = collector.gather("val").items.values()
    assert len(reads) == MAX_BATCHES
    assert sorted(label for _, label in items) == classes
    assert {cloud.untyped_storage().nbytes() for cloud, _ in items} == {8 * 3 * 4}


def test_gather_ranks(monkeypatch):
    collectors, sent = [BatchSampleCollector(2, 0) for _ in range(2)], []
    for rank, collector in enumerate(collectors):
        batch = torch.ones(4, 8, 3), torch.full((4,), rank)
        collector.collect("val", batch, 0, 1, f"rank{rank}", None)
    monkeypatch.setattr(module, "gather_objects", lambda value: sent.append(value) or sent)
    collectors[0].gather("val")
    assert sorted(label for _, label in collectors[1].gather("val").items.values()) == [0, 1]


@pytest.mark.parametrize("batch_size", [1, 3, 4])
def test_distributed_padding(batch_size):
    """Seven shapes on two ranks: the sampler repeats the first one."""
    collector, dataset = BatchSampleCollector(99, 0), [(torch.rand(8, 3), i) for i in range(7)]
    for rank in range(2):
        loader = DataLoader(dataset, batch_size, sampler=DistributedSampler(dataset, 2, rank))
        for index, batch in enumerate(loader):
            limit = count_unpadded_rows([None, loader], 1, index)
            collector.collect("val", batch, index, len(loader), f"rank{rank}", limit)
    assert sorted(label for _, label in collector.gather("val").items.values()) == list(range(7))


def test_geometric_round_trip(tmp_path):
    graph = Data(pos=torch.rand(8, 3), x=torch.rand(8, 2), y=1, patient="confidential")
    saved, restored, other_seed = (BatchSampleCollector(1, seed) for seed in (0, 0, 1))
    saved.collect("val", Batch.from_data_list([graph]), 0, 1, "val", None)
    key = saved.save(tmp_path)
    for collector in restored, other_seed:
        collector.load(tmp_path, key)
    ((cloud, label),) = restored.gather("val").items.values()
    assert label == 1 and cloud.x.equal(graph.x) and "patient" not in cloud
    assert not other_seed.selections
