"""Spots that one frame shows by itself: find the peaks of the score, fit them, and look again.

A score is judged against all that could have made it by chance: the noise; the photon noise and
the misfit of bright neighbours; and whatever the model leaves unexplained nearby.
"""

import math
from typing import Any

import numpy as np

from planted.core.jit import bare_kernel
from planted.core.threads import slices, thread_map
from planted.tracking import rows as records
from planted.tracking.infer import fitting
from planted.tracking.infer.fitting import Work
from planted.tracking.infer.scores import Optics, divide_by_root, find_peaks, local_excess
from planted.tracking.model import noise
from planted.tracking.model import spot as kinds
from planted.tracking.model.camera import Camera
from planted.tracking.model.spot import Bank, Spot

SURE = 5.0
"""The score from which a spot is fitted. Noise passes it once in some millions of pixels."""
_KEPT = 0.9
"""A spot is dropped if its fitted score falls below this share of that."""
_HALO = Spot.bell(1, 1, 2)
_HALO_PROFILE, _HALO_REACH = _HALO.profile, _HALO.reach
_TURNS = 6


class Detector:
    """One thread's filters and scratch space."""

    def __init__(self, camera: Camera, optics: Optics) -> None:
        self.camera, self.optics, self.bank = camera, optics, optics.bank
        self.filters = [one.twin() for one in optics.filters]
        shape = camera.residual.shape[1:]
        self.scores = np.zeros((len(self.filters), *shape), np.float32)
        self.scales = np.array([one.scale for one in self.filters])
        self.excess = np.zeros(shape, np.float32)
        self.sites = np.empty((shape[0] * shape[1] // 8 + 8, 4))
        self.work = fitting.workspace(self.bank, shape)
        self.least = np.array([noise.tail(one.skew) * SURE / 5 for one in self.filters])

    def pursue(self, frame: int, spots: np.ndarray, rounds: int, refit: bool = False) -> np.ndarray:
        """Add to the spots that are already out of a frame, and leave its scores in `scores`."""
        plane = self.camera.residual[frame]
        if refit:
            spots = self._settle(plane, spots, 0)
        for turn in range(rounds + 1):
            self._score(plane)
            if turn == rounds or not len(new := self._peaks(frame, spots)):
                break
            known = len(spots)
            spots = self._settle(plane, records.join([spots, new]), known)
            if len(spots) <= known:
                self._score(plane)
                break
        return spots

    def judged(self, frame: int, spots: np.ndarray) -> np.ndarray:
        """Put back the spots that do not stand out from their surroundings."""
        self._halos(spots, 1.0)
        model = self.optics.gains, self.bank
        _judge(spots, self.scores, self.scales, self.excess, self.camera.width, *model)
        self.excess[:] = 0
        kept = spots["score"] > _KEPT * self.least[spots["kind"]]
        if kept.all():
            return spots
        dropped = records.select(spots, ~kept)
        fitting.draw_all(self.camera.residual, self.camera.width, dropped, self.bank, 1.0)
        self.filters[0](self.camera.residual[frame], self.scores[0])
        return records.select(spots, kept)

    def mute(self, spots: np.ndarray, scores: np.ndarray) -> None:
        """Even out a frame's scores beside bright spots."""
        if self._halos(spots, 1.0):
            divide_by_root(scores, self.excess)

    def _score(self, plane: np.ndarray) -> None:
        for one, out in zip(self.filters, self.scores, strict=True):
            one(plane, out)

    def _halos(self, spots: np.ndarray, sign: float) -> int:
        camera = self.camera
        return _cast_halos(self.excess, camera.noise, spots, self.optics.gains, self.bank, sign)

    def _peaks(self, frame: int, spots: np.ndarray) -> np.ndarray:
        count = 0
        for kind, plane in enumerate(self.scores):
            before, count = count, find_peaks(plane, self.least[kind], self.sites, count)
            self.sites[before:count, 3] = kind
        if not count:
            return records.blank()
        sites = self.sites[np.argsort(-self.sites[:count, 2], kind="stable")]
        self._halos(spots, 1.0)
        new = records.blank(count)
        new["frame"], new["source"] = frame, records.FITTED
        count = _choose(sites, self.excess, self.optics.gains, self.bank, self.least, new)
        self.excess[:] = 0
        return new[:count]

    def _settle(self, plane: np.ndarray, spots: np.ndarray, known: int) -> np.ndarray:
        """Fit the new spots, which follow the `known` ones, and all that they disturb."""
        model = self.camera.noise, self.optics.gains, self.bank
        state = np.where(np.arange(len(spots)) < known, 1, 0).astype(np.int32)
        order = np.argsort(spots["centre"][:, 1], kind="stable")
        _settle(plane, spots, order, state, *model, self.least, _FLAT, self.work)
        return records.select(spots, state >= 0)


_FLAT = np.zeros((2, 3))


def detect(
    camera: Camera,
    optics: Optics,
    known: np.ndarray,
    rounds: int,
    *,
    refit: bool = False,
    scores: np.ndarray | None = None,
) -> np.ndarray:
    """Take the spots out of every frame, and return them with the `known` ones, sorted by frame.

    `scores` gets what is left of the main kind's.
    """
    edges = np.searchsorted(known["frame"], np.arange(len(camera.residual) + 1))

    def some_frames(part: slice) -> np.ndarray:
        detector, found = Detector(camera, optics), []
        for frame in range(part.start, part.stop):
            spots = records.join([known[edges[frame] : edges[frame + 1]]])
            found.append(detector.judged(frame, detector.pursue(frame, spots, rounds, refit)))
            if scores is not None:
                scores[frame] = detector.scores[0]
                detector.mute(found[-1], scores[frame])
        return records.join(found)

    return records.join(thread_map(some_frames, _parts(camera)))


def rescore(camera: Camera, optics: Optics, known: np.ndarray, scores: np.ndarray) -> None:
    """Score the residual, from which the `known` spots are gone, for the main kind."""
    edges = np.searchsorted(known["frame"], np.arange(len(camera.residual) + 1))

    def some_frames(part: slice) -> None:
        detector = Detector(camera, optics)
        for frame in range(part.start, part.stop):
            detector.filters[0](camera.residual[frame], scores[frame])
            detector.mute(known[edges[frame] : edges[frame + 1]], scores[frame])

    thread_map(some_frames, _parts(camera))


def _parts(camera: Camera) -> list[slice]:
    """The lines of a kymograph are too short for threads to gain."""
    return slices(len(camera.residual), None if camera.axes > 1 else 1)


@bare_kernel
def at(image: np.ndarray, width: int, place: np.ndarray) -> float:
    """The value of the pixel nearest to a place."""
    y, x = int(place[0] + 0.5), int(place[1] + 0.5)
    return image[min(max(y, 0), len(image) - 1), min(max(x, 0), width - 1)]


@bare_kernel
def _strength(spot: Any, gains: np.ndarray, width: int) -> float:
    larger = math.exp(min(spot.shape[0], 0.3) * (1 if gains.shape[1] > 1 else 0.5))
    return spot.amplitude * at(gains[spot.kind], width, spot.centre) * larger


@bare_kernel
def _halo(spot: Any, sd: np.ndarray, gains: np.ndarray, bank: Bank) -> float:
    """The variance that a spot adds to the scores at its centre."""
    misfit = bank.numbers[spot.kind, kinds.MISFIT] * _strength(spot, gains, sd.shape[1])
    photons = bank.shot * spot.amplitude * max(bank.profiles[spot.kind, 0], 0)
    return misfit**2 + 0.5 * photons / at(sd, sd.shape[1], spot.centre) ** 2


@bare_kernel
def _cast_halos(
    excess: np.ndarray, sd: np.ndarray, spots: np.ndarray, gains: np.ndarray, bank: Bank, sign: float
) -> int:
    count = 0
    for index in range(len(spots)):
        spot = spots[index]
        spot.presence = _halo(spot, sd, gains, bank)
        if spot.presence > 0.1:
            kind = bank.numbers[spot.kind]
            spread = (1.5 if kind[kinds.MISFIT] > 0 else 1.2) * kind[kinds.EXTENT]
            reach = _HALO_REACH * spread * math.exp(spot.shape[0])
            peak = sign * spot.presence
            fitting.stamp_round(excess, sd.shape[1], spot.centre, reach, _HALO_PROFILE, peak)
            count += 1
        else:
            spot.presence = 0
    return count


@bare_kernel
def _choose(
    sites: np.ndarray,
    excess: np.ndarray,
    gains: np.ndarray,
    bank: Bank,
    least: np.ndarray,
    new: np.ndarray,
) -> int:
    """Start spots at the highest peaks. Those close to a higher one wait for the next round."""
    count = 0
    for index in range(len(sites)):
        y, x, kind = int(sites[index, 0]), int(sites[index, 1]), int(sites[index, 3])
        score = sites[index, 2]
        if score**2 < least[kind] ** 2 * (1 + excess[y, x]):
            continue
        spot = new[count]
        spot.kind, spot.centre[0], spot.centre[1] = kind, y, x
        spot.amplitude = score / gains[kind, y, x]
        reach = _HALO_REACH * 1.4 * bank.numbers[kind, kinds.EXTENT]
        peak = (1.5 * score / least[kind]) ** 2
        fitting.stamp_round(excess, excess.shape[1], spot.centre, reach, _HALO_PROFILE, peak)
        count += 1
    return count


@bare_kernel
def _settle(
    plane: np.ndarray,
    spots: np.ndarray,
    order: np.ndarray,
    state: np.ndarray,
    sd: np.ndarray,
    gains: np.ndarray,
    bank: Bank,
    least: np.ndarray,
    flat: np.ndarray,
    work: Work,
) -> None:
    """Fit spots in turn until none disturbs another. `order` sorts them along x, and `state` is 0
    for one that waits, 1 for one at rest, and −1 for one dropped."""
    width, widest = sd.shape[1], 0.0
    for index in range(len(spots)):
        spot = spots[index]
        widest = max(widest, bank.numbers[spot.kind, kinds.EXTENT] * math.exp(spot.shape[0]))
        if spot.score == 0:
            fitting.draw(plane, width, spot, bank, -1.0)
    for _ in range(_TURNS):
        for rank in range(len(order)):
            index = order[rank]
            if state[index]:
                continue
            spot, fresh = spots[index], spots[index].score == 0
            fitting.draw(plane, width, spot, bank, 1.0)
            moved = fitting.fit(plane, width, spot, bank, at(sd, width, spot.centre), flat, 4, work)
            spot.score = _strength(spot, gains, width) + 1e-9
            state[index] = 1 if spot.score > _KEPT * least[spot.kind] else -1
            own = bank.numbers[spot.kind, kinds.EXTENT] * math.exp(spot.shape[0])
            for way in -1, 1:
                near = rank + way
                while 0 <= near < len(order):
                    other = spots[order[near]]
                    if abs(other.centre[1] - spot.centre[1]) > 2.5 * (own + widest) + 2:
                        break
                    its = bank.numbers[other.kind, kinds.EXTENT] * math.exp(other.shape[0])
                    apart = math.hypot(other.centre[0] - spot.centre[0], other.centre[1] - spot.centre[1])
                    if state[order[near]] >= 0:
                        if apart < max(own, its) and other.score > spot.score:
                            state[index] = -1
                        overlap = math.exp(-(apart**2) / (2 * (own**2 + its**2)))
                        stir = spot.score if fresh or state[index] < 0 else moved
                        if 2 * overlap * stir > 0.5 + 0.01 * other.score:
                            state[order[near]] = 0
                    near += way
            if state[index] > 0:
                fitting.draw(plane, width, spot, bank, -1.0)


@bare_kernel
def _judge(
    spots: np.ndarray,
    scores: np.ndarray,
    scales: np.ndarray,
    excess: np.ndarray,
    columns: int,
    gains: np.ndarray,
    bank: Bank,
) -> None:
    for index in range(len(spots)):
        spot = spots[index]
        kind, y, x = spot.kind, spot.centre[0], spot.centre[1]
        width = bank.numbers[kind, kinds.EXTENT]
        others = at(excess, columns, spot.centre) - spot.presence
        variance = max(local_excess(scores[kind], scales[kind], y, x, width), 1 + others)
        spot.score = _strength(spot, gains, columns) / math.sqrt(variance) + 1e-9
