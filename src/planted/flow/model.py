"""The user's log likelihood, for many particles and many rows at once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from planted.core.errors import PlantedError
from planted.flow import observations, priors
from planted.flow.affine import Likelihood
from planted.flow.backend import Array, jax, jnp
from planted.flow.observations import Rows

_NUMBERS_AT_ONCE = 2**23


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """A log likelihood in working coordinates. JAX compiles once for each function."""

    log_likelihood: Callable[[Any, Any], Array] = field(metadata={"static": True})
    layout: priors.Layout = field(metadata={"static": True})
    warp: priors.Warp

    def total(self, u: Array, rows: Rows) -> Array:
        """The log likelihood at one point of a block (B, ...) or of several (C, B, ...)."""
        x = priors.unpack(self.layout, priors.warped(self.warp, u))
        values = jax.vmap(lambda row: self._checked(x, row))(rows.values)
        return jnp.sum(jnp.where(rows.present, values, 0.0))

    @jax.jit
    def values(self, points: Array, rows: Rows) -> Array:
        """`total` at each of `points` (n, d)."""
        return self._over(self.total, points, rows)

    @jax.jit
    def scores(self, points: Array, rows: Rows) -> tuple[Array, Array]:
        """`total` and its gradient at each of `points` (n, d)."""
        return self._over(jax.value_and_grad(self.total), points, rows)

    def whitened(self, mean: Array, root: Array, rows: Rows) -> Likelihood:
        """`scores` in the coordinates in which N(mean, root·rootᵀ) is standard."""

        def likelihood(points: Array) -> tuple[Array, Array, Array]:
            values, scores = self.scores(mean + points @ root.T, rows)
            return values, scores @ root, jnp.any(scores != 0, axis=0)

        return likelihood

    def _over(self, function: Callable[..., Any], points: Array, rows: Rows) -> Any:
        """Map `function` over points, and sum it over blocks, in pieces that fit in memory."""
        if rows.present.ndim == 2:
            parts = jax.lax.map(lambda block: self._over(function, points, block), rows)
            return jax.tree.map(lambda part: part.sum(axis=0), parts)
        batch = _NUMBERS_AT_ONCE // (rows.present.size * max(observations.width(rows), 1))
        if batch >= len(points):
            return jax.vmap(lambda u: function(u, rows))(points)
        return jax.lax.map(lambda u: function(u, rows), points, batch_size=max(batch, 1))

    def _checked(self, x: Any, row: Any) -> Array:
        value = jnp.asarray(self.log_likelihood(x, row))
        if value.size != 1:
            raise PlantedError(
                f"The log likelihood returned shape {value.shape}, not one number. Sum it, or "
                "pass several observations to update_all."
            )
        return value.reshape(()).astype(float)
