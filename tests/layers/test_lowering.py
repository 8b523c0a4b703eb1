"""The programs that each platform is given. Lowering for CUDA and TPU needs no such device."""

import re

import jax
import numpy as np
import pytest

from jaxrestore.layers.convolution import correlate_same
from jaxrestore.layers.generative import generative_conv
from jaxrestore.layers.modules import (
    OperationalConv,
    SelfONNConv,
    SelfONNConvTranspose,
    SuperONNConv,
)
from jaxrestore.layers.operational import operational_conv
from tests.layers import oracles
from tests.layers.oracles import assert_close, sample_uniform

X, KERNEL = sample_uniform(0, (5, 40, 40, 2), (3, 7, 7, 2, 4))
on_accelerators = pytest.mark.parametrize("platform", ["cuda", "tpu"])


def lower(function, platform, *operands):
    return jax.jit(function).trace(*operands).lower(lowering_platforms=(platform,)).as_text()


def find_operations(text, name):
    return re.findall(rf"stablehlo\.{name}\b.*", text)


def differentiate(layer):
    return jax.grad(lambda *operands: (layer(*operands) ** 2).sum(), (0, 1))


@on_accelerators
@pytest.mark.parametrize(
    ("layer", "kernel"), [(generative_conv, KERNEL), (correlate_same, KERNEL[0])]
)
def test_accelerators_get_only_convolutions(platform, layer, kernel):
    for function, expected_count in (layer, 1), (differentiate(layer), 3):
        text = lower(function, platform, X, kernel)
        assert len(find_operations(text, "convolution")) == expected_count
        assert not find_operations(text, "(?:dot_general|while|custom_call)")


def test_cpu_gets_the_fast_path():
    text = lower(generative_conv, "cpu", X, KERNEL)
    assert find_operations(text, "dot_general") and not find_operations(text, "convolution")


@pytest.mark.parametrize(
    ("platform", "algorithm"), [("cuda", "auto"), ("tpu", "auto"), ("cpu", "plain")]
)
def test_vmap_over_images_is_one_ordinary_convolution(platform, algorithm):
    layer = jax.vmap(lambda x, kernel: generative_conv(x, kernel, algorithm=algorithm), (0, None))
    (convolution,) = find_operations(lower(layer, platform, X, KERNEL), "convolution")
    assert "feature_group_count = 1 " in convolution
    assert "(tensor<5x40x40x6xf32>, tensor<7x7x6x4xf32>)" in convolution


@on_accelerators
def test_the_gradient_of_a_vmap_has_no_groups(platform):
    text = lower(differentiate(jax.vmap(generative_conv, (0, None))), platform, X, KERNEL)
    assert re.findall(r"_group_count = (\d+)", text) == ["1"] * 6


@on_accelerators
def test_accelerators_get_the_native_sine(platform):
    text = lower(lambda *a: operational_conv(*a, operators=9), platform, X, KERNEL[0])
    assert find_operations(text, "sine")
    assert not find_operations(text, "(?:floor|dot_general|convolution|custom_call)")


@pytest.mark.parametrize(
    ("algorithm", "precision"),
    [("plain", "high"), ("direct", None), ("spectral", "highest"), ("shifts", None)],
)
@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_every_product_has_the_precision(platform, algorithm, precision):
    layer = differentiate(lambda *a: generative_conv(*a, algorithm=algorithm, precision=precision))
    products = find_operations(lower(layer, platform, X, KERNEL), "(?:dot_general|convolution)")
    assert len(products) >= 3
    assert all(re.search(rf"\b{(precision or 'highest').upper()}\b", line) for line in products)


@pytest.mark.parametrize(
    "layer",
    [
        SelfONNConv(3, (3, 3), 2, "REFLECT"),
        SelfONNConv(3, (3, 3), algorithm="spectral"),
        SelfONNConvTranspose(3, (3, 3), 2),
        SuperONNConv(3, (3, 3)),
        OperationalConv(3, 3, operators=9),
        OperationalConv(3, 3, operators=17),
    ],
    ids=["strided", "spectral", "transposed", "super", "sine", "median"],
)
def test_modules_export_with_a_symbolic_batch_size(layer):
    x = X[:3, :6, :5]
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda leaf: sample_uniform(1, leaf.shape)[0] / 20, shapes)
    apply = jax.jit(lambda x: layer.apply(variables, x))
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 6, 5, 2"), np.float32)
    exported = jax.export.export(apply, platforms=["cpu", "cuda", "tpu"])(symbolic)
    assert_close(exported.call(x), apply(x))


def test_a_static_export_for_all_platforms_runs_on_cpu():
    x = X[:1]
    exported = jax.export.export(jax.jit(generative_conv), platforms=["tpu", "cpu"])(x, KERNEL)
    assert_close(exported.call(x, KERNEL), oracles.compute_generative(x, KERNEL)[0])
