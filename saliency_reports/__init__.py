"""Results as files and media: HTML, PNG, PDF, PLY, CSV, JSON and W&B objects."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
