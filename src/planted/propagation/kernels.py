"""One sweep of belief propagation, compiled.

A node turns each incoming message into a *factor* (the message times the affinity), multiplies
the factors into its belief, and replies to each neighbour with that belief divided by the
neighbour's factor. Nodes go in turn and see their neighbours' newest messages, which settles
about twice as fast as updating all at once, and does not oscillate on two-sided graphs.
"""

import math

import numpy as np

from planted.core.jit import kernel
from planted.core.vector import exp
from planted.propagation.memory import AHEAD, inlined, prefetch

Array = np.ndarray
Index = int | np.unsignedinteger
"""Unsigned, where it matters, to spare the check for a negative index."""
Shape = tuple[int, ...]
"""The number of states: a tuple of that length, which the compiler unrolls, or just (number,)."""

_RUN = 16
"""This many factors can be multiplied before the product must move into a logarithm."""
_LEAST = 1e-15
"""Added to every belief that is sent, because float32 arithmetic crawls on denormal numbers."""


@kernel
def sweep_nodes(
    shape: Shape,
    starts: Array,
    reverse: Array,
    kinds: Array,
    messages: Array,
    beliefs: Array,
    affinity: Array,
    bias: Array,
    fields: Array,
    exposure: Array,
    rates: Array,
    mass: Array,
    damping: float,
    one_between: bool,
    factors: Array,
    pairs: Array,
    sizes: Array,
) -> tuple[float, float]:
    """Update all in place. Return the local part of the log evidence, and the total change."""
    states = _states(shape)
    logs, product = np.empty(states), np.empty(states)
    belief, reply = np.empty(states, np.float32), np.empty(states, np.float32)
    log_evidence, change, overlaps = 0.0, 0.0, 1.0
    for node in range(len(beliefs)):
        first, degree = starts[node], starts[node + 1] - starts[node]
        for r in range(states):
            mass[r] -= exposure[node] * beliefs[node, r]
        _mean_field(shape, exposure[node], rates, mass, one_between, logs)
        for r in range(states):
            logs[r] += bias[r] + (fields[node, r] if len(fields) else 0.0)
            product[r] = 1.0

        for k in range(degree):
            slot = np.uint32(first + k)
            kind = kinds[slot] if len(kinds) else np.uint8(0)
            prefetch(messages, reverse[min(first + k + AHEAD, len(reverse) - 1)])
            _factor(shape, affinity, kind, messages, slot, one_between, factors, k)
            for r in range(states):
                product[r] *= factors[k, r]
            if k % _RUN == _RUN - 1:
                _fold(shape, product, logs)

        log_evidence += _normalise(shape, logs, product)
        for r in range(states):
            belief[r] = product[r] + _LEAST
            change += abs(belief[r] - beliefs[node, r])
            beliefs[node, r] = belief[r]
            mass[r] += exposure[node] * belief[r]
            sizes[r] += belief[r]

        for k in range(degree):
            slot = np.uint32(first + k)
            kind = kinds[slot] if len(kinds) else np.uint8(0)
            total = _divide(shape, belief, factors, k, reply)
            _count(shape, reply, messages, slot, one_between, pairs, kind)
            _send(shape, reply, total, damping, messages, np.uint32(reverse[slot]))
            # Each edge's own normaliser is 1 / total, and is met from both ends.
            overlaps *= np.float64(total)
            if not 1e-200 < overlaps < 1e200:
                log_evidence += math.log(overlaps) / 2
                overlaps = 1.0
    return log_evidence + math.log(overlaps) / 2, change


@inlined
def _states(shape: Shape) -> int:
    return len(shape) if len(shape) > 1 else shape[0]


@inlined
def _mean_field(
    shape: Shape, exposure: float, rates: Array, mass: Array, one_between: bool, logs: Array
) -> None:
    """The log weight of a node's pairs with all other nodes, and with itself."""
    total = 0.0
    for r in range(_states(shape)):
        total += mass[r]
    for r in range(_states(shape)):
        pressure = 0.0
        if one_between:
            pressure = rates[0, 1] * (total - mass[r]) + rates[r, r] * mass[r]
        else:
            for s in range(_states(shape)):
                pressure += rates[r, s] * mass[s]
        logs[r] = -exposure * (pressure + exposure * rates[r, r] / 2)


@inlined
def _factor(
    shape: Shape,
    affinity: Array,
    kind: Index,
    messages: Array,
    slot: Index,
    one_between: bool,
    factors: Array,
    k: int,
) -> None:
    if one_between:
        between = affinity[kind, 0, 1]
        for r in range(_states(shape)):
            share = messages[slot, r]
            rest = max(np.float32(1) - share, np.float32(0))
            factors[k, r] = between * rest + affinity[kind, r, r] * share
    else:
        for r in range(_states(shape)):
            factor = np.float32(0)
            for s in range(_states(shape)):
                factor += affinity[kind, r, s] * messages[slot, s]
            factors[k, r] = factor


@inlined
def _fold(shape: Shape, product: Array, logs: Array) -> None:
    for r in range(_states(shape)):
        logs[r] += math.log(product[r])
        product[r] = 1.0


@inlined
def _normalise(shape: Shape, logs: Array, product: Array) -> float:
    """Turn `product` into probabilities proportional to product × exp(logs); return ln Z."""
    top = logs[0]
    for r in range(1, _states(shape)):
        top = max(top, logs[r])
    total = 0.0
    for r in range(_states(shape)):
        product[r] *= exp(logs[r] - top)
        total += product[r]
    for r in range(_states(shape)):
        product[r] /= total
    return top + math.log(total)


@inlined
def _divide(shape: Shape, belief: Array, factors: Array, k: int, reply: Array) -> np.float32:
    total = np.float32(0)
    for r in range(_states(shape)):
        reply[r] = belief[r] / factors[k, r]
        total += reply[r]
    return total


@inlined
def _count(
    shape: Shape,
    reply: Array,
    messages: Array,
    slot: Index,
    one_between: bool,
    pairs: Array,
    kind: Index,
) -> None:
    """Add the joint belief of an edge's two ends, short of the affinity that the caller applies."""
    if one_between:
        for r in range(_states(shape)):
            pairs[kind, r, r] += reply[r] * messages[slot, r]
    else:
        for r in range(_states(shape)):
            weight = reply[r]
            for s in range(_states(shape)):
                pairs[kind, r, s] += weight * messages[slot, s]


@inlined
def _send(
    shape: Shape, reply: Array, total: np.float32, damping: float, messages: Array, slot: Index
) -> None:
    scale = (np.float32(1) - damping) / total
    if damping:
        for r in range(_states(shape)):
            messages[slot, r] = damping * messages[slot, r] + scale * reply[r]
    else:  # Not reading the old message saves waiting for a far part of memory.
        for r in range(_states(shape)):
            messages[slot, r] = scale * reply[r]
