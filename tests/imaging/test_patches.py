import jax
import numpy as np

from jaxrestore.imaging.patches import count_patch_coverage, map_patches, random_patches


def test_random_patches_are_windows_spread_evenly_over_images_and_positions():
    images = [start + np.arange(20.0).reshape(4, 5, 1) for start in (0, 100)]
    patches = random_patches(np.random.default_rng(0), images, 3, 201)
    assert (patches - patches[:, :1] == [0, 1, 2, 5, 6, 7, 10, 11, 12]).all()
    assert set(patches[:, 0] % 100) == {0, 1, 2, 5, 6, 7}
    assert sorted(np.bincount(patches[:, 0] >= 100)) == [100, 101]


def test_coverage_includes_the_last_position_and_repeats_a_short_edge():
    assert count_patch_coverage(5, 2, 2).tolist() == [[1, 0, 1, 1, 0], [0, 1, 0, 1, 1]]
    assert count_patch_coverage(2, 3, 1).tolist() == [[1, 0], [0, 1], [0, 1]]


def test_overlaps_are_averaged_and_differentiable():
    image = np.float32([[1, 2, 3], [4, 5, 6]])[..., None]

    def map_reversed(gain):
        return map_patches(lambda patches: gain * patches[:, ::-1], image, 2)[..., 0]

    expected = [[5, 5, 5], [2, 2, 2]]
    np.testing.assert_allclose(map_reversed(1.0), expected)
    np.testing.assert_allclose(jax.jit(map_reversed)(1.0), expected)
    np.testing.assert_allclose(jax.jit(jax.jacrev(map_reversed))(3.0), expected)
