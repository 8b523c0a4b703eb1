import jax
import numpy as np
import pytest

from jaxrestore.errors import InputError
from jaxrestore.models.networks.onn import ONN
from tests.layers import oracles
from tests.networks import make_untrained_model


def test_has_the_parameters_of_cnn_1():
    assert make_untrained_model("onn").parameter_count == 3773


def test_padded_image_matches_the_oracle():
    network, rng = ONN(widths=(2, 2)), np.random.default_rng(0)
    padded, valid_mask = (
        rng.uniform(-1, 1, (1, 32, 24, 1)).astype("f"),
        np.zeros((1, 32, 24, 1), bool),
    )
    valid_mask[:, :26, :21] = True
    variables = jax.device_get(jax.jit(network.init)(jax.random.key(0), padded))
    *hidden_layers, last = variables["params"].values()
    expected = padded[:, :26, :21]
    for layer in hidden_layers:  # Set 9's steepness is 100 / 10.
        kernel, bias = layer["kernel"] / 10, layer["bias"]
        expected = oracles.compute_operational(expected, kernel, bias, "sine", "sum", "lincut")
    expected = oracles.compute_operational(
        expected, last["kernel"], last["bias"], "product", "sum", "tanh"
    )
    actual = jax.jit(network.apply)(variables, padded, valid_mask)
    np.testing.assert_allclose(actual[:, :26, :21], expected, atol=1e-5)


@pytest.mark.parametrize(("sets", "message"), [((9,), "one index for each"), ((9, 42), "0 to 41")])
def test_bad_operator_sets_are_named(sets, message):
    with pytest.raises(InputError, match=message):
        ONN(operator_sets=sets)
