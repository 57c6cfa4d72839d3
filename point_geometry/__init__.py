"""Point clouds, batches, coordinate frames, sampling, neighbour search and shape files."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
