"""What `denoise` promises for every network. Random weights serve, since none of it needs skill."""

import math
import tracemalloc
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxrestore as jr
from jaxrestore.models import BUILTIN_NETWORKS
from jaxrestore.models.measurements import Geometry
from jaxrestore.models.model import TargetUnits
from jaxrestore.restore import tiles
from jaxrestore.restore.tile_plan import plan_tiles
from tests.networks import Residual, StackFilter, make_untrained_model

IMAGE = np.random.default_rng(0).random((150, 131), np.float32)

every_network = pytest.mark.parametrize("name", BUILTIN_NETWORKS)


@every_network
def test_tiles_and_padding_leave_no_seams(name):
    model = make_untrained_model(name)
    untiled = jr.pure_denoise(IMAGE, model)
    assert np.abs(untiled - IMAGE).max() > 1e-3
    assert_allclose(jr.denoise(IMAGE, model, tile=64), untiled, atol=1e-4)


class EncoderDecoder(nn.Module):
    """It accepts only even sizes, unless it resizes."""

    resizes: bool = False

    @nn.compact
    def __call__(self, images):
        coarse = nn.relu(nn.Conv(2, (3, 3), strides=2)(images))
        if self.resizes:
            return images + nn.Conv(1, (1, 1))(
                jax.image.resize(coarse, (*images.shape[:3], 2), "linear")
            )
        return images + nn.ConvTranspose(1, (4, 4), strides=(2, 2))(coarse)


class Nonlocal(nn.Module):
    kind: str

    @nn.compact
    def __call__(self, images):
        if self.kind == "position":
            images += jnp.linspace(0, 1, images.shape[2])[:, None]
        hidden = nn.Conv(1, (3, 3), padding="CIRCULAR" if self.kind == "wrap" else "SAME")(images)
        return hidden - hidden.mean((1, 2), keepdims=True) if self.kind == "mean" else hidden


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (Residual(), Geometry(2)),
        (nn.Sequential((jr.SelfONNConv(1, (11, 11), q=2, algorithm="spectral"),)), Geometry(5)),
        (EncoderDecoder(), Geometry(4, 2)),
        (EncoderDecoder(resizes=True), None),
        (Nonlocal("mean"), None),
        (Nonlocal("wrap"), None),
        (Nonlocal("position"), None),
    ],
    ids=["plain", "spectral", "strided", "resizing", "mean", "wrap", "position"],
)
def test_user_network_is_tiled_exactly_or_runs_untiled(network, expected):
    model = make_untrained_model(network, deviation=0.2)
    actual = jr.denoise(IMAGE, model, tile=48)
    geometry = model.measure_geometry(*IMAGE.shape)
    assert geometry == expected or geometry.margin > expected.margin == 5  # A transform's block.
    # The strided network needs its odd width extended by mirroring.
    padded = np.pad(IMAGE, [(0, 0), (0, int(network == EncoderDecoder()))], "symmetric")
    direct = jax.jit(network.apply)(model.variables, 2 * padded[None, ..., None] - 1)
    assert_allclose(actual, direct[0, :, : IMAGE.shape[1], 0] / 2 + 0.5, atol=1e-5)


def test_network_of_wrong_output_shape_is_refused():
    with pytest.raises(jr.InputError, match=r"Conv must map .* \(1, 64, 64, 2\)"):
        make_untrained_model(nn.Conv(2, (3, 3)))


@every_network
def test_odd_sizes_and_awkward_values(name):
    model = make_untrained_model(name)
    for shape in [(1, 1), (1, 50), (37, 53), (20, 21, 3)]:
        result = jr.denoise(np.resize(IMAGE, shape), model)
        assert result.shape == shape and result.dtype == np.float32 and np.isfinite(result).all()
    for value in (0.0, 0.5, 1.0):
        assert np.isfinite(jr.denoise(np.full((37, 53), value), model)).all()
    image = IMAGE[:37, :53].copy()
    image[:3], image[20, 20], image[30, 30], image[10, 40] = np.nan, np.nan, np.inf, 1000
    result = jr.denoise(image, model)
    assert_array_equal(np.isnan(result), np.isnan(image))
    assert_array_equal(np.isinf(result), np.isinf(image))


