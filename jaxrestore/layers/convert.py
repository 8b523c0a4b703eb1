"""Parameters for the Flax modules, from a trained convolution and from or to PyTorch's arrays."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax.core import meta
from jax import Array
from jax.scipy.linalg import block_diag
from jax.typing import ArrayLike

from jaxrestore.errors import InputError, require_positive
from jaxrestore.layers.powers import stack_kernel, unstack_kernel

Layout = Literal["stacked", "per_power", "transposed"]


def warm_start(params: Mapping[str, Any], q: int, *, rank: int | None = None) -> dict[str, Any]:
    """Return the parameters of a `SelfONNConv` of order `q` that computes the same as `params`.

    Args:
        params: Those of a `flax.linen.Conv`, whose (*window, C, O) kernel becomes the first power,
            or of a `SelfONNConv` of lower order. The same serves the transposed layers.
        q: The new order. The added powers start at zero.
        rank: The number of window axes. It is required for a kernel of five axes, which may be
            a 3-D ordinary or a 2-D generative one; a kernel of four axes is taken as 2-D.
    """
    require_positive(q=q)
    kernel = _get_entry(params, "parameters", "kernel")
    shape = np.shape(meta.unbox(kernel))
    rank = rank or {3: 1, 4: 2, 6: 3}.get(len(shape))
    if rank is None or len(shape) - rank not in (2, 3):
        raise InputError(
            f"Cannot tell the window of a kernel of shape {shape} with rank={rank}. Set rank to "
            "the number of window axes: (*window, C, O) is ordinary, (Q, *window, C, O) generative."
        )
    if len(shape) == rank + 2:
        kernel = jax.tree.map(lambda value: value[None], kernel)
        kernel = meta.add_axis(kernel, 0, {meta.PARTITION_NAME: None})
    elif shape[0] > q:
        raise InputError(f"q must be at least the kernel's order, {shape[0]}, got {q}.")
    pads = [(0, q - len(meta.unbox(kernel)))] + [(0, 0)] * (rank + 2)
    kernel = jax.tree.map(lambda value: jnp.pad(value, pads), kernel)
    return jax.tree.map(jnp.asarray, {**params, "kernel": kernel})


def from_torch(
    state: Mapping[str, ArrayLike],
    q: int,
    *,
    layout: Layout = "stacked",
    groups: int = 1,
    max_shift: float | None = None,
) -> dict[str, Array]:
    """Convert one layer's state in the authors' PyTorch layouts, in 1-D, 2-D or 3-D.

    Args:
        state: Arrays named `weight` or `weights`, and optionally `bias` and `shifts`.
        q: The layer's order, which a stacked shape does not determine.
        layout: "stacked" is (O, Q·C / groups, *window), "per_power" is (Q, O, C / groups, *window)
            and "transposed" is (Q·C, O / groups, *window), for `SelfONNConvTranspose`.
        groups: The PyTorch layer's. The authors group the stacked powers, whereas Flax groups
            the channels, so the result is an ungrouped kernel with zeros between the groups.
        max_shift: Needed for shifts stored as (output groups, channel groups, 2) fractions of it.
            Shifts stored as (C, 2) are in pixels.

    Returns:
        The "params" of a module: `kernel` (Q, *window, C, O), and `bias` and `shifts` if given.
    """
    require_positive(q=q, groups=groups)
    weight = jnp.asarray(_get_entry(state, "state", "weight", "weights"))
    params = {"kernel": _import_kernel(weight, q, layout, groups)}
    if state.get("bias") is not None:
        params["bias"] = jnp.asarray(state["bias"]).reshape(-1)
    if state.get("shifts") is not None:
        channels = params["kernel"].shape[-2]
        params["shifts"] = _import_shifts(jnp.asarray(state["shifts"]), channels, max_shift)
    return params


def to_torch(
    params: Mapping[str, Any],
    *,
    layout: Layout = "stacked",
    groups: int = 1,
    max_shift: float | None = None,
) -> dict[str, np.ndarray]:
    """Invert `from_torch`: return NumPy arrays named `weight`, and `bias` and `shifts` if present.

    With `groups` above 1, the kernel must be zero between the groups, as `from_torch` returns it.
    Shifts are (C, 2) pixels, or with `max_shift` (shift groups, C, 2) fractions of it.
    """
    require_positive(groups=groups)
    kernel = jnp.asarray(meta.unbox(_get_entry(params, "parameters", "kernel")))
    state = {"weight": _export_kernel(kernel, layout, groups)}
    if params.get("bias") is not None:
        state["bias"] = meta.unbox(params["bias"])
    if params.get("shifts") is not None:
        shifts = jnp.asarray(params["shifts"])[..., ::-1]
        if max_shift is None and len(shifts) > 1:
            raise InputError(f"Shifts of shape {shifts.shape} have groups, so set max_shift.")
        state["shifts"] = shifts[0] if max_shift is None else shifts / max_shift
    return {name: np.array(value, order="C") for name, value in state.items()}


def operational_kernel_from_torch(weights: ArrayLike, window: tuple[int, int]) -> Array:
    """Convert an operational layer's (C, O, kh·kw) weights to a (kh, kw, C, O) kernel."""
    weights = jnp.asarray(weights)
    if weights.shape[2:] != (np.prod(window),):
        raise InputError(f"A {window} window needs (C, O, {np.prod(window)}), got {weights.shape}.")
    return jnp.moveaxis(weights, 2, 0).reshape(*window, *weights.shape[:2])


