"""Reconstruct a field from noisy, gappy, blurred data, with its statistics learned on the way."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
