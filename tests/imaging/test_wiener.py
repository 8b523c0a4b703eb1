import jax
import numpy as np
import pytest
from scipy import signal

from jaxrestore.errors import InputError
from jaxrestore.imaging.wiener import wiener

IMAGE = np.random.default_rng(0).integers(256, size=(9, 12, 2), dtype=np.uint8)


def test_each_channel_matches_scipy_in_numpy_and_in_jax():
    expected = np.stack([signal.wiener(IMAGE[..., c].astype(float), 3) for c in range(2)], -1)
    np.testing.assert_allclose(wiener(IMAGE[..., 0].astype(float)), expected[..., 0], atol=1e-11)
    np.testing.assert_allclose(wiener(IMAGE), expected, atol=1e-3)
    np.testing.assert_allclose(jax.jit(wiener)(IMAGE), expected, atol=1e-3)


def test_a_black_image_stays_black():
    assert (wiener(np.zeros((4, 4))) == 0).all()


def test_each_image_of_a_stack_is_filtered_alone():
    stack = np.moveaxis(IMAGE, -1, 0) * [[[1.0]], [[0.1]]]
    expected = np.stack([signal.wiener(image, 3) for image in stack])
    np.testing.assert_allclose(wiener(stack), expected, atol=1e-11)
    np.testing.assert_allclose(wiener(stack[..., None])[..., 0], expected, atol=1e-11)
    np.testing.assert_allclose(wiener(stack[None], channel_axis=1)[0], expected, atol=1e-11)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nonfinite_value_affects_only_its_windows(value):
    image = np.random.default_rng(0).random((40, 40))
    expected = signal.wiener(image, 3)
    image[5, 5], expected[4:7, 4:7] = value, np.nan
    np.testing.assert_allclose(wiener(image), expected, atol=0.005)


@pytest.mark.parametrize("shape", [(9,), (32, 32, 8), (2, 3, 9, 9)])
def test_rejects_signals_and_ambiguous_shapes(shape):
    with pytest.raises(InputError, match=r"1-D|channel_axis"):
        wiener(np.ones(shape))
