"""Signs, angles and rotations from noisy comparisons of pairs, and the limits of detection."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
