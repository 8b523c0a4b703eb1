import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from scipy import ndimage

from jaxrestore.errors import InputError
from jaxrestore.layers.convert import warm_start
from jaxrestore.layers.modules import (
    OperationalConv,
    SelfONNConv,
    SelfONNConvTranspose,
    SuperONNConv,
)
from tests.layers import oracles
from tests.layers.oracles import assert_close, sample_uniform

KEY = jax.random.key(0)
CONV, TRANSPOSE = (linen.Conv, SelfONNConv), (linen.ConvTranspose, SelfONNConvTranspose)


def make_random_variables(module, x):
    """Fill a module's variables from NumPy, which avoids compiling its initialisers."""
    return jax.tree.map(
        lambda a: sample_uniform(1, a.shape)[0], jax.eval_shape(module.init, KEY, x)
    )


@pytest.mark.parametrize(
    ("pair", "shape", "window", "options"),
    [
        (CONV, (2, 3, 9, 8, 2), (3, 4), {"strides": (2, 3)}),
        (CONV, (9, 8, 2), (2, 3), {"padding": "CIRCULAR", "kernel_dilation": 2}),
        (CONV, (1, 9, 8, 4), (4, 3), {"padding": "REFLECT", "feature_group_count": 2}),
        (CONV, (2, 11, 2), 3, {"padding": "CAUSAL", "kernel_dilation": 2, "use_bias": False}),
        (CONV, (2, 11, 2), 4, {"padding": "SAME_LOWER", "mask": np.tri(4)[:, None].repeat(2, 1)}),
        (CONV, (5, 6, 4, 1), (2, 3, 2), {"padding": "VALID"}),
        (CONV, (5, 6, 1), (3, 3), {"padding": [1, (0, 2)], "input_dilation": (2, 3)}),
        (TRANSPOSE, (2, 5, 4, 2), (3, 4), {"strides": (2, 3)}),
        (TRANSPOSE, (5, 2), 4, {"strides": 2, "padding": "CIRCULAR", "transpose_kernel": True}),
    ],
)
def test_a_warm_start_equals_the_flax_layer(pair, shape, window, options):
    (x,) = sample_uniform(0, shape)
    flax_layer, layer = pair[0](4, window, **options), pair[1](4, window, q=2, **options)
    trained = make_random_variables(flax_layer, x)
    actual = jax.jit(
        lambda params: layer.apply({"params": warm_start(params, 2, rank=np.size(window))}, x)
    )
    assert_close(actual(trained["params"]), jax.jit(flax_layer.apply)(trained, x))


def test_warm_start_raises_the_order_of_a_generative_layer():
    (x,) = sample_uniform(0, (6, 5, 2))
    params = make_random_variables(SelfONNConv(4, (3, 3), q=2), x)["params"]
    expected = oracles.compute_generative(x[None], params["kernel"])[0][0] + params["bias"]
    variables = {"params": warm_start(params, 4, rank=2)}
    assert_close(SelfONNConv(4, (3, 3), q=4).apply(variables, x), expected)


def test_warm_start_keeps_partitioning():
    (kernel,) = sample_uniform(0, (3, 3, 2, 4))
    params = {
        "kernel": linen.Partitioned(kernel, (None, None, "in", "out")),
        "bias": linen.Partitioned(np.ones(4), ("out",)),
    }
    started = warm_start(params, 2)
    assert started["kernel"].names == (None, None, None, "in", "out")
    assert started["bias"].names == ("out",)
    np.testing.assert_array_equal(started["kernel"].value, [kernel, 0 * kernel])


def test_initial_weights_equal_flax_at_q_1():
    (x,) = sample_uniform(0, (6, 5, 2))
    expected, actual = (
        jax.jit(layer.init_with_output)(KEY, x)[0]
        for layer in (linen.Conv(3, (3, 3)), SelfONNConv(3, (3, 3), q=1))
    )
    assert_close(actual, expected)


def test_dtypes_and_parameter_shapes():
    layer = SelfONNConv(4, (3, 5), q=2, dtype=jnp.bfloat16)
    result, variables = jax.eval_shape(layer.init_with_output, KEY, np.ones((8, 8, 3)))
    assert result.dtype == jnp.bfloat16
    assert variables["params"]["kernel"] == jax.ShapeDtypeStruct((2, 3, 5, 3, 4), jnp.float32)


