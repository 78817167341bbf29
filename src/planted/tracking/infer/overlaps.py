"""Bright spots that meet: share their light, widen their errors, and keep their identities."""

import numpy as np

from planted.core.jit import bare_kernel
from planted.core.threads import slices, thread_map
from planted.tracking import rows as records
from planted.tracking.infer import fitting
from planted.tracking.infer.detect import at
from planted.tracking.infer.graph import Stage
from planted.tracking.infer.paths import chained
from planted.tracking.infer.scores import Optics
from planted.tracking.model import spot as kinds
from planted.tracking.model.camera import Camera
from planted.tracking.model.dynamics import Dynamics
from planted.tracking.model.spot import Bank

_TURNS = 6
_FAINTEST = 3.5
"""The score that shows a particle in a frame where its track says where to look."""


def widened(rows: np.ndarray, optics: Optics) -> np.ndarray:
    """A copy of fitted spots, with the errors of a joint fit where they overlap.

    Each was fitted with its neighbours held still, but two spots can trade light and position.
    How freely follows from the overlaps of two Gaussians and their slopes.
    """
    rows = records.join([rows])
    widths = optics.bank.numbers[rows["kind"], kinds.WIDTH] * np.exp(rows["shape"][:, 0])
    if not len(rows):
        return rows
    pairs = records.neighbours(rows["frame"], rows["centre"], 4 * float(np.median(widths)))
    one, other = np.concatenate([pairs, pairs[:, ::-1]]).T
    offsets = (rows["centre"][one] - rows["centre"][other]) ** 2 + 1e-9
    apart = offsets.sum(axis=1) / (widths[one] ** 2 + widths[other] ** 2)
    light = np.exp(-apart / 2)
    mixed, slopes, firm = light**2 * apart, light * (1 - apart), 1.1
    along = sum(
        0.5 / np.maximum(1 - sign * slopes - mixed / (firm + sign * light), 1e-3) for sign in (1, -1)
    )
    share = offsets / offsets.sum(axis=1, keepdims=True)
    factor = share * np.reshape(along, (-1, 1)) + (1 - share) / (1.001 - light[:, None] ** 2)
    before = rows["seen_var"].copy()
    np.add.at(rows["seen_var"], one, before[one] * (factor - 1))
    rows["seen_var"] = np.minimum(rows["seen_var"], before + 0.4 * widths[:, None] ** 2)
    np.add.at(rows["light_var"], one, (rows["light_var"][one] / (1.02 - light**2)) * light**2)
    return rows


def shared(tracks: np.ndarray, levels: np.ndarray, camera: Camera, optics: Optics) -> np.ndarray:
    """Refit the rows of bright tracks that are in doubt, and return all that are then fitted.

    A row is in doubt if it has no fitted spot, or is close to one that has none. Each is held to
    what the rest of its track predicts: the `levels` (2, n) give the mean and variance of its
    amplitude. So a spot that two particles had made together is given back to both.
    """
    missing, reach = tracks["source"] != records.FITTED, 4 * optics.main.spot.extent
    doubtful = missing.copy()
    pairs = records.neighbours(tracks["frame"], tracks["mean"], reach)
    doubtful[pairs[missing[pairs].any(axis=1)]] = True
    chosen = np.flatnonzero(doubtful)
    chosen = chosen[np.lexsort([~missing[chosen], tracks["frame"][chosen]])]
    rows = tracks.take(chosen)
    priors = np.empty((len(rows), 2, 3))
    priors[:, 0, 0], priors[:, 1, 0] = levels[0, chosen], 1 / levels[1, chosen]
    priors[:, 0, 1:], priors[:, 1, 1:] = rows["prior"], 1 / (rows["prior_var"] + 0.01)
    edges = np.searchsorted(rows["frame"], np.arange(len(camera.residual) + 1))
    kept = np.ones(len(rows), bool)

    def some_frames(part: slice) -> None:
        work = fitting.workspace(optics.bank, camera.noise.shape)
        model = camera.noise, optics.gains, optics.bank
        _share(camera.residual, rows, priors, edges[part.start : part.stop + 1], *model, work, kept)

    thread_map(some_frames, slices(len(camera.residual)))
    rows["source"] = records.FITTED
    return records.join([records.select(tracks, ~doubtful), records.select(rows, kept)])


