"""The named losses. Each maps an example's (output, target), in about [−1, 1], to one number."""

from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array

from jaxrestore.errors import InputError

Loss: TypeAlias = Callable[[Array, Array], Array]

_CHARBONNIER_EPSILON = 2e-3
_LOG_ERROR_FLOOR = 2e-3  # 33 dB on a range of 2: nearly clean examples must not dominate.


def compute_l2(output: Array, target: Array) -> Array:
    return jnp.mean((output - target) ** 2)


def compute_l1(output: Array, target: Array) -> Array:
    return jnp.mean(jnp.abs(output - target))


def compute_charbonnier(output: Array, target: Array) -> Array:
    return jnp.mean(jnp.sqrt((output - target) ** 2 + _CHARBONNIER_EPSILON**2))


def compute_log_l2(output: Array, target: Array) -> Array:
    """Weigh every example's PSNR alike, whatever its noise level."""
    return jnp.log(compute_l2(output, target) + _LOG_ERROR_FLOOR)


LOSSES: dict[str, Loss] = {
    "l2": compute_l2,
    "mse": compute_l2,
    "l1": compute_l1,
    "mae": compute_l1,
    "charbonnier": compute_charbonnier,
    "log_l2": compute_log_l2,
}


def resolve_loss(loss: str | Loss) -> Loss:
    if callable(loss):
        return loss
    if not isinstance(loss, str) or loss.lower() not in LOSSES:
        raise InputError(
            f"Unknown loss {loss!r}; choose from {', '.join(LOSSES)}, or give a function of "
            "(output, target)."
        )
    return LOSSES[loss.lower()]
