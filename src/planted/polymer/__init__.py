"""The planted directed polymer: infer a random walk from noisy images, with any beliefs.

`ensemble` and `run` simulate the lattice model, and `tree` solves its mean-field version exactly.
The public names are listed in ``__init__.pyi`` and load on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
