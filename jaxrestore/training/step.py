"""One step of gradient descent on any network, as pure functions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import PartitionSpec

from jaxrestore.errors import InputError
from jaxrestore.layers.cpu.canonical import canonicalize_convolutions
from jaxrestore.models.dense import Metrics
from jaxrestore.models.network import (
    Network,
    Variables,
    apply_network,
    init_variables,
    takes_raw_values,
)
from jaxrestore.restore.threads import is_cpu_backend
from jaxrestore.training.losses import Loss, resolve_loss

BATCH_AXIS = "batch"  # The mesh axis over which a batch is divided, if the current mesh has it.
_SCORING_BATCH_SIZE = 32  # On accelerators.


class Batch(NamedTuple):
    """Examples in the network's units, (N, H, W, C), or (N, P, H, W, C) for stacks.

    Attributes:
        noisy: NaN marks an invalid pixel for a raw network. A plain one needs finite values.
        target: NaN marks a pixel that does not count.
        statistics: A raw network's, of whole planes. By default those of `noisy`.
        loss_arguments: More arrays for the loss, after output and target.
    """

    noisy: Any
    target: Any
    statistics: Any = None
    loss_arguments: tuple = ()


class TrainState(NamedTuple):
    """What one step hands to the next.

    Attributes:
        update_scale: Multiplies every update, for a schedule that follows the clock.
        collections: The Flax collections other than "params", such as "batch_stats".
    """

    params: Any
    opt_state: optax.OptState
    update_scale: Array
    collections: Variables


def init_train_state(
    key: Array, network: Network, images: Any, optimizer: optax.GradientTransformation
) -> TrainState:
    """Return the state of an untrained network, for (..., H, W, C) images like these."""
    return make_train_state(init_variables(network, key, images.shape[-3:]), optimizer)


def make_train_state(variables: Variables, optimizer: optax.GradientTransformation) -> TrainState:
    params, collections = variables["params"], {k: v for k, v in variables.items() if k != "params"}
    return TrainState(params, optimizer.init(params), jnp.float32(1), collections)


def train_step(
    key: Array,
    state: TrainState,
    batch: Batch | Sequence[Array],
    *,
    network: Network,
    optimizer: optax.GradientTransformation,
    loss: str | Loss = "l2",
) -> tuple[TrainState, Metrics]:
    """Lower the mean of each example's `loss(output, target)` by one update.

    Args:
        key: For dropout; use a new one at every step.
        batch: (noisy, target), each (N, H, W, C) in [−1, 1]. See `Batch`.

    Returns:
        The new state, and the batch's mean "loss", "psnr" and "saturation" before the update.
    """
    batch = Batch(*batch)
    if batch.noisy.ndim not in (4, 5) or batch.noisy.shape != batch.target.shape:
        raise InputError(
            "batch must be (noisy, target) of one shape (N, H, W, C), got "
            f"{batch.noisy.shape} and {batch.target.shape}."
        )

    def compute_loss(params: Any, collections: Any, key: Array, batch: Batch) -> tuple[Array, Any]:
        variables = {"params": params, **collections}
        metrics, collections = _compute_metrics(network, variables, resolve_loss(loss), batch, key)
        metrics = jax.tree.map(jnp.mean, metrics)
        return metrics["loss"], (metrics, collections)

    differentiate = jax.grad(compute_loss, has_aux=True)
    if is_cpu_backend():
        differentiate = canonicalize_convolutions(differentiate)
    if state.collections:  # Batch statistics couple the examples, so the batch stays whole.
        gradient, (metrics, collections) = differentiate(
            state.params, state.collections, key, batch
        )
    else:
        gradient, (metrics, collections) = _average_gradients(
            differentiate, state.params, key, batch
        )
    updates, opt_state = optimizer.update(gradient, state.opt_state, state.params)
    params = optax.apply_updates(state.params, optax.tree.scale(state.update_scale, updates))
    return TrainState(params, opt_state, state.update_scale, dict(collections)), metrics


def compute_psnr(
    network: Network, variables: Variables, examples: Batch, error_floor: float
) -> Array:
    """Return each example's PSNR in inference mode, in batches of bounded size."""

    def score(example: Batch) -> Array:
        batch = jax.tree.map(lambda leaf: leaf[None], example)
        return _compute_metrics(network, variables, None, batch, None, error_floor)[0]["psnr"][0]

    return jax.lax.map(
        score, examples, batch_size=None if is_cpu_backend() else _SCORING_BATCH_SIZE
    )


def _compute_metrics(
    network: Network,
    variables: Variables,
    loss: Callable[..., Array] | None,
    batch: Batch,
    train_key: Array | None,
    error_floor: float = 1e-12,
) -> tuple[Metrics, Variables]:
    """Return each example's metrics, and the updated collections."""
    noisy, target = (x.reshape(len(x), -1, *x.shape[-3:]) for x in (batch.noisy, batch.target))
    valid_mask = None
    if takes_raw_values(network):
        valid_mask = jnp.isfinite(noisy)
        noisy = jnp.where(valid_mask, noisy, 0)
    output, collections = apply_network(
        network, variables, noisy, valid_mask, batch.statistics, train_key
    )
    is_counted = jnp.isfinite(target)
    output, target = jnp.where(is_counted, output, 0), jnp.where(is_counted, target, 0)

    def average(values: Array) -> Array:
        return values.sum((1, 2, 3, 4)) / jnp.maximum(is_counted.sum((1, 2, 3, 4)), 1)

    metrics = {
        "psnr": 10 * jnp.log10(4 / (average((output - target) ** 2) + error_floor)),
        "saturation": average(jnp.abs(jnp.abs(output) - 1) < 1e-3),
    }
    if loss:
        metrics["loss"] = jax.vmap(loss)(output, target, *batch.loss_arguments)
    return metrics, collections


def _average_gradients(differentiate: Callable, params: Any, key: Array, batch: Batch) -> Any:
    """Divide independent examples among the devices, and on CPU take them one at a time."""

    def compute_local(params: Any, keys: Array, batch: Batch) -> Any:
        if not is_cpu_backend() or len(keys) == 1:
            return differentiate(params, {}, keys[0], batch)

        def accumulate(total: Any, example: tuple[Array, Batch]) -> tuple[Any, Any]:
            gradient, auxiliary = differentiate(params, {}, *example)
            return optax.tree.add(total, gradient), auxiliary

        examples = keys, jax.tree.map(lambda leaf: leaf[:, None], batch)
        total, auxiliary = jax.lax.scan(accumulate, optax.tree.zeros_like(params), examples)
        return optax.tree.scale(1 / len(keys), total), jax.tree.map(jnp.mean, auxiliary)

    keys = jax.random.split(key, len(batch.noisy))
    if BATCH_AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return compute_local(params, keys, batch)
    replicated, divided = PartitionSpec(), PartitionSpec(BATCH_AXIS)
    return jax.shard_map(
        lambda *arguments: jax.lax.pmean(compute_local(*arguments), BATCH_AXIS),
        in_specs=(replicated, divided, divided),
        out_specs=replicated,
        check_vma=False,
    )(params, keys, batch)
