"""What the U-Net guarantees by construction, with random weights."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrestore as jr

NETWORK = jr.UNet(widths=(4, 4, 4), blocks=(1, 1, 1))
STACK = np.random.default_rng(0).normal(size=(1, 14, 16, 16, 1)).astype(np.float32)
STRIP = np.random.default_rng(1).normal(size=(1, 1, 112, 16, 1)).astype(np.float32)


@pytest.fixture(scope="module")
def apply_network():
    inputs = STACK, STACK < 9, NETWORK.compute_statistics(STACK, STACK < 9)
    rng = np.random.default_rng(2)
    shapes = jax.eval_shape(NETWORK.init, jax.random.key(0), *inputs)
    variables = jax.tree.map(lambda leaf: np.float32(rng.normal(0, 0.2, leaf.shape)), shapes)
    compiled = jax.jit(NETWORK.apply)

    def apply(planes, valid_mask=True, statistics=None):
        valid_mask = np.broadcast_to(valid_mask, planes.shape)
        statistics = statistics or NETWORK.compute_statistics(planes, valid_mask)
        return np.asarray(compiled(variables, planes, valid_mask, statistics))

    return apply


@pytest.mark.parametrize(("gain", "offset"), [(1e-4, 0), (1e4, 0), (3, -7)])
def test_output_follows_scale_and_offset(apply_network, gain, offset):
    expected = apply_network(STRIP)
    assert np.abs(expected - STRIP).mean() > 0.1
    assert_allclose((apply_network(gain * STRIP + offset) - offset) / gain, expected, atol=1e-3)


def test_invalid_pixels_act_as_the_outside_and_margin_is_tight(apply_network):
    statistics = NETWORK.compute_statistics(STRIP, STRIP < 9)
    rows = np.arange(112)[:, None, None]
    masked = apply_network(STRIP, rows >= 8, statistics)[:, :, 8:]
    moved = apply_network(np.roll(STRIP, -8, 2), rows < 104, statistics)[:, :, :-8]
    assert_allclose(masked, moved, atol=1e-5)
    differences = np.abs(masked - apply_network(STRIP)[:, :, 8:]).max((0, 1, 3, 4))
    assert NETWORK.margin - 12 < np.flatnonzero(differences).max() < NETWORK.margin


def test_streaming_equals_the_whole_stack_and_plane_margin_is_tight(apply_network):
    streamed = apply_network(STACK)
    whole = apply_network(STACK[:, :8])
    complete_count = 8 - NETWORK.plane_margin
    assert_allclose(streamed[:, :complete_count], whole[:, :complete_count], atol=1e-4)
    truncated = apply_network(STACK, np.arange(14)[:, None, None, None] < 8)
    assert_allclose(truncated[:, :8], whole, atol=1e-4)
    assert_array_equal(truncated[:, :complete_count], streamed[:, :complete_count])
    assert (truncated[:, complete_count] != streamed[:, complete_count]).any()
