"""The one choice between a CPU fast path and the equation that it implements."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def dispatch_by_platform(cpu_function: Callable, default_function: Callable, *operands: Any) -> Any:
    """Return `cpu_function(*operands)` when lowered for CPU, else `default_function(*operands)`.

    The choice follows the target of the lowering, so an exported function gets its target's form.
    """
    if not has_static_sizes(operands):
        return default_function(*operands)
    return jax.lax.platform_dependent(*operands, cpu=cpu_function, default=default_function)


def has_static_sizes(operands: Any) -> bool:
    """Whether no axis in a pytree is symbolic or empty. The fast paths plan from these sizes."""
    sizes = (size for leaf in jax.tree.leaves(operands) for size in jnp.shape(leaf))
    return all(not jax.export.is_symbolic_dim(size) and size > 0 for size in sizes)
