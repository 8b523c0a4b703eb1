"""Denoise an array with any model."""

import functools
from collections.abc import Callable
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrestore import fork_guard
from jaxrestore.errors import InputError, require_positive
from jaxrestore.imaging.arrays import convert_to_array
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.imaging.ranges import (
    DataRange,
    Range,
    cast_saturating,
    copy_values,
    get_dtype_category,
    parse_dtype,
)
from jaxrestore.imaging.scaling import Scaling, find_output_bounds, fit_scaling
from jaxrestore.io.model_files import ModelSource, bundled_model, resolve_model
from jaxrestore.models.model import Model
from jaxrestore.models.network import (
    apply_network,
    compute_statistics,
    get_plane_margin,
    needs_filling,
)
from jaxrestore.restore.layout import (
    broadcast_mask,
    mask_padding,
    split_masked_stacks,
    split_stacks,
)
from jaxrestore.restore.routing import restore_routed
from jaxrestore.restore.tiles import restore_stacks


def denoise(
    image: Any,
    model: ModelSource = None,
    *,
    strength: float = 1.0,
    mask: Any = None,
    dtype: Any = None,
    stack_axis: int | None = None,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
    tile: int | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Any:
    """Return `image` without its noise, in the same shape, dtype and units.

    Integers are rounded and saturate. A model that was trained on targets in other units returns
    those. Inside `jit`, `vmap` or `grad` this is `pure_denoise`.

    Args:
        image: (H, W), (H, W, 3), (H, W, 4), a grey stack (N, H, W), or a batch (..., H, W, C).
        model: A `Model` or its file. By default the bundled blind models, with the rules that
            choose between them and keep the result within the input's range.
        strength: The fraction of the estimated noise to remove, from 0 to 1.
        mask: Booleans in the image's shape, or without its channel or leading axes. Pixels that
            are False stay as they are and influence no others. So do NaN, infinities, the masked
            values of a `numpy.ma` array, and pixels whose alpha is 0.
        dtype: Of the result, which keeps its units. "float32" avoids rounding counts.
        stack_axis: The axis along which planes are neighbours, for a model that uses them. By
            default planes are independent, since they may be a batch.
        data_range: The value of white, or (black, white). The bundled model needs none; for a
            model with a fixed range, uint8 means 0–255 and float 0–1.
        channel_axis: The axis of the channels, or None if there is none. Three channels are
            colour, and any other number is denoised plane by plane.
        tile: The longest side to process at once. It bounds memory, and changes no result.
        on_progress: Called with the fraction of the work that is complete.

    Example:
        >>> denoise(np.full((8, 8), 7, np.uint8)).max()
        np.uint8(7)
    """
    arguments = image, strength, *jax.tree.leaves((model, mask))
    if any(isinstance(argument, jax.core.Tracer) for argument in arguments):
        options: dict[str, Any] = {"stack_axis": stack_axis, "channel_axis": channel_axis}
        traced = pure_denoise(
            image, model, strength=strength, mask=mask, data_range=data_range, **options
        )
        if dtype is not None and not jnp.issubdtype(dtype, jnp.floating):
            raise InputError(f"Under JAX transformations dtype must be a float, got {dtype}.")
        return traced if dtype is None else traced.astype(dtype)
    fork_guard.require_usable_jax()
    image = convert_to_array(image)
    require_positive(tile=1 if tile is None else tile)
    stacks, valid_mask, restore_layout = split_masked_stacks(image, mask, stack_axis, channel_axis)
    output_dtype, strength = parse_dtype(dtype), check_strength(strength)
    if output_dtype is not None and output_dtype.kind != "f" and not np.isfinite(stacks).all():
        raise InputError(f"dtype={output_dtype} cannot hold the image's NaN or infinite values.")
    resolved_model = resolve_model(model)
    units = resolved_model and resolved_model.target_units
    if units and units.input_dtype != get_dtype_category(stacks.dtype):
        raise InputError(
            f"This model converts {units.input_dtype} images to its targets' units, and the "
            f"units of a {stacks.dtype} image are unknown to it; convert the image first."
        )

    def restore(stacks: np.ndarray, valid_mask: Any, **options: Any) -> np.ndarray:
        stack_model = resolved_model or bundled_model(stacks.shape[-1])
        options |= {"strength": strength, "tile": tile}
        options |= {"data_range": stack_model.get_range(stacks.dtype, data_range)}
        apply = functools.partial(restore_stacks, stack_model, keeps_range=model is None, **options)
        return _adapt_to_model(apply, stack_model, stacks, valid_mask)

    if resolved_model is None or not needs_filling(resolved_model.network):
        valid_mask = mask_padding(stacks, valid_mask)
    if resolved_model is None:
        result = restore_layout(
            restore_routed(
                restore,
                stacks,
                valid_mask,
                stacks.dtype if output_dtype is None else output_dtype,
                on_progress,
            )
        )
    else:
        result = restore_layout(
            restore(stacks, valid_mask, dtype=output_dtype, on_progress=on_progress)
        )
    if stacks.size < image.size and not units:  # Alpha keeps its units too, in any dtype.
        copy_values(result[..., 3], np.asarray(image)[..., 3])
    if np.ma.isMaskedArray(image):
        return np.ma.MaskedArray(
            result,
            np.ma.getmask(image).copy(),
            copy=False,
            fill_value=image.fill_value if result.dtype == image.dtype else None,
        )
    return jnp.asarray(result) if isinstance(image, Array) else result


def check_strength(strength: Any) -> float:
    if not isinstance(strength, Real | np.ndarray | Array) or not 0 <= float(strength) <= 1:
        raise InputError(f"strength must be a number from 0 to 1, got {strength!r}.")
    return float(strength)


def pure_denoise(
    image: Any,
    model: ModelSource = None,
    *,
    strength: Any = 1.0,
    mask: Any = None,
    stack_axis: int | None = None,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """`denoise` as a pure JAX function of a finite float image, for use as a plug-and-play prior.

    Arguments, shapes and units are as for `denoise`. It runs untiled, composes with `jit`, `vmap`,
    `grad` and `jvp` in the image and in the model, and inspects no values: it does not look for
    padding, mosaics, repeated pixels or unrelated channels. `mask` needs a network that takes one,
    such as the bundled model.
    """
    image = jnp.asarray(convert_to_array(image))
    if not jnp.issubdtype(image.dtype, jnp.floating):
        raise InputError(f"Under JAX transformations the image must be float, got {image.dtype}.")
    stacks, restore_layout = split_stacks(image, stack_axis, channel_axis)
    resolved_model = resolve_model(model) or bundled_model(stacks.shape[-1])
    if mask is not None:
        if needs_filling(resolved_model.network):
            raise InputError(f"{resolved_model.label} takes no mask under JAX transformations.")
        mask = broadcast_mask(jnp.asarray(mask), image.shape, channel_axis)
        mask, _ = split_stacks(mask, stack_axis, channel_axis)
    bounds = resolved_model.get_range(image.dtype, data_range)
    restore = functools.partial(_restore_untiled, bounds, model is None, resolved_model, strength)
    return restore_layout(_adapt_to_model(restore, resolved_model, stacks, mask))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _restore_untiled(
    data_range: Range | None,
    keeps_range: bool,
    model: Model,
    strength: Array,
    stacks: Array,
    valid_mask: Array | None,
) -> Array:
    valid_mask = jnp.ones(stacks.shape, bool) if valid_mask is None else valid_mask
    gain, shift, *_ = model.target_units or (1, 0)

    def scale_stack(stack: Array, valid_mask: Array) -> tuple[Any, Array, Any]:
        scaling = fit_scaling(stack, valid_mask, data_range, model.takes_raw_values)
        inputs = jnp.where(valid_mask, scaling.to_network(stack), 0)
        return scaling[:2], inputs, compute_statistics(model.network, inputs, valid_mask, scaling)

    with jax.default_matmul_precision("highest"):
        offset_and_scale, inputs, statistics = jax.vmap(scale_stack)(stacks, valid_mask)
        network_mask = valid_mask if model.takes_raw_values else None
        output, _ = apply_network(model.network, model.variables, inputs, network_mask, statistics)
    scaling = Scaling(*(value.reshape(-1, 1, 1, 1, 1) for value in offset_and_scale))
    restored = scaling.from_network(output, stacks, inputs if model.takes_raw_values else None)
    if not needs_filling(model.network):
        find_bounds = jax.vmap(functools.partial(find_output_bounds, keeps_range=keeps_range))
        restored = jnp.clip(
            restored, *(x.reshape(-1, 1, 1, 1, 1) for x in find_bounds(stacks, valid_mask))
        )
    restored += (1 - strength) * (stacks - restored)
    return jnp.where(valid_mask, gain * restored + shift, stacks).astype(stacks.dtype)


def _adapt_to_model(
    restore: Callable[[Any, Any], Any], model: Model, stacks: Any, valid_mask: Any
) -> Any:
    """Call `restore` on (S, P, H, W, C) stacks in the planes and channels that `model` takes.

    A grey model gets colour channel by channel, and a colour model gets grey as three channels.
    """
    xp, channels = stacks.__array_namespace__(), stacks.shape[-1]
    shape = stacks.shape
    plane_count = shape[1] if get_plane_margin(model.network) else 1

    def convert(array: Any) -> Any:
        if model.channels < channels:
            array = xp.moveaxis(array, -1, 0)[..., None]
        array = array.reshape(-1, plane_count, *array.shape[-3:])
        return xp.broadcast_to(array, (*array.shape[:-1], model.channels))

    restored = restore(convert(stacks), None if valid_mask is None else convert(valid_mask))
    if model.channels < channels:
        return xp.moveaxis(restored.reshape(channels, *shape[:-1]), 0, -1)
    if model.channels > channels:
        grey = restored.mean(-1, float if xp is np else None, keepdims=True)
        restored = cast_saturating(grey, restored.dtype) if xp is np else grey
    return restored.reshape(shape)
