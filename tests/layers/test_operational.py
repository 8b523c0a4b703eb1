import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrestore.errors import InputError
from jaxrestore.layers.cpu import sine
from jaxrestore.layers.operational import operational_conv
from jaxrestore.layers.operators import OPERATOR_SETS, OperatorSet
from tests.layers import oracles
from tests.layers.oracles import assert_close, sample_uniform

X, KERNEL, BIAS = sample_uniform(0, (2, 6, 7, 2), (3, 2, 2, 3), (3,))


def assert_matches_oracle(run, operators, scale):
    """Compare the value, and the gradient with complex steps in random directions."""
    operands = X, scale * KERNEL, BIAS
    cotangent, *directions = sample_uniform(1, (2, 6, 7, 3), *(a.shape for a in operands))
    result, gradients = run(operands, cotangent)
    assert_close(result, oracles.compute_operational(*operands, *operators))
    for index, direction in enumerate(directions):
        perturbed = [np.complex128(a) for a in operands]
        perturbed[index] += 1e-20j * direction
        slopes = oracles.compute_operational(*perturbed, *operators).imag * 1e20 * cotangent
        error = np.vdot(gradients[index], direction) - slopes.sum()
        assert abs(error) < 1e-4 * np.linalg.norm(slopes)


def compile_vjp(operators):
    @jax.jit
    def run(operands, cotangent):
        result, pullback = jax.vjp(lambda *a: operational_conv(*a, operators=operators), *operands)
        return result, pullback(cotangent)

    return run


@pytest.mark.parametrize(
    ("operators", "scale"),
    [
        (OperatorSet("cubic", "sum", "lincut"), 0.1),
        (OperatorSet("logarithm", "sum", "relu"), 1),
        (OperatorSet("exponential", "median", "tanh"), 1),
        (OperatorSet("sinh", "maximum", "identity"), 1),
        (OperatorSet("sinc", "sum", "tanh"), 0.01),
        (OperatorSet("chirp", "sum", "lincut"), 0.002),
    ],
)
def test_values_and_gradients_match_the_oracle(operators, scale):
    assert_matches_oracle(compile_vjp(operators), operators, scale)


def test_the_sine_is_exact_at_the_limit_of_every_expansion_and_beyond():
    run = compile_vjp(9)
    for angle in [0.1, *(limit / 1.021 for _, limit in sine.EXPANSIONS), 40]:
        assert_matches_oracle(run, ("sine", "sum", "lincut"), angle / 100)


def test_product_with_sum_is_convolution():
    expected = oracles.compute_generative(X, KERNEL[None])[0] - BIAS
    assert_close(operational_conv(X, KERNEL, BIAS, operators=0), np.tanh(expected))
    custom_set = OperatorSet(jnp.multiply, lambda terms: terms.sum(0), jnp.negative)
    assert_close(operational_conv(X[0], KERNEL, BIAS, operators=custom_set), -expected[0])


def test_the_polynomial_sine_and_its_slope():
    x = np.concatenate([np.linspace(-r, r, 20001) for r in (7, 1e4)]).astype(np.float32)
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(sine.sin)))(x)
    assert_close(value, np.sin(np.float64(x)), 1e-6)
    assert_close(slope, np.cos(np.float64(x)), 1e-6)


def test_the_authors_numbering():
    assert OPERATOR_SETS[0] == ("product", "sum", "tanh")
    assert OPERATOR_SETS[9] == ("sine", "sum", "lincut")
    assert OPERATOR_SETS[20] == ("chirp", "median", "tanh")
    assert OPERATOR_SETS[41] == ("chirp", "maximum", "lincut")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"operators": -1}, "from 0 to 41"),
        ({"operators": OperatorSet(pool="mean")}, "Unknown operator 'mean'"),
        ({"kernel": KERNEL[None]}, r"\(kh, kw, C, O\)"),
        ({"x": X[..., :1]}, r"got \(2, 6, 7, 1\)"),
    ],
)
def test_rejects_invalid_arguments(overrides, message):
    with pytest.raises(InputError, match=message):
        operational_conv(**{"x": X, "kernel": KERNEL} | overrides)
