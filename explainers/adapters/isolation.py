"""Keeping a caller's model and random state unchanged, and making random models repeatable."""

import random
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

_SHAPE_ONLY_DRAWS = {
    *("rand", "randn", "randint", "rand_like", "randn_like", "randint_like"),
    *("uniform_", "normal_", "random_", "exponential_"),
}
"""The random operations whose result depends on no tensor's values."""
_MODEL_LOCK = threading.RLock()
"""Without it, one thread could restore train mode while another still explains the model."""


@contextmanager
def isolate_model(model: nn.Module, device: torch.device) -> Iterator[Callable[[], None]]:
    """Enter eval mode, with gradients and without autocast. All state is restored on exit.

    It yields a function that restores the buffers if a call has changed them.
    """
    with ExitStack() as stack:
        stack.enter_context(_MODEL_LOCK)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        devices = [] if device.type == "cpu" else [device]
        stack.enter_context(torch.random.fork_rng(devices, device_type=device.type))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(_Snapshot(model).restore)
        # A frozen TorchScript module has no mode.
        modes = {m: m.training for m in model.modules() if hasattr(m, "training")}
        stack.callback(_restore_modes, modes)
        with suppress(NotImplementedError):  # an exported module keeps the mode of its export
            model.eval()
        yield _Snapshot(model, ("_buffers",)).restore_if_written


class _Snapshot:
    """A copy of a model's tensors."""

    def __init__(
        self, model: nn.Module, tables: Sequence[str] = ("_parameters", "_buffers")
    ) -> None:
        self._entries = [
            (table, name, tensor, tensor.detach().clone())
            for module in model.modules()
            for table in (getattr(module, attribute) for attribute in tables)
            for name, tensor in table.items()
            if type(tensor) in (Tensor, nn.Parameter)
            and tensor.layout == torch.strided
            and not tensor.is_inference()
        ]
        self._versions = self._get_versions()

    def restore(self) -> None:
        for table, name, tensor, saved in self._entries:
            if table[name] is not tensor:
                table[name] = tensor
            if tensor.shape != saved.shape:
                tensor.data = saved.clone()
            elif not tensor.equal(saved):
                tensor.data.copy_(saved)

    def restore_if_written(self) -> None:
        """Restore, if PyTorch has counted a write. Unlike comparing values, that costs no sync."""
        if self._versions != self._get_versions():
            self.restore()
            self._versions = self._get_versions()

    def _get_versions(self) -> list[tuple[bool, int]]:
        return [
            (table[name] is tensor, tensor._version) for table, name, tensor, _ in self._entries
        ]


def _restore_modes(modes: dict[nn.Module, bool]) -> None:
    for module, training in modes.items():
        if module.training != training:
            module.train(training)  # which a layer may override, as LoRA does to unmerge weights
            module.training = training


def reseed(seed: int, device: torch.device) -> None:
    """Seed all global generators, so that a random model draws the same numbers on every call."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)


class SharedRandomRows(TorchDispatchMode):
    """Gives every cloud of a call the random numbers that it would draw alone.

    Args:
        ordinals: The random operations, counted from 0, that draw one row and repeat it.
    """

    def __init__(self, ordinals: Collection[int] = ()) -> None:
        super().__init__()
        self.ordinals, self._count = ordinals, 0
        self.single_row_ordinals: set[int] = set()
        """The operations that drew one row. In a call on one cloud, these are `ordinals`."""

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function.overloadpacket.__name__ not in _SHAPE_ONLY_DRAWS:
            return function(*args, **kwargs)
        ordinal, self._count = self._count, self._count + 1
        # The output's shape is that of the `size` list, or else of the first tensor.
        index = next((i for i, a in enumerate(args) if isinstance(a, list | Tensor)), None)
        shape = () if index is None else getattr(args[index], "shape", args[index])
        if tuple(shape[:1]) == (1,):
            self.single_row_ordinals.add(ordinal)
        if index is None or ordinal not in self.ordinals:
            return function(*args, **kwargs)
        first = args[index][:1] if isinstance(args[index], Tensor) else [1, *shape[1:]]
        row = function(*args[:index], first, *args[index + 1 :], **kwargs)
        rows = row.expand(*shape).clone()
        return args[index].copy_(rows) if function._schema.is_mutable else rows
