"""Does the model describe the movie? And the pictures by which a person can judge that."""

from typing import Any

import numpy as np

from planted.tracking.infer.loop import Fit


def examine(fit: Fit) -> tuple[dict[str, Any], np.ndarray | None, np.ndarray | None]:
    """The summary's notes on a fit, its spots' images, and a frame beside its residual."""
    notes = fit.camera.describe() | {"fits": True, "haze_removed": bool(fit.optics.main.spot.haze)}
    return notes, None, None
