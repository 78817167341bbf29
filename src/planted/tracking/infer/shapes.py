"""Learn what the spots look like, from a few frames.

Blobs of one polarity and about one size make a kind. Its profile is the mean of theirs, ring by
ring, and stays Gaussian unless they differ from one by more than they scatter. Then the frames are
fitted with those kinds, and what is left says how shapes vary, how well the profiles fit, and what
noise a spot must be seen against.
"""

import math
from dataclasses import replace

import numpy as np

from planted.core.jit import bare_kernel
from planted.tracking import rows as records
from planted.tracking.filters import lower_spread
from planted.tracking.infer import fitting
from planted.tracking.infer.blobs import find_blobs
from planted.tracking.infer.detect import detect
from planted.tracking.infer.scores import Filter, Optics, pixels_of
from planted.tracking.model import noise
from planted.tracking.model.camera import Camera
from planted.tracking.model.drawing import draw_all, metric_of
from planted.tracking.model.spot import RADII, Bank, Spot

_PIXELS, _ENOUGH = 260_000, 60
"""The first sample, and the number of blobs short of which a larger one is taken."""
_MOST_KINDS, _MOST_EXAMPLES = 5, 240
_SAME_SIZE = math.log(1.55)
_SHARP = 0.62
_LOOSE = {"size_sd": 0.3, "ellipticity_sd": 0.5}
_RINGS, _RING = 24, 0.3
"""A profile is measured in this many rings, each this share of the core's sd wide."""


def some_frames(camera: Camera, pixels: int) -> Camera:
    """A copy of frames spread over the movie, of about this many pixels."""
    length = len(camera.residual)
    count = min(
        max(round(pixels / camera.frames[0].size), 1), length, 24 if camera.axes > 1 else 400
    )
    # Steps of the golden ratio cannot fall in with lasers that take turns.
    chosen = np.unique((np.arange(count) * 0.618 % 1 * length).astype(int))
    return camera.holding(camera.residual[chosen if count < length else np.arange(length)])


def widest_spot(camera: Camera) -> float:
    """The sd of the widest spots in frames that are not yet whitened, if they are wide."""
    blobs = find_blobs(some_frames(camera, 2 * _PIXELS).frames, coarse=3)
    blobs = blobs[blobs["score"] > 10]
    return float(np.quantile(blobs["width"], 0.8)) if len(blobs) > 1 else 0.0


def learn_spots(camera: Camera) -> tuple[Optics | None, bool]:
    """The kinds of spot that single frames show, if there are any; and whether those are sure."""
    for pixels in _PIXELS, 5 * _PIXELS:
        sample = some_frames(camera, pixels)
        blobs = find_blobs(sample.frames, camera.noise)
        blobs = blobs[blobs["sign"] != -(camera.given.sign or 0)]
        if len(blobs) >= _ENOUGH or len(sample.frames) == len(camera.frames):
            break
    spots, rows = _first_kinds(sample, blobs)
    if not spots:
        return None, False
    rows = _freed(sample, _freed(sample, rows, spots, None), spots, None)
    draw_all(sample.residual, sample.width, rows, drawn := Bank.of(spots), -1.0)
    optics = _refitted(sample, rows, spots)
    optics = _through_the_crowd(sample, optics, rows, drawn)
    for turn in range(5):
        before = optics
        draw_all(sample.residual, sample.width, rows, drawn, 1.0)
        rows = detect(sample, optics, records.blank(), 2, judge=not optics.plain)
        sample.flatten()
        rows = detect(sample, optics, rows, 2, refit=True)
        counts = np.bincount(rows["kind"], minlength=len(optics.filters))
        worth = np.bincount(rows["kind"], np.minimum(rows["score"], 15) ** 2 - 30, len(counts))
        kept = [kind for kind in np.argsort(-counts) if counts[kind] > 1 and worth[kind] > 30]
        kept = [kind for kind in _distinct(kept, optics.spots) if _recurs(camera, optics, kind)]
        if not kept:
            return None, False
        if kept != list(range(len(counts))):
            draw_all(sample.residual, sample.width, rows, optics.bank, 1.0)
            optics = Optics([optics.filters[kind] for kind in kept], optics.shot)
            rows = detect(sample, optics, records.blank(), 3)
        if not (present := np.unique(rows["kind"])).size:
            return None, False
        rows["kind"] = np.searchsorted(present, rows["kind"])
        drawn = Bank.of(spots := [optics.spots[kind] for kind in present])
        optics = _refitted(sample, rows, spots)
        if _alike(before.spots, optics.spots, 0.05 if turn else 0.03):
            break
    # A few spots that barely pass are the luck of fainter ones, and say little of their shape.
    few = len(rows) < 25 and np.median(rows["score"]) < 1.3 * noise.tail(optics.main.skew)
    return optics, not few


