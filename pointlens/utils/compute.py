"""Dispatch between kernels and generic PyTorch code, and the matrix products that both use."""

import warnings
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

KERNEL_DEVICES = {"cpu"}
GPU_DEVICES = {"cuda"}
TRITON_DTYPES = torch.float32, torch.float16, torch.bfloat16
TF32_MASK = -(2**13)  # clears the 13 mantissa bits of a float32 that TF32 drops

type SampleFunction = Callable[..., Tensor]


def use_kernels(tensor: Tensor) -> bool:
    """Return whether the numba kernels support the device and dtype of `tensor`."""
    return tensor.device.type in KERNEL_DEVICES and tensor.dtype in (torch.float32, torch.bfloat16)


def is_on_gpu(tensor: Tensor) -> bool:
    """Return whether `tensor` is on a device with Triton kernels and fast float16."""
    return tensor.device.type in GPU_DEVICES


def use_gpu_kernel(check: Callable[..., None], tensor: Tensor, *variant: Hashable) -> bool:
    """Return whether a GPU kernel supports `tensor` and has matched the generic path there.

    Args:
        check: Called once as `check(sample, *variant)`, where `sample(*shape)` returns seeded
            normal values with the device and dtype of `tensor`. It raises on a mismatch.
        tensor: The kernel's input.
        variant: The other settings that the kernel is compiled for.
    """
    is_supported = is_on_gpu(tensor) and tensor.dtype in TRITON_DTYPES and tensor.numel() > 0
    return is_supported and _verify_kernel(check, tensor.device, tensor.dtype, *variant)


@cache
def _verify_kernel(
    check: Callable[..., None], device: torch.device, dtype: torch.dtype, *variant: Hashable
) -> bool:
    generator = torch.Generator().manual_seed(0)

    def sample(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device="cpu").to(device, dtype)

    try:
        with torch.inference_mode(False), torch.autocast(device.type, enabled=False):
            check(sample, *variant)
    except ImportError:  # Triton is not available on every platform
        return False
    except torch.OutOfMemoryError:  # not cached, so that a later call tries again
        raise
    except Exception as error:  # such as a missing C compiler, or a GPU that is too old
        message = f"{check.__module__}: a {dtype} kernel failed on {device}: {error}"
        warnings.warn(f"{message}\nSlower generic code is used instead.", stacklevel=1)
        return False
    return True


def launch_kernel(kernel: Any, program_count: int, *arguments: Any, **options: Any) -> None:
    """Launch a Triton kernel on a 1-D grid, on the device of its first argument."""
    with torch.cuda.device_of(arguments[0]):
        kernel[(program_count,)](*arguments, enable_fp_fusion=True, **options)


def to_array(tensor: Tensor) -> np.ndarray:
    """Return `tensor` as a contiguous float32 array, without a copy where possible."""
    return tensor.detach().float().contiguous().numpy()


def compute_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Return `x @ weight.T + bias` in the dtype of `x`, with no gradient and an optional ReLU."""
    x, weight = x.detach(), weight.detach().to(x.dtype)
    bias = None if bias is None else bias.detach().to(x.dtype)
    # For one or two rows, oneDNN spends longer repacking a large weight than multiplying.
    needs_repacking = (
        x.numel() <= 2 * x.shape[-1] and weight.numel() >= 2**22 and not weight.is_contiguous()
    )
    use_onednn = use_kernels(x) and _prefer_onednn(x.dtype) and not needs_repacking
    with torch.autocast(x.device.type, enabled=False):
        result = (_run_onednn_linear if use_onednn else _run_torch_linear)(x, weight, bias, relu)
    return result.detach()  # otherwise autograd treats it as a view and forbids in-place changes


def compute_linear_unchecked(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """`compute_linear` with less overhead, for float32 on a CPU outside autograd and autocast."""
    run_linear = _run_onednn_linear if _prefer_onednn(x.dtype) else _run_torch_linear
    return run_linear(x, weight, bias, relu)


def prepare_weight(weight: Tensor) -> Tensor:
    """Return a constant `weight` in the memory layout that `compute_linear` is fastest with."""
    return (
        weight.T.contiguous().T
        if use_kernels(weight) and not _prefer_onednn(weight.dtype)
        else weight
    )


def matmul_float32(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right` to float32 precision, even under TF32 or autocast. No gradient.

    The TF32 setting is shared by all threads, so it is not changed. Each operand is split instead,
    into the bits that TF32 keeps and the remainder.
    """
    with torch.autocast(left.device.type, enabled=False):
        if left.dtype != torch.float32 or torch.backends.cuda.matmul.fp32_precision != "tf32":
            return left @ right
        a, b = ((x.view(torch.int32) & TF32_MASK).view(torch.float32) for x in (left, right))
        return torch.cat([a, a, left - a], -1) @ torch.cat([b, right - b, b], -2)


def probe_linear_operator(linear: Callable[[Tensor, Tensor, Tensor], Tensor]) -> bool:
    """Return whether `linear(x, weight, bias)`, a private PyTorch operator, exists and works."""
    x = torch.arange(-8, 24, dtype=torch.float32, device="cpu").view(2, 16)
    weight, bias = x.abs(), x[1, :2]
    try:
        result = linear(x, weight, bias)
        return torch.allclose(result.float(), (x.unsqueeze(1) * weight).sum(2) + bias, rtol=0.1)
    except AttributeError, RuntimeError, TypeError:
        return False


def _run_onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if relu else "none", [], "")


def _run_torch_linear(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    result = torch.nn.functional.linear(x, weight, bias)
    return result.relu_() if relu else result


def _prefer_onednn(dtype: torch.dtype) -> bool:
    """PyTorch sends float32 to MKL, which ignores AVX-512 on AMD but is faster with AVX2."""
    prefer_mkl = dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return not prefer_mkl and _has_onednn(dtype)


@cache
def _has_onednn(dtype: torch.dtype) -> bool:
    return probe_linear_operator(
        lambda x, w, b: _run_onednn_linear(x.to(dtype), w.to(dtype), b.to(dtype), False)
    )
