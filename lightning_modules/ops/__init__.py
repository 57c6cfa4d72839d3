"""Fast, differentiable operations that the networks are built from."""

import lazy_loader

# `ops.triton_kernels` imports Triton on first use, which happens only on a GPU.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["triton_kernels"])