def _get_entry(entries: Any, description: str, *names: str) -> Any:
    contents = list(entries) if isinstance(entries, Mapping) else [type(entries).__name__]
    if name := next((name for name in names if name in contents), None):
        return entries[name]
    raise InputError(f"Expected one layer's {description} with a {names[0]!r}, got {contents}.")


def _count_channel_axes(layout: Layout) -> int:
    """Return the number of axes before the window in a PyTorch weight."""
    if layout not in get_args(Layout):
        raise InputError(f"Unknown layout {layout!r}; choose from {', '.join(get_args(Layout))}.")
    return 3 if layout == "per_power" else 2


def _import_kernel(weight: Array, q: int, layout: Layout, groups: int) -> Array:
    axis_count = _count_channel_axes(layout)
    rank = weight.ndim - axis_count
    if 1 <= rank <= 3 and weight.shape[axis_count - 2] % groups == 0:
        matrices = jnp.moveaxis(weight, range(axis_count), range(-axis_count, 0))
        dense = jnp.vectorize(
            lambda matrix: block_diag(*jnp.split(matrix, groups)), signature="(a,b)->(a,c)"
        )(matrices)
        if layout == "per_power" and len(weight) == q:
            return jnp.moveaxis(dense, -3, 0).swapaxes(-1, -2)
        if layout == "stacked" and dense.shape[-1] % q == 0:
            return unstack_kernel(dense.swapaxes(-1, -2), q)
        if layout == "transposed" and dense.shape[-2] % q == 0:
            return unstack_kernel(jnp.flip(dense, range(rank)), q)
    raise InputError(
        f"Weights of shape {weight.shape} do not fit the {layout} layout with q={q} and "
        f"groups={groups}; check these three against the PyTorch layer."
    )


def _export_kernel(kernel: Array, layout: Layout, groups: int) -> Array:
    axis_count = _count_channel_axes(layout)
    if not 4 <= kernel.ndim <= 6:
        raise InputError(f"Expected a (Q, *window, C, O) kernel, got shape {kernel.shape}.")
    if layout == "transposed":
        dense = jnp.flip(stack_kernel(kernel), range(kernel.ndim - 3))
    else:
        dense = (stack_kernel(kernel) if layout == "stacked" else jnp.moveaxis(kernel, 0, -3)).mT
    if dense.shape[-2] % groups == dense.shape[-1] % groups == 0:
        rows = enumerate(jnp.split(dense, groups, -2))
        matrices = jnp.concatenate([jnp.split(row, groups, -1)[group] for group, row in rows], -2)
        if jnp.count_nonzero(matrices) == jnp.count_nonzero(dense):
            return jnp.moveaxis(matrices, range(-axis_count, 0), range(axis_count))
    raise InputError(
        f"The kernel of shape {kernel.shape} is not zero between groups={groups}; use groups=1."
    )


def _import_shifts(shifts: Array, channels: int, max_shift: float | None) -> Array:
    if shifts.shape == (channels, 2):
        pixels = shifts[None]
    elif shifts.shape[2:] == (2,) and channels % shifts.shape[1] == 0 and max_shift is not None:
        pixels = max_shift * jnp.repeat(shifts, channels // shifts.shape[1], axis=1)
    else:
        raise InputError(
            f"Expected shifts of shape ({channels}, 2), or (output groups, channel groups, 2) "
            f"together with max_shift, got {shifts.shape}."
        )
    return pixels[..., ::-1]  # PyTorch puts the column first.
