import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrestore.errors import InputError
from jaxrestore.imaging.axes import split_planes


def make_ramp(shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(
    ("shape", "channel_axis", "expected"),
    [
        ((1, 1), "auto", (1, 1, 1, 1)),
        ((6, 3), "auto", (1, 6, 3, 1)),
        ((6, 7, 1), "auto", (1, 6, 7, 1)),
        ((2, 5, 6, 7, 3), "auto", (10, 6, 7, 3)),
        ((6, 7, 4), "auto", (1, 6, 7, 3)),
        ((5, 6, 7), "auto", (5, 6, 7, 1)),
        ((2, 6, 7), "auto", (2, 6, 7, 1)),
        ((90, 16, 8), "auto", (90, 16, 8, 1)),
        ((30, 30, 8), -1, (8, 30, 30, 1)),
        ((3, 6, 7), None, (3, 6, 7, 1)),
        ((3, 6, 7), 0, (1, 6, 7, 3)),
        ((6, 7, 4), -1, (4, 6, 7, 1)),
        ((2, 5, 6, 7), 1, (10, 6, 7, 1)),
    ],
)
def test_layouts(shape, channel_axis, expected):
    planes, restore = split_planes(make_ramp(shape), channel_axis)
    assert planes.shape == expected
    np.testing.assert_array_equal(restore(planes), make_ramp(shape))


@pytest.mark.parametrize(
    ("shape", "channel_axis"),
    [
        ((3, 6, 7), "auto"),
        ((6, 7, 2), "auto"),
        ((128, 128, 8), "auto"),
        ((61, 34, 10), "auto"),
        ((9, 3, 7), "auto"),
        ((5, 3, 6, 7), "auto"),
        ((6, 7), 0),
        ((5, 6, 7), 3),
        ((5, 6, 7), "last"),
    ],
)
def test_rejects_ambiguous_axes(shape, channel_axis):
    with pytest.raises(InputError, match="channel_axis"):
        split_planes(make_ramp(shape), channel_axis)


@pytest.mark.parametrize("shape", [(), (5,), (0, 5)])
def test_arrays_that_are_not_images(shape):
    with pytest.raises(InputError, match="height and a width"):
        split_planes(np.zeros(shape))


def test_a_channel_becomes_one_plane():
    image = make_ramp((6, 7, 2))
    np.testing.assert_array_equal(split_planes(image, -1)[0][1, ..., 0], image[..., 1])


def test_alpha_is_unchanged_under_jit():
    def zero_colour(image):
        planes, restore = split_planes(image)
        return restore(0 * planes)

    image = make_ramp((6, 7, 4))
    np.testing.assert_array_equal(jax.jit(zero_colour)(image), image * [0, 0, 0, 1])


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=3, max_size=5), st.integers(-3, 2) | st.none())
def test_any_stated_layout_round_trips(shape, channel_axis):
    planes, restore = split_planes(make_ramp(shape), channel_axis)
    assert planes.ndim == 4 and planes.shape[-1] in (1, 3)
    np.testing.assert_array_equal(restore(planes), make_ramp(shape))