@every_network
def test_masked_pixels_neither_change_nor_leak(name):
    model, image = make_untrained_model(name), IMAGE[:37, :53]
    valid_mask = np.ones(image.shape, bool)
    valid_mask[:9, :30] = valid_mask[20, 20] = False
    expected = jr.denoise(np.where(valid_mask, image, np.nan), model)
    stored = np.where(valid_mask, image, -9999)
    assert_array_equal(
        jr.denoise(stored, model, mask=valid_mask), np.where(valid_mask, expected, -9999)
    )
    masked = jr.denoise(np.ma.masked_equal(stored, -9999), model)
    assert_array_equal(masked.filled(np.nan), expected)


def test_mask_may_omit_channels_and_alpha_zero_is_masked():
    model, colour = make_untrained_model("selfonn"), np.dstack([IMAGE[:20, :20]] * 3)
    valid_mask = IMAGE[:20, 20:40] > 0.2
    expected = jr.denoise(colour, model, mask=valid_mask)
    assert_array_equal(expected[~valid_mask], colour[~valid_mask])
    assert_array_equal(jr.denoise(np.dstack([colour, valid_mask]), model)[..., :3], expected)
    with pytest.raises(jr.InputError, match=r"mask has shape \(19, 20\)"):
        jr.denoise(colour, model, mask=valid_mask[1:])


def test_stack_axis_uses_neighbouring_planes_across_tiles():
    kernel = np.zeros((3, 3, 3), np.float32)
    kernel[0, 1, 1], kernel[1, 2, 1] = 0.25, 0.5
    model = jr.Model(StackFilter(), {"kernel": kernel})
    stack = 1e9 + np.random.default_rng(0).random((70, 2, 40, 30))
    expected = stack + 0.5 * np.diff(stack, axis=2, append=stack[:, :, -1:])
    assert_allclose(jr.denoise(stack, model, channel_axis=None), expected, rtol=0, atol=1e-5)
    expected -= 0.25 * np.diff(stack, axis=0, prepend=stack[:1])
    actual = jr.denoise(stack.swapaxes(0, 1), model, stack_axis=1, channel_axis=0, tile=24)
    assert_allclose(actual.swapaxes(0, 1), expected, rtol=0, atol=1e-5)
    assert_allclose(jr.pure_denoise(stack - 1e9, model, stack_axis=0), expected - 1e9, atol=1e-5)
    with pytest.raises(jr.InputError, match="stack_axis=0 does not fit"):
        jr.denoise(IMAGE, model, stack_axis=0)


def test_raw_network_keeps_untouched_pixels_exact():
    model = jr.Model(StackFilter(), {"kernel": np.zeros((3, 3, 3), np.float32)})
    image = np.random.default_rng(0).normal(size=(20, 20)) * np.logspace(-12, 12, 20)
    assert_array_equal(jr.denoise(image, model), image)


def test_batch_equals_its_planes_and_colour_goes_channel_by_channel():
    model = make_untrained_model("selfonn")
    stack = np.random.default_rng(0).random((150, 60, 60), np.float32)
    together = jr.denoise(stack, model)
    assert_allclose(together[[0, -1]], [jr.denoise(stack[i], model) for i in (0, -1)], atol=1e-4)
    assert_allclose(jr.denoise(np.dstack(stack[:3]), model), np.dstack(together[:3]), atol=1e-4)


def test_fixed_range_follows_the_dtype_or_is_refused():
    model, levels = make_untrained_model("selfonn"), (255 * IMAGE[:37, :53]).astype("u1")
    expected = 255 * jr.denoise(levels / 255, model)
    assert_allclose(jr.denoise(levels, model), expected, atol=0.51)
    assert_allclose(jr.denoise(levels * 2.0, model, data_range=510), 2 * expected, atol=0.01)
    twelve_bits = levels.astype("u2") * 16
    twelve_bits[5, 5] = 65535
    for image in (levels.astype("f"), twelve_bits, levels.astype("i4")):
        with pytest.raises(jr.InputError, match="data_range"):
            jr.denoise(image, model)


def test_hot_pixel_at_order_seven_stays_local():
    model, image = make_untrained_model("selfonn", q=7), IMAGE[:60, :60].copy()
    expected = jr.denoise(image, model)
    image[5, 5] = 1000
    result = jr.denoise(image, model)
    assert np.isfinite(result).all()
    assert_allclose(result[20:], expected[20:], atol=1 / 255)  # The transform's rounding.


def test_alpha_stays_opaque_in_a_deeper_result():
    model = replace(
        make_untrained_model("cnn"), target_units=TargetUnits(257, 0, "uint8", "uint16")
    )
    assert (jr.denoise(np.full((9, 9, 4), 255, "u1"), model)[..., 3] == 65535).all()


