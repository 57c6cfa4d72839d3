import copy
import threading
import time

import numpy as np
import pytest
import torch

from benchmarks.measure import use_threads
from explainers import Rank, explain
from lightning_modules.networks import DGCNN
from pointlens.utils.threads import parallel_map


def test_nested_parallel_map():
    both = threading.Barrier(2, timeout=30)

    def work(item):
        both.wait()
        return parallel_map(abs, [-item, item]), torch.get_num_threads()

    with use_threads(2):
        assert parallel_map(work, [1, 2]) == [([1, 1], 1), ([2, 2], 1)]
        assert torch.get_num_threads() == 2


def test_error_waits_for_workers():
    both, finished = threading.Barrier(2, timeout=30), []

    def divide(item):
        both.wait()
        time.sleep(0.1 * item)
        finished.append(1 / item)

    with use_threads(2), pytest.raises(ZeroDivisionError):
        parallel_map(divide, [0, 1])
    assert finished == [1]


def test_heatmaps_thread_invariant(model, shapes):
    maps = []
    for count, clouds in (1, 1), (2, 1), (2, 2):
        with use_threads(count):
            result = explain(model, shapes.points[:clouds], [Rank(budget=40), "ig_only"])
            assert torch.get_num_threads() == count
        maps.append(
            [[*h.saliency, *h.curves["dropping"].deletion] for h in result.shapes[0].heatmaps]
        )
    assert np.array_equal(maps[0], maps[1]) and np.array_equal(maps[0], maps[2])


def test_training_thread_invariant(shapes):
    torch.manual_seed(0)
    networks = [DGCNN(4, dropout=0)]
    networks.append(copy.deepcopy(networks[0]))
    for count, network in enumerate(networks, 1):
        with use_threads(count):
            network(torch.tensor(shapes.points[::3]))[0, 0].backward()
    for one, two in zip(*(network.edges.parameters() for network in networks), strict=True):
        assert (one.grad - two.grad).norm() < 0.02 * one.grad.norm()
