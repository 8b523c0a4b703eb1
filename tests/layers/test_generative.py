import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import ndimage

from jaxrestore.errors import InputError
from jaxrestore.layers.cpu import generative as cpu
from jaxrestore.layers.cpu.blocks import fits_one_block
from jaxrestore.layers.generative import generative_conv
from jaxrestore.layers.geometry import resolve_geometry
from tests.layers import oracles
from tests.layers.oracles import assert_close, sample_uniform

ALGORITHMS = ["plain", "direct", "spectral", "shifts"]


def assert_matches_oracle(algorithm, shape, kernel_shape, pads=None, **options):
    x, kernel, bias = sample_uniform(0, shape, kernel_shape, kernel_shape[-1:])
    expected, gradients = oracles.compute_generative(x, kernel, pads, **options)
    (cotangent,) = sample_uniform(1, expected.shape)

    def layer(*operands):
        return generative_conv(*operands, padding=pads or "SAME", algorithm=algorithm, **options)

    @jax.jit
    def run(x, kernel, bias, cotangent):
        result, pullback = jax.vjp(layer, x, kernel, bias)
        return result, *pullback(cotangent)

    bias_gradient = cotangent.reshape(-1, len(bias)).sum(0, np.float64)
    references = expected + bias, *gradients(cotangent), bias_gradient
    for actual, reference in zip(run(x, kernel, bias, cotangent), references, strict=True):
        assert_close(actual, reference)


@st.composite
def generate_problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))  # Few examples must still vary widely.
    rank = draw(st.sampled_from([2, 1, 3]))
    window = rng.integers(1, 7 - rank, rank, endpoint=True)
    strides, dilations = rng.choice([1, 1, 2, 3], (2, rank)).tolist()
    pads = rng.integers(-1, 5, (rank, 2))
    sizes = np.maximum((window - 1) * dilations - pads.sum(1), 2) + rng.integers(1, 9, rank)
    batch, order, channels, outputs = rng.integers(1, [4, 5, 4, 7]).tolist()
    groups = int(rng.choice([1, 1, 2]))
    shapes = (batch, *sizes, groups * channels), (order, *window, channels, groups * outputs)
    options = {"strides": strides, "dilations": dilations, "groups": groups}
    return shapes, {"pads": pads.tolist(), **options}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@settings(max_examples=6, derandomize=True, deadline=None, phases=[Phase.generate])
@given(problem=generate_problems())
def test_values_and_gradients_match_the_oracle(algorithm, problem):
    shapes, options = problem
    assert_matches_oracle(algorithm, *shapes, **options)


@pytest.mark.parametrize(
    ("algorithm", "shape", "kernel_shape"),
    [
        ("spectral", (1, 70, 300, 1), (2, 4, 3, 1, 3)),
        ("spectral", (2, 131, 9, 2), (2, 5, 2, 2, 1)),
        ("shifts", (1, 70, 300, 1), (2, 2, 3, 1, 1)),
        ("shifts", (1, 17000, 1), (1, 4, 1, 2)),
    ],
)
def test_inputs_split_into_blocks_match_the_oracle(algorithm, shape, kernel_shape):
    assert not fits_one_block(*(1, *shape[1:-1])[-2:])
    assert_matches_oracle(algorithm, shape, kernel_shape)


@pytest.mark.parametrize("algorithm", ["direct", "spectral"])
def test_batch_with_a_partial_last_chunk(algorithm):
    assert_matches_oracle(algorithm, (7, 30, 31, 1), (2, 3, 4, 1, 2))


@pytest.mark.parametrize(("taps", "outputs"), [(2, 1), (6, 16), (10, 8), (17, 3)])
def test_folded_columns(taps, outputs):
    assert_matches_oracle("direct", (2, 45, 2), (2, taps, 2, outputs))


@pytest.mark.parametrize("algorithm", ["spectral", "shifts"])
def test_a_kernel_larger_than_the_image(algorithm):
    assert_matches_oracle(algorithm, (1, 2, 3, 2), (1, 7, 6, 2, 1))


@pytest.mark.parametrize(
    ("pads", "kernel_shape", "options"),
    [
        ([(-6, 5)], (2, 2, 2, 4), {}),
        ([(7, -3)], (2, 3, 2, 4), {}),
        ([(-6, 3)], (2, 3, 1, 4), {"strides": 3, "groups": 2}),
        ([(-1, -3), (-3, 3)], (2, 3, 1, 2, 4), {"dilations": (1, 3)}),
    ],
)
def test_negative_padding_crops(pads, kernel_shape, options):
    assert_matches_oracle("plain", (2, *[9] * len(pads), 2), kernel_shape, pads, **options)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_float64(algorithm):
    x, kernel = map(np.float64, sample_uniform(0, (1, 130, 5, 1), (2, 3, 3, 1, 2)))
    with jax.enable_x64(True):
        output = generative_conv(x, kernel, algorithm=algorithm)
    assert_close(np.asarray(output), oracles.compute_generative(x, kernel)[0], 1e-12)


def test_the_equation_against_scipy():
    x, kernel = sample_uniform(0, (20, 17), (3, 7, 5))
    expected = sum(
        ndimage.correlate(np.float64(x) ** q, taps, mode="nearest")
        for q, taps in enumerate(kernel, start=1)
    )
    actual = generative_conv(x[..., None], kernel[..., None, None], padding="REPLICATE")
    assert_close(actual[..., 0], expected)


