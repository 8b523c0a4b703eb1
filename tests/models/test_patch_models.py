"""The pipeline and the training stages of the GRBM, GDBM and DAE."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import ndimage, signal

import jaxrestore as jr
from jaxrestore.errors import InputError
from jaxrestore.models import patch_statistics
from jaxrestore.models.autoencoder import DAE
from jaxrestore.models.boltzmann import GDBM, GRBM
from tests.networks import make_untrained_model

IMAGE = np.random.default_rng(0).random((21, 18, 1))


@dataclass(frozen=True)
class Power(GRBM):
    """A patch model that raises each value to the power `params`, 1 or 2."""

    def reconstruct(self, params, patches):
        return jax.numpy.where(params == 2, patches**2, patches)


def denoise(network, params, image):
    return jr.denoise(image, jr.Model(network, params), channel_axis=-1)


@pytest.mark.parametrize("stride", [1, 2, 3, 4])
def test_identity_model_returns_the_wiener_filter(stride):
    actual = denoise(
        Power(patch=4, stride=stride, wiener_padding="black"), np.float32(1), IMAGE + 1
    )
    assert_allclose(actual[..., 0], signal.wiener(IMAGE[..., 0] + 1, 3), atol=1e-5)


def test_colour_pipeline_matches_a_direct_one_across_bands(monkeypatch):
    monkeypatch.setattr(patch_statistics, "BAND_PIXELS", 40)
    image = np.random.default_rng(1).random((11, 10, 3)) * [1, 2, 3]
    local_mean = ndimage.uniform_filter(image, (3, 3, 1), mode="nearest")
    variance = ndimage.uniform_filter(image**2, (3, 3, 1), mode="nearest") - local_mean**2
    filtered = local_mean + (1 - variance.mean((0, 1)) / variance).clip(0) * (image - local_mean)
    starts = [(top, left) for top in (0, 2, 4, 6, 8) for left in (0, 2, 4, 6, 7)]
    windows = sliding_window_view(filtered, (3, 3, 3))
    patches = np.stack([windows[top, left, 0] for top, left in starts])
    mean, deviation = patches.mean(0), patches.std(0)
    total, count = np.zeros((2, *image.shape))
    for (top, left), patch in zip(starts, patches, strict=True):
        total[top : top + 3, left : left + 3] += (patch - mean) ** 2 / deviation + mean
        count[top : top + 3, left : left + 3] += 1
    assert_allclose(
        denoise(Power(channels=3, patch=3, stride=2), np.float32(2), image),
        total / count,
        atol=1e-4,
    )


def test_constants_and_offsets_are_kept():
    model = make_untrained_model("grbm")
    for image in (np.full((21, 18), 200, np.uint8), np.zeros((1, 1)), np.full((2, 5), 1e30)):
        assert_allclose(jr.denoise(image, model), image, rtol=1e-5, atol=1e-5)
    shifted = jr.denoise(100 * IMAGE + 30000, model)
    assert_allclose((shifted - 30000) / 100, jr.denoise(IMAGE, model), atol=1e-4)


def test_patches_avoid_masked_pixels():
    image = np.where(np.arange(18)[:, None] < 9, IMAGE, np.nan)
    patches = GRBM(patch=4, train_patches=500).examples(
        np.random.default_rng(0), [image], None, GRBM.recipe
    )
    assert patches.shape == (500, 16)
    assert_allclose(patches.std(0), 1, atol=1e-4)


def make_smooth_patches(network):
    rng = np.random.default_rng(0)
    images = [ndimage.gaussian_filter(rng.random((side, 40, 1)), 2) for side in (30, 50)]
    return network.examples(rng, images, None, network.recipe)


def run_stage(stage, params, patches, steps):
    @jax.jit
    def run(key, params, batches):
        def step(state, index):
            return stage.step(jax.random.fold_in(key, index), state, batches[index % len(batches)])

        return jax.lax.scan(step, stage.init(key, {"params": params}, batches[0]), np.arange(steps))

    state, metrics = run(jax.random.key(0), params, patches.reshape(-1, 32, patches.shape[1]))
    return state.params, jax.device_get(metrics)


@pytest.mark.parametrize(
    ("network", "rate", "names"),
    [
        (GRBM(), 0.02, "PCD"),
        (DAE(depth=2), 0.05, "layer 1, layer 2, fine-tuning"),
        (GDBM(depth=3), 0.01, "autoencoder layer 1, pretraining, fine-tuning"),
    ],
)
def test_stages_learn_to_denoise_patches(network, rate, names):
    network = replace(network, patch=2, train_patches=640)
    patches = make_smooth_patches(network)
    assert_allclose([patches.mean(0), patches.std(0)], [[0] * 4, [1] * 4], atol=1e-5)
    params = start = network.init(jax.random.key(0))
    stages = network.build_stages(replace(network.recipe, learning_rate=rate, epochs=50), 20)
    assert ", ".join(stage.name for stage in stages) == names
    for stage in stages:
        params, metrics = run_stage(stage, params, patches, 1000)
        assert (
            stage.detect_divergence({name: values.max() for name, values in metrics.items()})
            is None
        )
    assert jax.tree.map(np.shape, params) == jax.tree.map(np.shape, start)
    noisy = patches + np.random.default_rng(1).normal(size=patches.shape)
    assert np.mean((jax.jit(network.reconstruct)(params, noisy) - patches) ** 2) < 0.5


@pytest.mark.parametrize(("network", "rate"), [(GRBM(patch=2), 5.0), (DAE(patch=2), 2.0)])
def test_detects_divergence_with_finite_metrics(network, rate):
    network = replace(network, train_patches=640)
    (stage,) = network.build_stages(replace(network.recipe, learning_rate=rate), 20)
    _, metrics = run_stage(stage, network.init(jax.random.key(0)), make_smooth_patches(network), 20)
    steps = [dict(zip(metrics, row, strict=True)) for row in zip(*metrics.values(), strict=True)]
    assert any(
        stage.detect_divergence(step) for step in steps if np.isfinite(list(step.values())).all()
    )


def test_labels():
    networks = GRBM(), GDBM(), GDBM(depth=4), DAE(), DAE(depth=4)
    assert [network.label for network in networks] == [
        "GRBM",
        "GDBM(2)",
        "GDBM(4)",
        "DAE",
        "DAE(4)",
    ]


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (GRBM, {"patch": 0}, "patch"),
        (GRBM, {"patch": 2.5}, "integer"),
        (DAE, {"stride": 9}, "gaps"),
        (DAE, {"input_scale": 0}, "input_scale"),
        (DAE, {"upper_loss": "l1"}, "cross_entropy"),
        (GDBM, {"depth": 1}, "grbm"),
        (GDBM, {"iterations": -1}, "iterations"),
        (GDBM, {"min_variance": 0}, "min_variance"),
    ],
)
def test_bad_settings_are_named(kind, settings, message):
    with pytest.raises(InputError, match=message):
        kind(**settings)


@pytest.mark.parametrize(
    ("image", "targets", "self_supervised", "message"),
    [
        (IMAGE, [IMAGE], False, "targets"),
        (IMAGE, None, True, "self_supervised"),
        (IMAGE[:5], None, False, "5×18"),
        (np.nan * IMAGE, None, False, "NaN"),
        (0 * IMAGE, None, False, "all the same"),
    ],
)
def test_unusable_training_data_is_refused(image, targets, self_supervised, message):
    recipe = replace(GRBM.recipe, self_supervised=self_supervised)
    with pytest.raises(InputError, match=message):
        GRBM(train_patches=50).examples(np.random.default_rng(0), [image], targets, recipe)
