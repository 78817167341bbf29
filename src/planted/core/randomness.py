"""How ``rng`` arguments become generators."""

import numpy as np

from planted.core.errors import PlantedError

Seed = int | np.random.Generator | np.random.SeedSequence | None


def generator(rng: Seed, *, repeatable: bool = True) -> np.random.Generator:
    """Return the generator that `rng` names.

    With `rng` left out, inference must give the same answer on every run, so the seed is
    fixed. Simulators pass ``repeatable=False`` and draw fresh data, as NumPy does.
    """
    try:
        return np.random.default_rng(0 if rng is None and repeatable else rng)
    except (TypeError, ValueError) as error:
        raise PlantedError(
            f"rng must be a whole number of at least 0 or a NumPy generator, not {rng!r}."
        ) from error