@pytest.mark.parametrize("algorithm", ["plain", "spectral"])
def test_vmap_of_jvp_with_batch_axes(algorithm):
    x, dx, kernels, dkernels = sample_uniform(0, *[(2, 1, 6, 5, 2)] * 2, *[(2, 2, 3, 3, 2, 3)] * 2)

    def compute_tangent(kernel, dkernel):
        layer = lambda *operands: generative_conv(*operands, algorithm=algorithm)  # noqa: E731
        return jax.jvp(layer, (x, kernel), (dx, dkernel))[1]

    def perturb(index, step):
        kernel = kernels[index] + step * np.float64(dkernels[index])
        return oracles.compute_generative((x + step * np.float64(dx))[:, 0], kernel)[0][:, None]

    expected = np.stack([(perturb(i, 1e-6) - perturb(i, -1e-6)) / 2e-6 for i in range(2)])
    assert_close(jax.jit(jax.vmap(compute_tangent))(kernels, dkernels), expected)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_traces_under_shard_map_with_a_shared_kernel(algorithm):
    sharded, replicated = jax.sharding.PartitionSpec("batch"), jax.sharding.PartitionSpec()
    layer = jax.shard_map(
        lambda x, kernel: generative_conv(x, kernel, algorithm=algorithm),
        mesh=jax.sharding.Mesh(jax.devices()[:1], "batch"),
        in_specs=(sharded, replicated),
        out_specs=sharded,
    )
    x, kernel = sample_uniform(0, (1, 140, 8, 1), (2, 3, 3, 1, 1))
    assert jax.eval_shape(layer, x, kernel).shape == x.shape
    gradient = jax.grad(lambda kernel: layer(x, kernel).sum())
    assert jax.eval_shape(gradient, kernel).shape == kernel.shape


def test_dtypes_and_an_empty_batch():
    def infer_output(x_shape, x_type, kernel_type):
        x, kernel = jnp.zeros(x_shape, x_type), jnp.zeros((2, 7, 7, 1, 3), kernel_type)
        return jax.eval_shape(generative_conv, x, kernel)

    assert infer_output((40, 40, 1), jnp.bfloat16, jnp.bfloat16).dtype == jnp.bfloat16
    assert infer_output((40, 40, 1), jnp.uint8, jnp.int32).dtype == jnp.float32
    assert infer_output((0, 8, 8, 1), jnp.float32, jnp.float32).shape == (0, 8, 8, 3)


def test_an_eager_call_is_traced_once(monkeypatch):
    calls = []
    monkeypatch.setattr(
        cpu, "select_algorithm", lambda *arguments: calls.append(arguments) or "plain"
    )
    for seed in range(2):
        generative_conv(*sample_uniform(seed, (13, 1), (2, 3, 1, 1)), padding=[[1, 2]], strides=[1])
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("shape", "kernel_shape", "strides", "expected"),
    [
        ((1, 60, 60, 6), (3, 7, 7, 6, 10), 1, {"spectral"}),
        ((1, 512, 512, 1), (3, 11, 11, 1, 6), 1, {"spectral"}),
        ((1, 60, 60, 10), (3, 3, 3, 10, 1), 1, {"shifts"}),
        ((8, 60, 60, 64), (3, 3, 3, 64, 64), 1, {"plain", "direct"}),
        ((8, 64, 64, 16), (3, 3, 3, 16, 32), 2, {"plain"}),
    ],
)
def test_selects_the_clearly_fastest_algorithm(shape, kernel_shape, strides, expected):
    geometry = resolve_geometry(shape[1:-1], kernel_shape[1:-2], strides, "SAME", 1)
    assert cpu.select_algorithm(shape, kernel_shape, geometry, 1) in expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"x": np.ones((8, 8))}, r"\(\.\.\., H, W, 2\), got \(8, 8\)"),
        ({"kernel": np.ones((3, 2, 4))}, r"kernel\[None\]"),
        ({"bias": np.ones(3)}, r"shape \(4,\), got \(3,\)"),
        ({"strides": (1, 0)}, "strides must be"),
        ({"dilations": (1, 1, 1)}, "dilations must be"),
        ({"groups": 3}, "groups must divide"),
        ({"padding": "mirror"}, "Unknown padding"),
        ({"padding": [(1, 1)]}, "padding needs 2"),
        ({"padding": 1.5}, "padding needs 2"),
        ({"padding": None}, "padding needs 2"),
        ({"padding": -3}, "does not fit"),
        ({"algorithm": "spectral", "precision": "default"}, "precision='default' needs"),
        ({"padding": "CAUSAL"}, "1-D"),
        ({"padding": "VALID", "dilations": 4}, "does not fit"),
        ({"algorithm": "fft"}, "Unknown algorithm"),
    ],
)
def test_rejects_invalid_arguments(overrides, message):
    arguments = {"x": np.ones((8, 8, 2)), "kernel": np.ones((2, 3, 3, 2, 4))} | overrides
    with pytest.raises(InputError, match=message):
        generative_conv(**arguments)
