"""PointNet, DGCNN and PointConv as plain modules: (B, N, 3) to logits."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