@bare_kernel
def _share(
    planes: np.ndarray,
    rows: np.ndarray,
    priors: np.ndarray,
    edges: np.ndarray,
    sd: np.ndarray,
    gains: np.ndarray,
    bank: Bank,
    work: fitting.Work,
    kept: np.ndarray,
) -> None:
    width = sd.shape[1]
    for frame in range(len(edges) - 1):
        # Every particle starts where, and as bright as, its track says.
        for index in range(edges[frame], edges[frame + 1]):
            row = rows[index]
            if row.source == records.FITTED:
                fitting.draw(planes[row.frame], width, row, bank, 1.0)
            else:
                row.centre[0], row.centre[1] = row.mean[0], row.mean[1]
            row.amplitude = priors[index, 0, 0]
            fitting.draw(planes[row.frame], width, row, bank, -1.0)
        for turn in range(_TURNS + 2):
            for index in range(edges[frame], edges[frame + 1]):
                row = rows[index]
                if not kept[index]:
                    continue
                fitting.draw(planes[row.frame], width, row, bank, 1.0)
                noise = at(sd, width, row.centre)
                fitting.fit(planes[row.frame], width, row, bank, noise, priors[index], 1, work)
                row.score = row.light * at(gains[row.kind], width, row.centre)
                if row.source != records.FITTED and turn in (2, _TURNS - 1):
                    kept[index] = row.score > _FAINTEST and row.light > 0.4 * priors[index, 0, 0]
                if kept[index]:
                    fitting.draw(planes[row.frame], width, row, bank, -1.0)


def unswapped(tracks: np.ndarray, dynamics: Dynamics, stage: Stage) -> np.ndarray:
    """Exchange the tails of tracks that met, where that is more probable.

    While two particles are close, messages between frames blur one with the other. So the same
    link weights are taken once across each whole encounter, from before it to after it.
    """
    pairs = records.neighbours(tracks["frame"], tracks["mean"], 2.5 * stage.width)
    if not len(pairs):
        return tracks
    pairs = np.sort(pairs, axis=1)
    pairs = pairs[np.lexsort([pairs[:, 0], pairs[:, 1] - pairs[:, 0]])]
    track = tracks["track"]
    fresh = np.append(True, ((np.diff(pairs, axis=0) != 1) | (np.diff(track[pairs], axis=0) != 0)).any(axis=1))
    encounter = np.cumsum(fresh) - 1
    distance = np.linalg.norm(np.subtract(*tracks["mean"][pairs.T]), axis=1)
    closest = pairs[np.lexsort([distance, encounter])[fresh]]
    graph, seen = chained(tracks, stage)
    graph.propagate(dynamics)
    before = np.searchsorted(seen, pairs[fresh]) - 1
    after = np.searchsorted(seen, pairs[np.roll(fresh, -1)], "right")
    names = np.append(graph.rows["track"], -1)
    through = ((names[before] == track[closest]) & (names[after] == track[closest])).all(axis=1)
    before, after, closest = before[through].T, after[through].T, closest[through]
    gain = sum(
        (graph.bridges(before[k].copy(), after[1 - k].copy()) - graph.bridges(before[k].copy(), after[k].copy()))
        for k in (0, 1)
    )
    chosen = closest[np.asarray(gain) > 0.7]
    edges, renamed = records.bounds(tracks), track.copy()
    used: set[int] = set()
    for one, other in chosen[np.argsort(-np.asarray(gain)[np.asarray(gain) > 0.7])]:
        if used.isdisjoint(names := (track[one], track[other])):
            used.update(names)
            renamed[one + 1 : edges[track[one] + 1]] = track[other]
            renamed[other + 1 : edges[track[other] + 1]] = track[one]
    tracks["track"] = renamed
    return records.by_track(tracks) if used else tracks
