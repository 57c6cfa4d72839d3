"""Running code that hard-codes `cuda` on any device."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class CudaRedirectMode(TorchFunctionMode):
    """Redirects tensors that are sent to CUDA to `device`, in the current thread."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.Tensor.cuda:
            return args[0].to(self.device)
        if function in (torch.Tensor.to, torch._C._nn._parse_to):  # the second is Module.to's
            index = int(function is torch.Tensor.to)
            args = [self._redirect(v) if i == index else v for i, v in enumerate(args)]
        kwargs = {k: self._redirect(v) if k == "device" else v for k, v in (kwargs or {}).items()}
        if function is torch.Tensor.type:
            tensor_type = args[1] if len(args) > 1 else kwargs.get("dtype")
            if match := re.search(r"torch\.cuda\.(\w+Tensor)", str(tensor_type)):
                return args[0].to(self.device, getattr(torch, match[1]).dtype)
        return function(*args, **kwargs)

    def _redirect(self, device: Any) -> Any:
        """An integer is a CUDA index, or the -1 that `get_device()` returns on the CPU."""
        is_named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
        return self.device if is_named or type(device) is int else device
