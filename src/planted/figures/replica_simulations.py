"""Finite systems that the replica predictions are checked against.

Each function plants one instance with `size` unknowns, solves it by a method that knows nothing
of the saddle point, and returns one measured number.
"""

import numpy as np
from numpy.random import Generator
from scipy.optimize import nnls

from planted.core.jit import kernel
from planted.regression import regress
from planted.replica import Binary, Channel, Gaussian, Linear, Prior
from planted.replica.two_units import label_chances


def _teacher(
    prior: Prior, channel: Channel, alpha: float, size: int, random: Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    truth = prior.sample(size, random)
    X = random.normal(size=(round(alpha * size), size)) / np.sqrt(size)
    return X, channel.sample(X @ truth, random), truth


def _glimpse(prior: Prior, truth: np.ndarray, random: Generator) -> tuple[np.ndarray, float]:
    """A start that knows a tenth of the truth, to break a symmetry. It is then forgotten."""
    noise = 9 * prior.variance
    _, mean, variances = prior.posterior(random.normal(truth, np.sqrt(noise)), noise)
    return mean, variances.mean()


def _cosine(one: np.ndarray, other: np.ndarray) -> float:
    return one @ other / np.linalg.norm(one) / np.linalg.norm(other)


def linear_model(
    prior: Prior, channel: Channel, alpha: float, size: int, random: Generator
) -> float:
    """The error of approximate message passing, up to a sign that the channel may hide."""
    X, y, truth = _teacher(prior, channel, alpha, size, random)
    mean, variance = _glimpse(prior, truth, random)
    force, blend, precision = np.zeros(len(y)), mean, 0.0
    for step in range(150):
        _, slope, _ = channel.score(y, X @ mean - variance * force, variance)
        damping, before = 0.7 if step else 1.0, mean
        force += damping * (slope - force)
        precision += damping * (alpha * np.mean(slope**2) - precision)
        blend = blend + damping * (mean - blend)
        _, mean, variances = prior.posterior(blend + force @ X / precision, 1 / precision)
        variance = variances.mean() + 1e-9
        if np.mean((mean - before) ** 2) < 1e-6 * variance:
            break
    return min(np.mean((mean - truth) ** 2), np.mean((mean + truth) ** 2))


def two_layers(prior: Prior, noise: float, alpha: float, size: int, random: Generator) -> float:
    """The error of VAMP on the product of two matrices, with a hidden layer twice as wide as w."""
    inner, hidden, truth = _teacher(prior, Linear(0), 2, size, random)
    outer = random.normal(size=(round(alpha * size), 2 * size)) / np.sqrt(2 * size)
    y = random.normal(outer @ hidden, noise)
    fit = regress(outer @ inner, y, prior=prior, channel=Linear(noise), intercept=False)
    return np.mean((fit.table["mean"] - truth) ** 2)


def rank_one(prior: Prior, snr: float, size: int, random: Generator) -> float:
    """The overlap that message passing reaches, over the planted vector's own mean square."""
    truth = prior.sample(size, random)
    truth *= np.sqrt(prior.second_moment / np.mean(truth**2))
    noise = np.triu(random.normal(size=(size, size)), 1)
    Y = snr / size * np.outer(truth, truth) + (noise + noise.T) / np.sqrt(size)
    mean, before, variance = 0.1 * prior.sample(size, random), np.zeros(size), 0.0
    for _ in range(80):
        precision = snr**2 * np.mean(mean**2) + 1e-12
        field, before = snr * Y @ mean - snr**2 * variance * before, mean
        _, mean, variances = prior.posterior(field / precision, 1 / precision)
        variance = variances.mean()
    return abs(np.mean(mean * truth))


def clusters(snr: float, alpha: float, size: int, random: Generator) -> float:
    """The fraction of points that message passing puts in the wrong cluster."""
    count = round(alpha * size)
    labels, truth = Binary().sample(count, random), random.normal(size=size)
    X = snr * np.outer(labels, truth) / np.linalg.norm(truth) + random.normal(size=(count, size))
    X *= snr / np.sqrt(size)
    centre, guess, variance = 0.1 * random.normal(size=size), np.zeros(count), 0.0
    for _ in range(60):
        guess = np.tanh(X @ centre - snr**2 * variance * guess)
        precision = alpha * snr**2 * np.mean(guess**2)
        variance = 1 / (1 + precision)
        centre = variance * (guess @ X - (alpha * snr**2 - precision) * centre)
    return (1 - abs(np.mean(np.sign(guess) * labels))) / 2


def committee(alpha: float, size: int, random: Generator) -> float:
    """The error per weight of message passing, with the units matched to the teacher's."""
    turn = np.array([[1, 1], [1, -1]]) / np.sqrt(2)  # To the units' sum and difference, and back.
    truth = random.normal(size=(size, 2))
    X = random.normal(size=(round(alpha * size), size)) / np.sqrt(size)
    label = np.sign(np.sign(X @ truth).sum(axis=1)).astype(int) + 1
    mean, variance = _glimpse(Gaussian(), truth @ turn, random)
    variances, force = np.full(2, variance), np.zeros((len(X), 2))
    for _ in range(60):
        first, second = turn @ (X @ mean - variances * force).T
        chances = label_chances(first, second, *variances)[:, label, np.arange(len(X))]
        force = (chances[1:] / chances[0]).T
        precision = alpha * np.mean(force**2, axis=0)
        variances = 1 / (1 + precision)
        mean = variances * (X.T @ force + precision * mean)
    return min(np.mean((mean @ turn - units) ** 2) for units in (truth, truth[:, ::-1]))


def ridge(penalty: float, noise: float, alpha: float, size: int, random: Generator) -> float:
    """The error per weight of ridge regression."""
    X, y, truth = _teacher(Gaussian(), Linear(noise), alpha, size, random)
    return np.mean((np.linalg.solve(X.T @ X + penalty * np.eye(size), y @ X) - truth) ** 2)


def lasso(
    prior: Prior, penalty: float, noise: float, alpha: float, size: int, random: Generator
) -> float:
    """The error per weight of scikit-learn's lasso."""
    from sklearn.linear_model import Lasso

    X, y, truth = _teacher(prior, Linear(noise), alpha, size, random)
    fit = Lasso(penalty / len(y), fit_intercept=False, max_iter=10_000).fit(X, y)
    return np.mean((fit.coef_ - truth) ** 2)


def logistic(channel: Channel, penalty: float, alpha: float, size: int, random: Generator) -> float:
    """How often scikit-learn's logistic regression mislabels new samples."""
    from sklearn.linear_model import LogisticRegression

    X, y, truth = _teacher(Gaussian(), channel, alpha, size, random)
    fit = LogisticRegression(C=1 / penalty, fit_intercept=False, tol=1e-6, max_iter=1000).fit(X, y)
    cosine, (z, other) = _cosine(fit.coef_[0], truth), random.normal(size=(2, 20_000))
    return np.mean(channel.sample(z, random) * (cosine * z + np.sqrt(1 - cosine**2) * other) < 0)


def kernel_regression(
    spectrum: np.ndarray,
    target: np.ndarray,
    penalty: float,
    noise: float,
    count: float,
    random: Generator,
) -> float:
    """The error of the function that kernel ridge regression learns, on Gaussian features."""
    modes = random.normal(size=(round(count), len(spectrum)))
    y = random.normal(modes @ target, noise)
    dual = np.linalg.solve(modes * spectrum @ modes.T + penalty * np.eye(len(y)), y)
    return np.sum((spectrum * (dual @ modes) - target) ** 2)


def widest_margin(alpha: float, size: int, random: Generator) -> float:
    """The largest margin at which random patterns are stored: the distance to their convex hull."""
    patterns = random.normal(size=(size, round(alpha * size)))
    weights = nnls(np.vstack([patterns, np.ones(patterns.shape[1])]), np.eye(size + 1)[-1])[0]
    return float(np.linalg.norm(patterns @ weights) / weights.sum())


def heated_perceptron(temperature: float, alpha: float, size: int, random: Generator) -> float:
    """The test error of perceptrons sampled by exact Hamiltonian Monte Carlo.

    A Gaussian prior stands in for the sphere, so the weights move on circles between collisions.
    """
    truth = random.normal(size=size)
    X = random.normal(size=(round(alpha * size), size))
    walls = X * (np.sign(X @ truth) / np.linalg.norm(X, axis=1))[:, None]
    # Each state holds every sample's margin, and then the weights.
    kicks, position, errors = np.c_[walls @ walls.T, walls], np.r_[walls @ truth, truth], []
    for _ in range(16):
        push = random.normal(size=size)
        _fly(position, np.r_[walls @ push, push], kicks, 1 / temperature)
        errors.append(np.arccos(_cosine(position[-size:], truth)) / np.pi)
    return np.mean(errors[10:])


@kernel
def _fly(position: np.ndarray, velocity: np.ndarray, kicks: np.ndarray, cost: float) -> None:
    """Move for a unit of time. Getting a sample wrong takes `cost` in energy, or else bounces."""
    sides, left = np.sign(position[: len(kicks)]), 1.0
    while left > 0:
        wall, tangent = -1, np.tan(left)
        for sample in range(len(kicks)):
            closing = -sides[sample] * velocity[sample]
            gap = abs(position[sample])
            if gap < tangent * closing:
                wall, tangent = sample, gap / closing
        cosine = 1 / np.sqrt(1 + tangent**2)
        for index in range(len(position)):
            here = position[index]
            position[index] = cosine * (here + tangent * velocity[index])
            velocity[index] = cosine * (velocity[index] - tangent * here)
        if wall < 0:
            return
        left -= np.arctan(tangent)
        speed = velocity[wall]
        spare = speed**2 - 2 * cost * sides[wall]
        change = np.sign(speed) * np.sqrt(spare) - speed if spare > 0 else -2 * speed
        sides[wall] *= -1 if spare > 0 else 1
        for index in range(len(position)):
            velocity[index] += change * kicks[wall, index]


def spin_glass(temperature: float, size: int, random: Generator) -> float:
    """The energy per spin of the SK model, cooled slowly to `temperature`."""
    bonds = np.triu(random.normal(size=(size, size)), 1) / np.sqrt(size)
    bonds = (bonds + bonds.T).astype(np.float32)
    spins = Binary().sample(size, random).astype(np.float32)
    schedule = np.r_[np.linspace(1.2, temperature, 1200), np.full(300, temperature)]
    return _cool(bonds, spins, bonds @ spins, schedule, random)[-250:].mean()


@kernel
def _cool(
    bonds: np.ndarray,
    spins: np.ndarray,
    fields: np.ndarray,
    schedule: np.ndarray,
    random: Generator,
) -> np.ndarray:
    energies = np.zeros(len(schedule))
    for sweep, temperature in enumerate(schedule):
        for site in range(len(spins)):
            if 2 * spins[site] * fields[site] < temperature * random.exponential():
                spins[site] = -spins[site]
                change = spins[site] + spins[site]
                for other in range(len(spins)):
                    fields[other] += change * bonds[site, other]
        for site in range(len(spins)):
            energies[sweep] -= spins[site] * fields[site] / (2 * len(spins))
    return energies
