"""A user's own module, loss, optimiser and loop."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn

import jaxrestore as jr
from jaxrestore.layers.cpu.canonical import canonicalize_convolutions
from tests.networks import Regularized, Residual, make_untrained_model
from tests.training.fault_injection import assert_same_weights, interrupt_training


def test_dropout_and_batch_statistics_train_resume_and_reload(training_images, tmp_path):
    options = {"model": Regularized(), "noise": "gaussian:50", "learning_rate": 0.03, "epochs": 30}
    options |= {"loss": "l1", "validation_data": training_images[15:]}
    with interrupt_training(7):
        jr.train(training_images[:15], workdir=tmp_path, **options)
    model = jr.train(training_images[:15], workdir=tmp_path, **options)
    assert_same_weights(
        jr.load(tmp_path, module=Regularized), jr.train(training_images[:15], **options)
    )
    assert np.abs(model.collections["batch_stats"]["BatchNorm_0"]["mean"]).min() > 0
    scores = jr.evaluate(model, training_images[15:])
    assert scores["psnr"] > scores["noisy_psnr"] + 2


def test_validation_data_chooses_the_epoch():
    """Only the output bias can learn: +0.2 on the dark training images, 0 on the bright others."""
    images = np.random.default_rng(0).uniform(0.2, 0.4, (8, 16, 16))
    start = make_untrained_model(Residual(), deviation=0.0)
    options = {"init": start, "noise": lambda key, image: image - 0.2 * (image < 0.5), "epochs": 3}
    assert (jr.denoise(images, jr.train(images, **options)) > images).all()
    assert_same_weights(jr.train(images, validation_data=images + 0.5, **options), start)


@pytest.mark.parametrize("network", [Residual(), Regularized()], ids=["per example", "whole batch"])
def test_train_step_is_one_update_on_the_batch_mean(network):
    key, optimizer = jax.random.key(0), optax.sgd(0.1)
    noisy, clean = np.random.default_rng(0).uniform(-1, 1, (2, 3, 8, 8, 1)).astype("f")
    state = jax.jit(lambda: jr.init_train_state(key, network, noisy, optimizer))()

    def compute_loss(params):
        variables, options = {"params": params, **state.collections}, {"train": True}
        options = options if state.collections else {}
        output, _ = network.apply(variables, noisy, rngs=key, mutable=True, **options)
        return jnp.abs(output - clean).mean()

    expected_loss, gradient = jax.jit(jax.value_and_grad(compute_loss))(state.params)
    step = jax.jit(jr.train_step, static_argnames=("network", "optimizer", "loss"))
    actual, metrics = step(
        key, state, (noisy, clean), network=network, optimizer=optimizer, loss="l1"
    )
    assert float(metrics["loss"]) == pytest.approx(float(expected_loss), rel=1e-5)
    expected = jax.tree.map(lambda leaf, slope: leaf - 0.1 * slope, state.params, gradient)
    assert_same_weights(jr.Model(network, actual.params), jr.Model(network, expected), atol=1e-6)


def test_multi_transform_and_typed_keys_in_the_optimizer_state(training_images, tmp_path):
    transforms = {
        "Conv_0": optax.set_to_zero(),
        "Conv_1": optax.noisy_sgd(0.01, key=jax.random.key(0)),
    }
    optimizer = optax.multi_transform(transforms, {name: name for name in transforms})
    start = make_untrained_model(Residual())
    options = {"init": start, "noise": "gaussian:25", "optimizer": optimizer, "epochs": 1}
    with interrupt_training(2):
        jr.train(training_images, workdir=tmp_path, **options)
    model = jr.train(training_images, workdir=tmp_path, **options)
    is_changed = jax.tree.map(lambda new, old: (new != old).any(), model.params, start.params)
    assert not is_changed["Conv_0"]["kernel"] and is_changed["Conv_1"]["kernel"]


@pytest.mark.parametrize(
    "settings",
    [
        {"model": Residual, "noise": "gaussian:25"},
        {"model": "grbm", "patch": 3, "train_patches": 640},
    ],
    ids=["module", "grbm"],
)
def test_x64_changes_no_result(settings, training_images):
    expected = jr.train(training_images, **settings, epochs=3)
    image = training_images[0] / 255
    with jax.enable_x64(True):
        actual = jr.train(training_images, **settings, epochs=3)
        outputs = jr.denoise(image, actual), np.asarray(jr.pure_denoise(image, actual))
    assert_same_weights(actual, expected)
    np.testing.assert_allclose(outputs, [jr.denoise(image, expected)] * 2, atol=1e-4)


def test_convolutions_in_a_loop_become_channels_last():
    images, kernel = np.random.default_rng(0).normal(size=(2, 4, 4, 4, 4)).astype("f")

    def compute_loss(operands):
        convolve = jax.checkpoint(lambda *pair: jax.lax.conv(*pair, (2, 1), "SAME"))
        return (convolve(*operands) ** 2).sum()

    rewritten = jax.jit(canonicalize_convolutions(jax.grad(compute_loss)))
    expected = jax.jit(jax.grad(compute_loss))((images, kernel))
    np.testing.assert_allclose(rewritten((images, kernel)), expected, atol=1e-3)
    program = rewritten.lower((images, kernel)).as_text()
    assert (
        program.count("[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]") == program.count("dim_numbers") > 2
    )


class Configurable(nn.Module):
    channels: int = 4
    convolution: type = nn.Conv
    activation: Callable = nn.relu

    @nn.compact
    def __call__(self, images):
        hidden = self.activation(self.convolution(self.channels, (1, 1))(images))
        return self.convolution(images.shape[-1], (1, 1))(hidden)


def test_fields_may_hold_classes_functions_and_a_width_named_channels(training_images, tmp_path):
    network = Configurable(channels=5, activation=nn.gelu)
    jr.train(training_images, model=network, noise="gaussian:25", epochs=1, workdir=tmp_path)
    model = jr.load(tmp_path, network)
    assert model.channels == 1 and model.params["Conv_0"]["bias"].shape == (5,)
    for module in (Configurable, Configurable(channels=5)):
        with pytest.raises(jr.InputError, match="activation=<gelu>, not <relu>"):
            jr.load(tmp_path, module)
    jr.save(make_untrained_model(Configurable(channels=6)), tmp_path / "default")
    assert jr.load(tmp_path / "default", Configurable).network == Configurable(channels=6)


def test_init_is_used_after_its_class_is_defined_again(training_images):
    first, second = (type("My_Net", (Residual,), {})() for _ in range(2))
    start = make_untrained_model(first)
    options = {"noise": "gaussian:25", "optimizer": optax.set_to_zero(), "epochs": 1}
    assert_same_weights(jr.train(training_images, model=second, init=start, **options), start)
