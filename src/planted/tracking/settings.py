"""What a user may tell the tracker. Whatever is None is learned."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Given:
    """Checked settings, in the data's own units."""

    psf: float | None = None
    step: float | None = None
    sign: int | None = None
    """1 for bright spots and -1 for dark ones."""
    amplitude: float | None = None
    noise: float | None = None
    background: np.ndarray | None = None
    hidden: np.ndarray | None = None
    """The pixels to leave out."""

    def binned(self, factor: int) -> "Given":
        """The same for pixels that each average `factor` along an axis."""
        if factor == 1:
            return self
        background, hidden = self.background, self.hidden
        return replace(
            self,
            psf=self.psf and self.psf / factor,
            step=self.step and self.step / factor,
            background=None if background is None else bin_pixels(background, factor),
            hidden=None if hidden is None else bin_pixels(hidden, factor) > 0,
        )


def bin_pixels(image: np.ndarray, factor: int) -> np.ndarray:
    """Average blocks of pixels along the last two axes; a height of one stays."""
    if factor == 1:
        return image
    height, width = image.shape[-2:]
    tall = min(factor, height)
    real = np.result_type(image.dtype, np.float32)
    rows: Any = sum(
        image[..., k : height - height % tall : tall, :].astype(real) for k in range(tall)
    )
    blocks: Any = sum(rows[..., k : width - width % factor : factor] for k in range(factor))
    return blocks / (tall * factor)
