"""JAX, or an error that names the extra; and the conditions under which our JAX code runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from planted.core.errors import PlantedError, import_extra

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
else:
    jax = import_extra("jax", "flow")
    jnp = jax.numpy

__all__ = ["QUICK", "Array", "jax", "jnp", "precise", "select"]

Array = Any
"""A NumPy or JAX array. State rests in NumPy, so it stays float64 outside `precise`."""

QUICK = {"xla_backend_optimization_level": 1}
"""Compiler options for one function, under which loops of small matrices compile sooner."""
if jax.__version_info__ < (0, 11):  # Later compilers drop the option, and refuse it.
    QUICK["xla_cpu_use_fusion_emitters"] = False


@contextmanager
def precise() -> Iterator[None]:
    """Compute in float64 on this thread only, and explain a model that JAX cannot trace."""
    try:
        with jax.enable_x64(True):
            yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise PlantedError(
            f"JAX cannot take the gradient of the model ({type(error).__name__}). Write it with "
            "jax.numpy and jax.scipy, not NumPy, SciPy or math, and with jnp.where in place of if."
        ) from error


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    """``jnp.where`` for whole records."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
