import jax
import numpy as np
import pytest
from scipy import signal

from jaxrestore import CNN, InputError, SelfONN
from jaxrestore.models.networks import selfonn

# Table I in thousands of parameters, and Table IV in GMAC for 1,000 images of 60×60.
PAPER = [
    (SelfONN(q=7), 26.3, 94.71),
    (SelfONN(q=5), 18.8, 67.66),
    (SelfONN(q=3), 11.3, 40.62),
    (CNN(q=1), 3.7, None),
    (CNN(q=3), 11.2, 40.41),
    (CNN(q=5), 18.4, 66.28),
    (CNN(q=7), 26.3, 94.61),
]


def apply_oracle(params, images, residual=False):
    def apply_to_image(image):
        feature_maps = image
        for index in range(len(params)):
            layer = jax.tree.map(lambda leaf: np.asarray(leaf, float), params[f"layer_{index}"])
            pads = [(layer["kernel"].shape[1] // 2,) * 2] * 2 + [(0, 0)]
            responses = [
                sum(
                    signal.correlate(np.pad(feature_maps ** (q + 1), pads), taps[..., o], "valid")
                    for q, taps in enumerate(layer["kernel"])
                )
                for o in range(len(layer["bias"]))
            ]
            response = np.concatenate(responses, axis=-1) + layer["bias"]
            feature_maps = np.tanh(response)
        return image + response if residual else feature_maps

    return np.stack([apply_to_image(image) for image in images])


def count_parameters(network):
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 8, 8, 1), "f"))
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


@pytest.mark.parametrize(("network", "thousands", "gmacs"), PAPER)
def test_sizes_are_the_papers(network, thousands, gmacs):
    assert count_parameters(network) / 1000 == pytest.approx(thousands, abs=0.08)
    # The paper truncates.
    assert gmacs is None or 0 <= network.count_macs_per_pixel(1) * 3.6e-3 - gmacs < 0.01


@pytest.mark.parametrize("q", [2, 4, 9, 32])
def test_cnn_outside_the_paper_matches_its_self_onn(q):
    expected = SelfONN(q=q).count_macs_per_pixel(1)
    assert CNN(q=q).count_macs_per_pixel(1) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("network", "shape", "is_fused"),
    [
        (SelfONN(q=3), (1, 60, 60, 1), True),
        (SelfONN((3, 4, 2), (5, 1, 3, 3), q=2, residual=True), (1, 131, 300, 3), True),
        (CNN(q=3), (2, 9, 14, 1), False),  # The accelerators' formulation.
    ],
)
def test_network_and_gradient_match_a_float64_oracle(network, shape, is_fused, monkeypatch):
    if not is_fused:
        monkeypatch.setattr(selfonn, "apply_fused_layers", selfonn._apply_layers)
    rng = np.random.default_rng(0)
    images, weights = rng.uniform(-1, 1, (2, *shape))
    params = jax.device_get(jax.jit(network.init)(jax.random.key(0), images[:, :8, :8]))["params"]
    direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), params)

    def compute_loss(params):
        output = network.apply({"params": params}, images.astype("f"))
        return (output * weights).mean(), output

    def compute_oracle_loss(step):
        moved = jax.tree.map(lambda leaf, change: leaf + step * change, params, direction)
        return (apply_oracle(moved, images, network.residual) * weights).mean()

    with jax.default_matmul_precision("highest"):
        gradient, output = jax.jit(jax.grad(compute_loss, has_aux=True))(params)
    np.testing.assert_allclose(output, apply_oracle(params, images, network.residual), atol=1e-4)
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
    expected = (compute_oracle_loss(1e-6) - compute_oracle_loss(-1e-6)) / 2e-6
    assert slope == pytest.approx(expected, rel=1e-3)


def test_dropout_acts_only_in_training():
    network, images, key = SelfONN(q=1, dropout=0.5), np.ones((2, 8, 8, 1), "f"), jax.random.key(0)
    variables, apply = jax.jit(network.init)(key, images), jax.jit(network.apply, static_argnums=2)
    expected = apply_oracle(variables["params"], images)
    np.testing.assert_allclose(apply(variables, images, False), expected, atol=1e-4)
    first, second = apply(variables, images, True, rngs={"dropout": key})
    assert np.abs(first - expected[0]).max() > 0.01 < np.abs(first - second).max()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"kernel_sizes": (3, 3)}, "one entry more"), ({"kernel_sizes": (3, 4, 3)}, "odd")],
)
def test_bad_shapes_are_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        SelfONN(**settings)
