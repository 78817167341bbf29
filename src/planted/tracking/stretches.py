"""Track a movie of any length in bounded memory, as overlapping stretches joined at their seams."""

import itertools
from typing import Any

import numpy as np

from planted.core import progress
from planted.tracking import identity, tubes
from planted.tracking import points as records
from planted.tracking.block import Block, track_block
from planted.tracking.settings import Given

STRETCH_PIXELS = 2**26
"""Of one stretch. Each takes four bytes."""
_SHORTEST, _LONGEST = 24, 4096


def plan(length: int, frame_pixels: int) -> list[tuple[slice, slice]]:
    """For each stretch, the frames that it reads and those that it answers for."""
    most = min(max(STRETCH_PIXELS // frame_pixels, _SHORTEST), _LONGEST)
    rim = min(max(most // 16, 2), 12)
    count = 1 if length <= most else -(-length // (most - 2 * rim))
    cuts = [length * index // count for index in range(count + 1)]
    return [
        (slice(max(start - rim, 0), min(stop + rim, length)), slice(start, stop))
        for start, stop in itertools.pairwise(cuts)
    ]


def track_stretches(raw: Any, given: Given, rng: np.random.Generator) -> list[Block]:
    """Track (T, H, W) frames. In the blocks, frames and tracks are numbered for the whole movie."""
    frame_pixels = raw.shape[1] * raw.shape[2]
    blocks: list[Block] = []
    hint, named = None, 0
    for read, owned in progress.steps(plan(len(raw), frame_pixels), "Tracking"):
        block = track_block(raw, read, given, rng, hint)
        points = block.points
        points["frame"] += read.start
        if read != owned and len(points):
            inside = (points["frame"] >= owned.start) & (points["frame"] < owned.stop)
            points = records.arrange(records.select(points, inside))
            points = tubes.trim(points, np.ones(len(points), bool))[0]
        if len(points):
            hint = block.learned
            names = named + np.arange(points["track"][-1] + 1)
            named += len(names)
            if blocks and len(blocks[-1].points):
                volume = 2 * (owned.stop - owned.start) * frame_pixels
                _carry_names(blocks[-1].points, block._replace(points=points), names, raw, volume)
            points["track"] = names[points["track"]]
        blocks.append(block._replace(points=points))
    return blocks


def _carry_names(
    earlier: np.ndarray, block: Block, names: np.ndarray, raw: Any, volume: int
) -> None:
    """Give the tracks that continue earlier ones those tracks' names."""
    old_names = np.unique(earlier["track"])
    both = records.join([records.arrange(earlier), block.points])
    both["track"][len(earlier) :] += len(old_names)
    assert block.population is not None
    for one, other in identity.links(both, block.population, 1 + (raw.shape[1] > 1), volume):
        if one < len(old_names) <= other:
            names[other - len(old_names)] = old_names[one]