def _through_the_crowd(sample: Camera, optics: Optics, rows: np.ndarray, drawn: Bank) -> Optics:
    """A crowd of spots that are not yet fitted looks like strong, smooth noise. So try the noise of
    single pixels, and keep that if fitting the crowd then leaves no more."""
    spot = optics.main.spot
    if not 1.1 < spot.noise < 12 or spot.width < 0.8 * spot.extent:
        return optics
    trial = sample.holding(sample.residual[: 1 + _PIXELS // 3 // sample.frames[0].size].copy())
    draw_all(trial.residual, trial.width, rows[rows["frame"] < len(trial.frames)], drawn, 1.0)
    plain = replace(spot, noise=1.0, jitter=1.0, haze=0.0, misfit=0.0, size_sd=0.0)
    white, found = Optics.of([plain], trial, optics.shot), records.blank()
    for turn in range(4):
        found = detect(trial, white, found, 2, refit=turn > 0, judge=False)
        trial.flatten()
    if not len(found) or against_noise(plain, trial).noise > 1.1 or np.median(found["score"]) < 7:
        return optics
    sample.frames -= trial.static - sample.static
    return Optics.of([plain], sample, optics.shot)


def _recurs(camera: Camera, optics: Optics, kind: int) -> bool:
    """Single electrons and cosmic rays are as sharp as the narrowest particles, but have no
    successor: the nearest in the next frames is no nearer than the nearest in their own."""
    if optics.spots[kind].width > _SHARP:
        return True
    few = camera.holding(camera.residual[: max(_PIXELS // camera.frames[0].size, 4)].copy())
    rows = detect(few, Optics([optics.filters[kind]], optics.shot), records.blank(), 1)
    return len(rows) > 3 and recurrence(rows) > 0.3 + 0.7 / math.sqrt(len(rows))


def recurrence(rows: np.ndarray) -> float:
    """The share of spots with one in the next frame, or the one after, at less than half the
    distance to the nearest in their own. By chance it is a fifth, in two dimensions."""
    tree = records.tree(rows["frame"], rows["centre"], 1e4)
    early = tree.data[rows["frame"] < max(rows["frame"].max() - 1, 1)]
    if not len(early):
        return 0.0
    own = np.minimum(tree.query(early, k=2)[0][:, 1], 100)
    later = (tree.query(early + np.array([2e4 * lag, 0, 0]))[0] for lag in (1, 2))
    return max(float(np.mean(distance < 0.5 * own)) for distance in later)


def _alike(before: list[Spot], after: list[Spot], tolerance: float) -> bool:
    """Whether learning has settled."""
    return len(before) == len(after) and all(
        abs(math.log(old.width / new.width)) < tolerance
        and abs(math.log(old.noise / new.noise)) < 2 * tolerance
        and abs(old.ellipticity_sd - new.ellipticity_sd) < 3 * tolerance
        for old, new in zip(before, after, strict=True)
    )


def _distinct(kinds: list[int], spots: list[Spot]) -> list[int]:
    """Leave out each kind that an earlier one would detect nearly as well."""
    kept: list[int] = []
    radii = np.linspace(0, max(spot.reach for spot in spots), 400)
    curves = np.array([spot.at(radii) * radii ** ((spot.axes - 1) / 2) for spot in spots])
    curves /= np.linalg.norm(curves, axis=1, keepdims=True)
    for kind in kinds:
        if not np.any(curves[kept] @ curves[kind] > 0.87):
            kept.append(int(kind))
    return kept


def _first_kinds(sample: Camera, blobs: np.ndarray) -> tuple[list[Spot], np.ndarray]:
    """Gaussians for the commonest polarities and sizes, and rows for the blobs that they suit."""
    spots: list[Spot] = []
    parts, given = [records.blank()], sample.given.psf
    worth, sizes = np.minimum(blobs["score"], 20) ** 2 - 30, np.log(blobs["width"])
    if given:
        worth *= np.abs(sizes - math.log(given)) < 2 * _SAME_SIZE
    while len(spots) < (1 if given else _MOST_KINDS) and worth.any():
        choices = np.unique(np.column_stack([blobs["sign"], sizes]), axis=0)
        alike = (choices[:, :1] == blobs["sign"]) & (np.abs(choices[:, 1:] - sizes) < _SAME_SIZE)
        merit = (alike * np.exp(-((choices[:, 1:] - sizes) ** 2))) @ worth
        members = alike[np.argmax(merit)] & (worth != 0)
        if merit.max() < 60:
            break
        if members.sum() > 1:
            width = given or math.exp(np.average(sizes[members], weights=worth[members]))
            rows = records.blank(members.sum())
            rows["frame"], rows["centre"] = blobs["frame"][members], blobs["centre"][members]
            rows["amplitude"], rows["kind"] = 2 * blobs["contrast"][members], len(spots)
            parts.append(rows)
            spots.append(Spot.bell(width, blobs["sign"][members][0], sample.axes))
        worth[members] = 0
    return spots, records.join(parts)


def _loose(spot: Spot) -> Spot:
    """With room to take each particle's own shape and background."""
    spot = replace(spot, **_LOOSE, haze=1.0)  # type: ignore[arg-type]
    return spot if spot.axes > 1 else replace(spot, ellipticity_sd=0.0)


def _freed(sample: Camera, rows: np.ndarray, spots: list[Spot], drawn: Bank | None) -> np.ndarray:
    """Each row fitted by itself, with its shape left free. The frames end unchanged."""
    bank, free = Bank.of([_loose(spot) for spot in spots]), records.join([rows])
    work, flat = fitting.workspace(bank, sample.noise.shape), np.zeros((len(rows), 2, 3))
    planes, width = sample.residual, sample.width
    for index, sd in enumerate(sample.noise[pixels_of(rows["centre"], sample.noise.shape)]):
        row, group = rows[index : index + 1], np.array([index])
        if drawn:
            draw_all(planes, width, row, drawn, 1.0)
        fitting.fit(planes[row["frame"][0]], width, free, group, flat, bank, float(sd), work)
        if drawn:
            draw_all(planes, width, row, drawn, -1.0)
    return free


def _refitted(sample: Camera, rows: np.ndarray, spots: list[Spot]) -> Optics:
    """Better kinds, given rows that have been taken out of the sample as these kinds."""
    before, learned = Bank.of(spots), []
    for kind, spot in enumerate(spots):
        drawn = _examples(sample, rows, kind, spot)
        free = _freed(sample, drawn, spots, before)
        sd = sample.noise[pixels_of(free["centre"], sample.noise.shape)]
        clarity = drawn["amplitude"] * spot.norm / (sd * spot.jitter)
        clarity *= np.exp(drawn["shape"][:, 0] * spot.axes / 2)
        new = _shaped(_profiled(sample, spot, drawn, free, clarity), free, clarity)
        if sample.given.psf and new.gaussian:
            new = replace(new, reach=Spot.bell(sample.given.psf, 1, 1).reach)
        new = against_noise(new, sample)
        learned.append(_with_misfit(new, sample, drawn))
    return Optics.of(learned, sample, _shot_noise(sample, rows, before))


def _examples(sample: Camera, rows: np.ndarray, kind: int, spot: Spot) -> np.ndarray:
    """The rows of one kind that are furthest from their neighbours and the edges."""
    tree = records.tree(rows["frame"], rows["centre"], 1e4)
    own = np.flatnonzero(rows["kind"] == kind)
    room = tree.query(tree.data[own], k=2)[0][:, 1]
    inner = rows["centre"][own, -sample.axes :]
    edge = np.minimum(inner, np.array(sample.noise.shape[-sample.axes :]) - 1 - inner).min(axis=1)
    room = np.minimum(np.minimum(room, 2 * edge), 2 * spot.reach)
    count = min(max(np.sum(room > 1.3 * spot.reach), (len(own) + 2) // 3, 2), _MOST_EXAMPLES)
    return rows.take(own[np.argsort(-room, kind="stable")[:count]])


def _median(values: np.ndarray, weights: np.ndarray, share: float = 0.5) -> np.ndarray:
    """The weighted median, or another quantile, along the first axis."""
    order = np.argsort(values, axis=0)
    so_far = np.cumsum(np.take_along_axis(np.broadcast_to(weights, values.shape), order, 0), axis=0)
    middle = np.argmax(so_far >= so_far[-1] * share, axis=0)
    return np.take_along_axis(values, np.take_along_axis(order, middle[None], 0), 0)[0]


def _shaped(spot: Spot, rows: np.ndarray, clarity: np.ndarray) -> Spot:
    """Centre the sizes, and find how much shapes vary beyond the errors of their fits."""
    error = (2.0 if spot.axes > 1 else 2.5) / clarity**2
    weights = 1 / (error + 0.03**2)
    shapes = rows["shape"].astype(float)
    size = float(_median(shapes[:, 0], weights))
    spreads = []
    for values, variance in ((shapes[:, 0] - size) ** 2, 1), (shapes[:, 1:] ** 2, 4):
        typical = 1.074 if values.ndim == 1 else 1.204
        values = values if values.ndim == 1 else values.mean(axis=1)
        doubt = variance * _median(error, weights) * (1.3 + 3 / math.sqrt(len(rows)))
        spread = math.sqrt(max(_median(values, weights, 0.7) / typical - doubt, 0))
        spreads.append(spread if spread > 0.02 * variance else 0.0)
    reach = max(spot.reach * math.exp(size), 1.8)
    return replace(spot, reach=reach, size_sd=spreads[0], ellipticity_sd=spreads[1])


def _profiled(
    sample: Camera, spot: Spot, drawn: np.ndarray, rows: np.ndarray, clarity: np.ndarray
) -> Spot:
    """The profile that these rows show, ring by ring."""
    core = spot.width if spot.gaussian else max(spot.width, spot.reach / (_RINGS * _RING * 0.9))
    sums = np.zeros((len(rows), 3, _RINGS))
    _add_rings(sample.frames, spot.profile, spot.reach, drawn, rows, _RING * core, sums)
    counts, radii = sums[:, 0], sums[:, 1].sum(axis=0) / np.maximum(sums[:, 0].sum(axis=0), 1e-9)
    used = counts.sum(axis=0) > 0
    counts, radii = counts[:, used], radii[used]
    misses = sums[:, 2, used] / np.maximum(counts, 1e-9)
    # The outer rings are the background.
    outer = counts * (radii > 0.75 * radii[-1])
    misses -= (np.sum(misses * outer, axis=1) / np.maximum(outer.sum(axis=1), 1e-9))[:, None]
    misses /= rows["amplitude"][:, None]
    variance = (spot.norm / clarity[:, None]) ** 2 / np.maximum(counts, 1e-9) + 0.02**2
    miss = _median(misses, 1 / variance)
    scatter = _median((misses - miss) ** 2 / variance, (counts > 0) * 1.0) / 0.455
    error = 1.6 * np.maximum(scatter, 1) / np.sum(1 / (variance - 0.015**2), axis=0)
    values, shell = spot.at(radii) + miss, radii ** (spot.axes - 1) + 0.1 * core

    widths = core * np.geomspace(0.5, 2.5, 81)[:, None]
    bells = np.exp(-0.5 * (radii / widths) ** 2)
    peaks = (bells * shell) @ values / (bells**2 @ shell)
    left = values - peaks[:, None] * bells
    best = int(np.argmin(left**2 @ shell))
    matters = (left[best] ** 2 - error) @ shell > 0.004 * (values**2 @ shell)
    if not (matters and np.sum(left[best] ** 2 / error) > 3 * len(radii)):
        width = spot.width if spot.gaussian else widths[best, 0]
        return replace(spot, **_outline(Spot.bell(width, np.sign(peaks[best]), spot.axes)))
    # The profile ends where the rings add little that is certain.
    gain = np.cumsum((values**2 - 3 * error) * shell - 4e-4 * (values**2 @ shell))
    last = min(int(np.argmax(gain)) + 2, len(radii) - 1)
    from scipy.interpolate import PchipInterpolator

    knots, values = radii[: last + 1], np.append(values[:last], 0)
    centre = values[0] + (values[0] - values[1]) * knots[0] ** 2 / (knots[1] ** 2 - knots[0] ** 2)
    curve = PchipInterpolator(np.append(-1e-6, knots**2), np.append(centre, values))
    profile = curve((np.minimum(RADII, 1) * knots[-1]) ** 2)
    profile = (profile / np.abs(profile).max()).astype(np.float32)
    return replace(spot, profile=profile, reach=float(knots[-1]), gaussian=False)


def _outline(spot: Spot) -> dict:
    return {"profile": spot.profile, "reach": spot.reach, "gaussian": spot.gaussian}


@bare_kernel
def _add_rings(
    planes: np.ndarray,
    profile: np.ndarray,
    reach: float,
    drawn: np.ndarray,
    rows: np.ndarray,
    ring: float,
    sums: np.ndarray,
) -> None:
    """For each row and ring: the pixels, their radii, and what the row's fit leaves of them."""
    _, height, width = planes.shape
    for index in range(len(rows)):
        row, old = rows[index], drawn[index]
        a, b, c = metric_of(row["shape"], reach)
        d, e, f = metric_of(old["shape"], reach)
        last, (y, x) = len(profile) - 2, (row.centre[0], row.centre[1])
        half = 1.2 * _RINGS * ring * math.exp(row["shape"][0])
        for line in range(max(int(y - half), 0), min(int(y + half) + 1, height)):
            for column in range(max(int(x - half), 0), min(int(x + half) + 1, width)):
                dy, dx, value = line - y, column - x, planes[row.frame, line, column]
                place = a * dy * dy + b * dy * dx + c * dx * dx
                radius = reach * math.sqrt(place / last)
                if radius < _RINGS * ring and value == value:
                    dy, dx = line - old.centre[0], column - old.centre[1]
                    before = d * dy * dy + e * dy * dx + f * dx * dx
                    value += old.amplitude * profile[int(min(before + 0.5, last))]
                    value -= row.amplitude * profile[int(min(place + 0.5, last))]
                    sums[index, 0, int(radius / ring)] += 1
                    sums[index, 1, int(radius / ring)] += radius
                    sums[index, 2, int(radius / ring)] += value


def against_noise(spot: Spot, sample: Camera) -> Spot:
    """Choose the blur that measures a haze, if one helps, and measure the noise that is left."""
    best, top = spot, 0.0
    planes = sample.residual[: 1 + 2 * _PIXELS // sample.residual[0].size]
    for haze, cost in (0, 1), (4, 1.1), (2, 1.15):
        if 6 * haze * spot.extent > sample.width:
            continue
        trial = Filter(replace(spot, haze=haze * spot.extent, noise=1.0), sample)
        stride = max(int(spot.width), 1)
        scores = np.where(trial.scale > 0, trial.each(planes), np.nan)[:, ::stride, ::stride]
        noise = max(_spread(scores, trial.skew), 1e-3)
        if trial.response[0] / (noise * cost) > top:
            slopes = _spread(np.diff(scores, axis=2), 0.0)
            white = math.sqrt(-2 * math.expm1(-((stride / spot.width) ** 2) / 4))
            jitter = max(slopes / white, 1e-3)
            best, top = replace(trial.spot, noise=noise, jitter=jitter), trial.response[0] / noise
        if best.noise < 1.1 * best.jitter and not best.haze:
            break
    if sample.given.noise:
        level = sample.given.noise / sample.unit / float(np.median(sample.noise))
        return replace(best, noise=level, jitter=level)
    return best


def _spread(scores: np.ndarray, skew: float) -> float:
    """The sd of scores whose skew shortens their lower tail."""
    return lower_spread(scores) / max(1 - 0.41 * skew, 0.4)


def _with_misfit(spot: Spot, sample: Camera, rows: np.ndarray) -> Spot:
    """From the scores that are left around the brighter rows, beyond what noise would leave."""
    one = Filter(spot, sample)
    strength = rows["amplitude"] * one.gain[pixels_of(rows["centre"], one.gain.shape)] + 1e-9
    scores = one.each(sample.residual)
    angles = np.linspace(0, 2 * np.pi, 8 if spot.axes > 1 else 2, endpoint=False)
    ring = spot.extent * np.column_stack([np.sin(angles), np.cos(angles)])
    places = rows["centre"][:, None] + np.concatenate([1.5 * ring, 2.5 * ring])
    left = scores[
        (
            np.repeat(rows["frame"], places.shape[1]),
            *pixels_of(places.reshape(-1, 2), one.gain.shape),
        )
    ]
    squares = np.mean(left.reshape(len(rows), -1) ** 2, axis=1)
    excess = float(_median((squares - 1.3) / strength**2, np.minimum(strength, 60) ** 2))
    misfit = min(3 * math.sqrt(max(excess, 0)), 0.15)
    # Spots that stray from the profile also stray in shape, now and then by far more than usual.
    size, ellipticity = (
        max(spot.size_sd, misfit),
        max(spot.ellipticity_sd, misfit * (spot.axes > 1)),
    )
    return replace(spot, misfit=misfit, size_sd=size, ellipticity_sd=ellipticity)


def _shot_noise(sample: Camera, rows: np.ndarray, bank: Bank) -> float:
    """How the variance of single pixels rises with the light of the spots on them."""
    light = np.zeros_like(sample.residual)
    draw_all(light, sample.width, rows, bank, 1.0)
    lit = np.nonzero(light[..., 2 : sample.width - 2] > 0.5 * sample.noise[:, 2:-2])
    t, y, x = lit[0], lit[1], lit[2] + 2
    # Fourth differences are blind to what a fit leaves of a spot.
    taps = np.array([1, -4, 6, -4, 1]) / math.sqrt(70)
    rough = sample.residual[t[:, None], y[:, None], x[:, None] + np.arange(-2, 3)] @ taps
    known = np.isfinite(rough)
    squares, light, base = rough[known] ** 2, light[t, y, x][known], sample.noise[y, x][known] ** 2
    shot = error = 0.0
    for _ in range(4):
        variance = base + max(shot, 0) * light
        weights = light / variance**2
        information = weights @ light + 1e-30
        shot = weights @ (np.minimum(squares, 16 * variance) - base) / information
        error = math.sqrt(6 / information)
    return float(shot) if shot > 2 * error else 0.0
