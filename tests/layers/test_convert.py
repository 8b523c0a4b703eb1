"""The conversions, against PyTorch's definitions written out with SciPy."""

import jax
import numpy as np
import pytest
from scipy import signal

from jaxrestore.errors import InputError
from jaxrestore.layers.convert import (
    from_torch,
    operational_kernel_from_torch,
    to_torch,
    warm_start,
)
from jaxrestore.layers.modules import SelfONNConvTranspose
from tests.layers import oracles
from tests.layers.oracles import assert_close, sample_uniform


def concatenate_powers(x, q):
    return np.concatenate([np.float64(x) ** power for power in range(1, q + 1)])


def compute_torch_conv(x, weight, groups):
    """(C, *spatial) with (O, C / groups, *window), without padding."""
    pairs = zip(np.split(x, groups), np.split(weight, groups), strict=True)
    return np.concatenate([signal.correlate(part, w, "valid") for part, ws in pairs for w in ws])


def assert_same_layer(params, x, expected):
    pads = [(0, 0)] * (x.ndim - 1)
    result, _ = oracles.compute_generative(np.moveaxis(x, 0, -1)[None], params["kernel"], pads)
    assert_close(np.moveaxis(result[0], -1, 0), expected)


@pytest.mark.parametrize(("window", "groups"), [((3, 2), 1), ((3, 2), 2), ((3,), 3)])
def test_stacked(window, groups):
    x, weight, bias = sample_uniform(0, (4, *[7] * len(window)), (6, 12 // groups, *window), (6,))
    params = from_torch({"weight": weight, "bias": bias}, 3, groups=groups)
    assert_same_layer(params, x, compute_torch_conv(concatenate_powers(x, 3), weight, groups))
    np.testing.assert_array_equal(params["bias"], bias)


def test_per_power():
    x, weights = sample_uniform(0, (4, 7, 6), (3, 6, 2, 3, 2))
    expected = sum(compute_torch_conv(x ** (q + 1), weight, 2) for q, weight in enumerate(weights))
    params = from_torch({"weights": weights}, 3, layout="per_power", groups=2)
    assert_same_layer(params, x, expected)


def test_transposed():
    x, weight = sample_uniform(0, (2, 5, 4), (6, 2, 3, 4))
    dilated = np.zeros((6, 9, 7))
    dilated[:, ::2, ::2] = concatenate_powers(x, 3)
    expected = [
        sum(signal.convolve(dilated[c], weight[c, o]) for c in range(3 * group, 3 * group + 3))
        for group in range(2)
        for o in range(2)
    ]
    params = from_torch({"weight": weight}, 3, layout="transposed", groups=2)
    layer = SelfONNConvTranspose(4, (3, 4), 2, padding=[2, 3], use_bias=False)
    actual = jax.jit(layer.apply)({"params": params}, np.moveaxis(x, 0, -1))
    assert_close(actual, np.stack(expected, -1))


def test_shifts_become_rows_then_columns_in_pixels():
    weights = np.ones((1, 2, 3, 3))
    shared = from_torch({"weights": weights, "shifts": [[1, 2], [3, 4]]}, 1)
    assert shared["shifts"].tolist() == [[[2, 1], [4, 3]]]
    grouped = from_torch({"weights": weights, "shifts": [[[0.5, -1]]]}, 1, max_shift=4)
    assert grouped["shifts"].tolist() == [[[-4, 2], [-4, 2]]]


@pytest.mark.parametrize(
    ("layout", "shape", "groups"),
    [
        ("stacked", (6, 12, 3, 2), 1),
        ("stacked", (6, 4, 3), 3),
        ("per_power", (3, 6, 2, 3, 2), 2),
        ("transposed", (6, 2, 3, 4, 2), 2),
    ],
)
def test_to_torch_inverts_from_torch(layout, shape, groups):
    state = dict(zip(("weight", "bias"), sample_uniform(0, shape, (6,)), strict=True))
    options = {"layout": layout, "groups": groups}
    np.testing.assert_equal(to_torch(from_torch(state, 3, **options), **options), state)


@pytest.mark.parametrize(("shape", "max_shift"), [((2, 2), None), ((3, 2, 2), 4)])
def test_to_torch_restores_shifts(shape, max_shift):
    state = dict(zip(("weight", "shifts"), sample_uniform(0, (3, 2, 3, 3), shape), strict=True))
    params = from_torch(state, 1, max_shift=max_shift)
    np.testing.assert_equal(to_torch(params, max_shift=max_shift), state)


def test_operational_weights():
    (weights,) = sample_uniform(0, (2, 4, 6))
    assert operational_kernel_from_torch(weights, (2, 3))[1, 2, 0, 3] == weights[0, 3, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_torch({"weight": np.ones((2, 4, 3))}, 3), r"\(2, 4, 3\) do not fit"),
        (lambda: from_torch({"weight": np.ones((2, 3, 3))}, 3, layout="flax"), "Unknown layout"),
        (lambda: from_torch({"conv.weight": 0}, 3), "one layer's state"),
        (lambda: from_torch({"weight": np.ones((2, 3, 3)), "shifts": [1]}, 3), "max_shift"),
        (lambda: operational_kernel_from_torch(np.ones((1, 1, 8)), (3, 3)), r"\(C, O, 9\)"),
        (lambda: warm_start({"params": 0}, 3), "one layer's parameters"),
        (lambda: warm_start(np.ones((3, 3, 2, 4)), 3), "got .*ndarray"),
        (lambda: warm_start({"kernel": np.ones((3, 3, 3, 2, 4))}, 5), "Set rank"),
        (lambda: warm_start({"kernel": np.ones((2, 4))}, 5), "Set rank"),
        (lambda: warm_start({"kernel": np.ones((3, 3, 3, 2, 4))}, 2, rank=2), "at least .* 3"),
        (lambda: to_torch({"kernel": np.ones((2, 3, 2, 4))}, groups=2), "not zero between"),
        (lambda: to_torch({"kernel": np.ones((3, 2, 4))}), r"\(Q, \*window"),
        (
            lambda: to_torch({"kernel": np.ones((1, 3, 2, 4)), "shifts": np.ones((2, 2, 1))}),
            "max_s",
        ),
    ],
)
def test_rejects_invalid_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()
