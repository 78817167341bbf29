"""The Sherrington-Kirkpatrick spin glass, where replica symmetry first showed its limits.

H = -Σ J s s - field Σ s, with J ~ N(0, 1/N). With symmetric replicas each spin feels a frozen
Gaussian field of variance q. Below the de Almeida-Thouless line that solution is unstable, and
its entropy, which counts states, turns negative. One step of symmetry breaking splits the field
into a part shared by all states (q0) and a part that differs between them (q1 - q0).
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq, minimize
from scipy.special import log_ndtr, logsumexp

from planted.replica.channels import normal_nodes
from planted.replica.checks import number, numbers
from planted.replica.curves import Curve, curve

_COLDEST = 1e-7
"""Stands for zero temperature, which it matches to about this much."""


def spin_glass(*, temperature: ArrayLike, field: float = 0.0) -> Curve:
    """The replica-symmetric ``overlap``, ``free_energy``, ``energy`` and ``entropy`` per spin.

    Examples
    --------
    >>> cold = spin_glass(temperature=0)
    >>> round(cold.entropy, 3), cold.stable
    (-0.159, False)
    """
    temperatures = numbers("temperature", temperature, 0, 1e6)
    field = number("field", field, -20, 20)
    rows = np.array([_symmetric(max(value, _COLDEST), field) for value in temperatures.flat])
    names = "overlap", "free_energy", "energy", "entropy", "replicon"
    columns = {"temperature": temperatures, **dict(zip(names, rows.T, strict=True))}
    columns["stable"] = columns["replicon"] > -1e-9
    panels = [["energy", "free_energy"], ["overlap", "entropy"]]
    model = f"The replica-symmetric spin glass in a field of {field:g}"
    return curve(model, columns, panels, {"field": field})


def stability_line(field: ArrayLike) -> np.ndarray | float:
    """The temperature below which replica symmetry is unstable, in each `field`."""

    def crossing(strength: float) -> float:
        if strength == 0:
            return 1.0
        return brentq(lambda value: _symmetric(value, strength)[4], _COLDEST, 1, xtol=1e-12)

    return np.vectorize(crossing, otypes=[float])(numbers("field", field, -5, 5))[()]


def one_step_breaking(*, temperature: ArrayLike, field: float = 0.0) -> Curve:
    """The spin glass with one step of symmetry breaking.

    Returns
    -------
    Curve
        ``free_energy``, ``energy``, ``entropy``, the overlaps ``q0`` between states and ``q1``
        within one, and ``breaking``, Parisi's m over the temperature. In the glass phase one step
        is itself unstable, so ``stable`` is that of `spin_glass`.
    """
    symmetric = spin_glass(temperature=temperature, field=field).table
    rows = []
    for row in symmetric.itertuples():
        unbroken = row.free_energy, row.energy, row.entropy, row.overlap, row.overlap, np.nan
        rows.append(unbroken if row.stable else _broken(row.temperature, field, row.overlap))
    names = "free_energy", "energy", "entropy", "q0", "q1", "breaking"
    columns = {"temperature": np.asarray(temperature, float)}
    columns |= dict(zip(names, np.transpose(rows), strict=True)) | {"stable": symmetric["stable"]}
    panels = [["energy", "free_energy"], ["q0", "q1", "entropy"]]
    model = f"The spin glass with one step of breaking, in a field of {field:g}"
    return curve(model, columns, panels, {"field": field})


def _local_fields(centre: np.ndarray, sd: float, layer: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and log weights for N(centre, sd²), on a new axis, fine within `layer` of zero."""
    layer = min(layer, sd)
    ends = np.arcsinh((centre[..., None] + np.array([-9, 12]) * sd) / layer)
    stretch = np.linspace(ends[..., 0], ends[..., 1], 241, axis=-1)
    nodes = layer * np.sinh(stretch)
    logs = np.log(np.cosh(stretch)) - ((nodes - centre[..., None]) / sd) ** 2 / 2
    return nodes, logs - logsumexp(logs, axis=-1, keepdims=True)


def _spin(local: np.ndarray, temperature: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """T ln 2cosh, sech² and the entropy of one spin in a local field."""
    ratio = np.abs(local) / temperature
    flip = np.exp(-2 * np.minimum(ratio, 300))
    excess = np.log1p(flip)
    entropy = excess + 2 * ratio * flip / (1 + flip)
    return np.abs(local) + temperature * excess, 4 * flip / (1 + flip) ** 2, entropy


def _symmetric(temperature: float, field: float) -> tuple[float, ...]:
    def averages(overlap: float) -> np.ndarray:
        local, logs = _local_fields(np.array(abs(field)), np.sqrt(overlap + 1e-20), temperature)
        gain, loose, entropy = _spin(local, temperature)
        return np.array([gain, loose, loose**2, entropy]) @ np.exp(logs)

    def excess(overlap: float) -> float:
        return 1 - averages(overlap)[1] - overlap

    overlap = brentq(excess, 1e-9, 1, xtol=1e-14) if excess(1e-9) > 1e-15 else 0.0
    gain, loose, loose_squared, entropy = averages(overlap)
    response = loose / temperature
    free_energy = -gain - temperature * response**2 / 4
    entropy -= response**2 / 4
    energy = free_energy + temperature * entropy
    return overlap, free_energy, energy, entropy, 1 - loose_squared / temperature**2


def _broken(temperature: float, field: float, overlap: float) -> tuple[float, ...]:
    """Maximise Parisi's free energy over q0, q1 and m."""

    def unpack(point: np.ndarray) -> tuple[float, float, float]:
        q1 = 1 - point[1] * temperature
        return point[0] * q1, q1, point[2]

    def loss(point: np.ndarray) -> float:
        return -_parisi(*unpack(point), temperature, field)[0]

    start = [0.5, 0.7 * (1 - overlap) / max(temperature, _COLDEST), 1.3 - temperature]
    bounds = [(0, 0.9999), (0, 0.9999 / max(temperature, 0.5)), (1e-3, 1 / max(temperature, 0.05))]
    options = {"ftol": 1e-16, "gtol": 1e-11}
    best = minimize(loss, start, method="L-BFGS-B", jac="3-point", bounds=bounds, options=options)
    free_energy, entropy = _parisi(*unpack(best.x), temperature, field)
    if temperature == 0:
        entropy = _broken(1e-4, field, 1 - 1e-4)[2]
    return free_energy, free_energy + temperature * entropy, entropy, *unpack(best.x)


def _parisi(
    q0: float, q1: float, breaking: float, temperature: float, field: float
) -> tuple[float, float]:
    """The free energy with one step and, at its maximum, the entropy."""
    sd = np.sqrt(q1 - q0)
    nodes, weights = normal_nodes(49)
    shared = np.abs(field + np.sqrt(q0) * nodes)
    if temperature == 0:
        sides = [breaking * x + log_ndtr(x / sd + breaking * sd) for x in (shared, -shared)]
        log_sum, response, entropy = np.logaddexp(*sides) + (breaking * sd) ** 2 / 2, 0.0, 0.0
    else:
        local, logs = _local_fields(shared, sd, temperature)
        gain, _, entropies = _spin(local, temperature)
        log_sum = logsumexp(logs + breaking * gain, axis=-1)
        tilted = np.exp(logs + breaking * gain - log_sum[:, None])
        response, entropy = (1 - q1) / temperature, weights @ np.sum(tilted * entropies, axis=-1)
    reaction = breaking * (q1**2 - q0**2) - temperature * response**2
    return reaction / 4 - weights @ log_sum / breaking, entropy - response**2 / 4