def test_model_that_yields_nan_is_an_error():
    model = jax.tree.map(lambda leaf: np.nan * leaf, make_untrained_model("selfonn"))
    with pytest.raises(jr.InputError, match="SelfONN-3 gives NaN"):
        jr.denoise(IMAGE[:37, :53], model)


def test_model_passes_through_jit_vmap_and_grad():
    image, first = IMAGE[:12, :12], make_untrained_model(Residual(), deviation=0.2)
    second = replace(jax.tree.map(np.negative, first), record={"seed": 1})
    both = jax.tree.map(lambda *leaves: np.stack(leaves), first, second)
    outputs = jax.jit(jax.vmap(lambda model: jr.denoise(image, model)))(both)
    assert_allclose(outputs, [jr.denoise(image, model) for model in (first, second)], atol=1e-5)
    gradient = jax.grad(lambda model: jr.denoise(image, model).mean())(first)
    assert gradient.params["Conv_1"]["bias"] == pytest.approx(
        0.5, abs=1e-4
    )  # [−1, 1] is twice [0, 1].


@pytest.mark.parametrize("name", ["selfonn", "grbm"])
def test_products_ask_for_full_precision_and_compile_once(name, caplog):
    model, image = make_untrained_model(name), IMAGE[:40, :40]
    tile = image[None, None, ..., None]
    programs = (
        jax.jit(lambda image: jr.denoise(image, model)).lower(image),
        tiles._apply_model.lower(model, tile, tile >= 0, None),
    )
    for program in programs:
        assert "HIGHEST" in program.as_text() and "DEFAULT" not in program.as_text()
    jr.pure_denoise(image, model)
    with jax.log_compiles():
        jr.pure_denoise(image, replace(model, record={"seed": 1}))
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("shape", [(2000, 2000), (1000, 64, 64)])
def test_working_memory_follows_the_tile_not_the_image(shape, monkeypatch):
    monkeypatch.setattr(tiles, "_apply_model", lambda model, tiles, *_: tiles)
    monkeypatch.setattr(tiles, "count_workers", lambda: 1)
    model, image = make_untrained_model("selfonn"), np.zeros(shape, "u1")
    tracemalloc.start()
    jr.denoise(image, model, tile=128)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert image.nbytes < peak < 3 * image.nbytes  # One copy in float32 would be four times.


@pytest.mark.parametrize("geometry", [Geometry(9, 1, 0, True), Geometry(80, 8, 5, True)])
def test_many_sizes_share_few_shapes_and_waste_little(geometry):
    sizes = np.random.default_rng(0).integers(200, 1000, (300, 2)).tolist()
    plans = [plan_tiles((1, 1, *size), geometry, None, 2) for size in sizes]
    assert len({plan.shape for plan in plans}) <= 30
    processed = sum(len(plan.tiles) * math.prod(plan.shape) for plan in plans)
    assert processed < 1.8 * sum(map(math.prod, sizes))


@given(
    st.tuples(st.integers(1, 80), st.integers(1, 3000), st.integers(1, 3000)),
    st.none() | st.integers(100, 700),
    st.integers(1, 16),
    st.sampled_from([(0, 1), (9, 1), (3, 3), (80, 8), (64, 64)]),
    st.sampled_from([(0, False), (0, True), (5, True)]),
)
def test_tiles_cover_each_pixel_once_with_its_margin(sizes, tile, worker_count, spatial, planar):
    (margin, stride), (plane_margin, accepts_padding) = spatial, planar
    sizes = (sizes[0] if plane_margin else 1, *sizes[1:])
    plan = plan_tiles((1, *sizes), Geometry(*spatial, *planar), tile, worker_count)
    for axis, (size, length) in enumerate(zip(sizes, plan.shape[1:], strict=True)):
        radius, step = (margin, stride) if axis else (plane_margin, 1)
        parts = list({tile[axis].write.start: tile[axis] for tile in plan.tiles}.values())
        assert [i for part in parts for i in range(size)[part.write]] == list(range(size))
        for read, write in parts:
            assert read.start <= max(write.start - radius, 0) and read.start % step == 0
            assert min(write.stop + radius, size) <= read.stop <= read.start + length
            assert accepts_padding or read.stop - read.start == length
        assert (length if accepts_padding else length - size) % step == 0


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((3, 9, 9)), "channel_axis"),
        (np.zeros(9), "height"),
        (np.zeros((9, 9), complex), "complex"),
    ],
)
def test_unusable_arrays_are_refused(image, cause):
    with pytest.raises(jr.InputError, match=cause):
        jr.denoise(image)