def test_a_transposed_kernel_uses_every_power():
    (x,) = sample_uniform(0, (1, 6, 5, 2))
    layer = SelfONNConvTranspose(3, (3, 3), transpose_kernel=True, use_bias=False)
    variables = make_random_variables(layer, x)
    kernel = variables["params"]["kernel"][:, ::-1, ::-1].swapaxes(-1, -2)
    assert_close(jax.jit(layer.apply)(variables, x), oracles.compute_generative(x, kernel)[0])


def test_negative_padding_crops_a_transposed_output():
    (x,) = sample_uniform(0, (2, 9, 2))
    layer = SelfONNConvTranspose(4, 2, padding=[(-6, 5)], q=2, use_bias=False)
    variables = make_random_variables(layer, x)
    expected, _ = oracles.compute_generative(x, variables["params"]["kernel"], [(-6, 5)])
    assert_close(jax.jit(layer.apply)(variables, x), expected)


def compute_super_oracle(x, kernel, shifts):
    groups = []
    for offsets, taps in zip(shifts, np.split(kernel, len(shifts), -1), strict=True):
        planes = [
            ndimage.shift(np.float64(x[0, ..., c]), -offset, order=1, mode="grid-constant")
            for c, offset in enumerate(offsets)
        ]
        groups.append(oracles.compute_generative(np.stack(planes, -1)[None], taps)[0])
    return np.concatenate(groups, -1)


def test_super_neurons_shift_clamp_and_learn():
    x, kernel, direction = sample_uniform(0, (1, 9, 8, 2), (2, 3, 3, 2, 4), (2, 2, 2))
    shifts = np.array([[[0.3, -1.6], [7.0, 0.5]], [[-9.0, 1.2], [-0.4, 2.1]]])
    layer = SuperONNConv(4, (3, 3), q=2, use_bias=False, max_shift=2.5, shift_groups=2)

    def apply(shifts):
        return layer.apply({"params": {"kernel": kernel, "shifts": shifts}}, x)

    result, slope = jax.jit(lambda s, d: jax.jvp(apply, (s,), (d,)))(shifts, direction)
    expected, perturbed = (
        compute_super_oracle(x, kernel, shifts.clip(-2.5, 2.5) + step * direction)
        for step in (0, 1e-7)
    )
    assert_close(result, expected)
    assert_close(slope, (perturbed - expected) / 1e-7)


def test_fixed_shifts_are_not_parameters():
    layer = SuperONNConv(2, 3, learn_shifts=False, round_shifts=True, max_shift=3)
    variables = jax.jit(layer.init)(KEY, np.ones((10, 8)))
    assert set(variables["params"]) == {"kernel", "bias"}
    assert {0} < {0, *np.ravel(variables["constants"]["shifts"])} <= set(range(-3, 4))


def test_operational_module():
    (x,) = sample_uniform(0, (1, 6, 5, 2))
    result, variables = jax.jit(OperationalConv(3, 3, operators=1).init_with_output)(KEY, x)
    kernel, bias = (np.asarray(variables["params"][name]) for name in ("kernel", "bias"))
    assert 0.08 < np.abs(kernel).max() <= 1 / 9
    assert_close(result, oracles.compute_operational(x, kernel, bias, "cubic", "sum", "tanh"))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (SelfONNConv(4, (3, 3), q=0), "q must be positive"),
        (SelfONNConv(4, (3, 3, 3)), "3 spatial axes"),
        (SelfONNConv(4, (3, 3), feature_group_count=2), "must divide the channels"),
        (SelfONNConv(4, (3, 3), mask=np.ones((3, 3))), "mask must be"),
        (SelfONNConvTranspose(4, (3, 3), padding=-9), "crops the whole"),
        (SuperONNConv(4, (3, 3), shift_groups=3), "shift_groups must divide"),
    ],
)
def test_rejects_invalid_fields(layer, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(layer.init, KEY, np.ones((8, 8, 3)))


def test_partitioning_names_the_axes_of_an_ordinary_kernel():
    init = linen.with_partitioning(linen.initializers.lecun_normal(), (None, None, "in", "out"))
    layer, x = SelfONNConv(6, (3, 3), kernel_init=init), np.ones((5, 5, 2))
    variables = layer.init(jax.random.key(0), x)
    assert variables["params"]["kernel"].names == (None, None, None, "in", "out")
    plain = SelfONNConv(6, (3, 3)).init_with_output(jax.random.key(0), x)[0]
    np.testing.assert_allclose(layer.apply(variables, x), plain)
