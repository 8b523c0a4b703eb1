import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import linen as nn

import jaxrestore as jr
from jaxrestore.io.tensor_files import decode_tensors
from jaxrestore.models import BUILTIN_NETWORKS
from jaxrestore.models.model import InputRange, TargetUnits
from jaxrestore.models.patch_model import PatchModel
from tests.networks import Residual, make_untrained_model

FIXTURES = Path(__file__).with_name("fixtures")


def write_without_checksum(path, tensors, description):
    path.write_bytes(safetensors.numpy.save(tensors, {"jaxrestore": json.dumps(description)}))


@pytest.fixture
def saved_path(tmp_path):
    jr.save(make_untrained_model("selfonn", widths=(2, 2), q=1), tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


@pytest.mark.parametrize("name", BUILTIN_NETWORKS)
def test_round_trip(name, tmp_path):
    untrained = make_untrained_model(name)
    params = jax.tree.map(lambda leaf: leaf.T.copy().T, untrained.params)  # Not in C order.
    ranges = InputRange(0, 9, "uint16"), TargetUnits(2, 1, "uint16", "float32")
    model = jr.Model(untrained.network, params, *ranges, {"seed": 3})
    jr.save(model, tmp_path / "model.safetensors")
    loaded = jr.load(tmp_path)
    assert {**vars(loaded), "params": None} == {**vars(model), "params": None}
    jax.tree.map(np.testing.assert_array_equal, loaded.params, untrained.params)


def test_bfloat16_parameters_round_trip(tmp_path):
    network, image = nn.Conv(1, (3, 3), param_dtype="bfloat16"), np.zeros((1, 8, 8, 1), "f")
    model = jr.Model.from_variables(network, network.init(jax.random.key(0), image))
    jr.save(model, tmp_path / "m")
    assert jr.load(tmp_path / "m", network).fingerprint() == model.fingerprint()


def test_user_module_is_never_imported_and_must_match(tmp_path):
    path, model = tmp_path / "m.safetensors", make_untrained_model(Residual(q=2))
    jr.save(model, path)
    for module in (Residual, Residual(q=2), "tests.networks:Residual"):
        assert jr.load(path, module=module).fingerprint() == model.fingerprint()
    first, second = (
        jr.Model(nn.Sequential((Residual(q=2), activation)), {"layers_0": model.params})
        for activation in (nn.relu, nn.gelu)
    )
    assert first.fingerprint() != second.fingerprint()
    assert jr.info(path)["parameters"] == model.parameter_count == 113
    assert jr.info(path, Residual)["macs_per_pixel"] == 9 * (2 * 4 + 4 * 1)
    with pytest.raises(jr.InputError, match="your own Residual; pass it as module"):
        jr.load(path)
    with pytest.raises(jr.InputError, match="trained with q=2, not 1"):
        jr.load(path, module=Residual())
    tensors, description = decode_tensors(path.read_bytes())
    description["config"]["model"] = "tests.networks:Residual"
    write_without_checksum(path, tensors, description)
    with pytest.raises(jr.InputError, match="Unknown model"):
        jr.load(path)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"network": jr.SelfONN(q=2)}, "layer_0/kernel is"), ({"record": {"a": object()}}, "JSON")],
)
def test_unloadable_model_is_refused_at_save(changes, cause, tmp_path):
    with pytest.raises(jr.InputError, match=f"cannot be saved.*{cause}"):
        jr.save(replace(make_untrained_model("selfonn"), **changes), tmp_path / "m")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", BUILTIN_NETWORKS)
def test_format_1_gives_its_recorded_output_and_saves_again(name, tmp_path):
    recorded = np.load(FIXTURES / "format1.npz")
    jr.save(jr.load(FIXTURES / f"format1_{name}.safetensors"), tmp_path / "model.safetensors")
    model = jr.load(tmp_path)
    if isinstance(model.network, PatchModel):  # The recorded borders are dark.
        model = replace(model, network=replace(model.network, wiener_padding="black"))
    np.testing.assert_allclose(jr.denoise(recorded["input"], model), recorded[name], atol=1e-4)


def test_format_1_unet_keeps_its_output_with_nan_and_data_range():
    image, model = np.load(FIXTURES / "format1.npz")["input"], FIXTURES / "format1_unet.safetensors"
    recorded = np.load(FIXTURES / "format1_unet_outputs.npz")
    with_nan = jr.denoise(recorded["with_nan_input"], model)
    np.testing.assert_allclose(with_nan, recorded["with_nan"], atol=1e-4)
    with_range = jr.denoise(image, model, data_range=(-0.5 * image.max(), 1.5 * image.max()))
    np.testing.assert_allclose(with_range, recorded["with_range"], atol=1e-4)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda tensors, description: description.update(format_version=3), "upgrade"),
        (lambda tensors, description: description["config"].update(q=5), "0/kernel is"),
        (lambda tensors, description: tensors.pop("params/layer_1/bias"), "1/bias is absent"),
        (lambda tensors, description: tensors["params/layer_1/bias"].fill(np.nan), "not finite"),
    ],
)
def test_invalid_file_names_its_fault(damage, cause, saved_path):
    tensors, description = decode_tensors(saved_path.read_bytes())
    tensors = jax.tree.map(np.copy, tensors)
    damage(tensors, description)
    write_without_checksum(saved_path, tensors, description)
    with pytest.raises(jr.InputError, match=cause):
        jr.load(saved_path)


def test_flipped_bits_and_truncation_never_load_another_model(saved_path):
    content, expected = saved_path.read_bytes(), jr.load(saved_path).fingerprint()
    rng, causes = np.random.default_rng(0), []
    for index in [len(content) - 5, *rng.integers(len(content), size=400)]:
        damaged = bytearray(content)
        damaged[index] ^= 1 << rng.integers(8)
        saved_path.write_bytes(damaged[:index] if len(causes) % 10 == 9 else damaged)
        try:
            assert jr.load(saved_path).fingerprint() == expected
        except jr.InputError as error:
            causes.append(str(error))
    assert "checksum" in causes[0] and len(causes) > 390


@pytest.mark.parametrize("name", ["selfonn", "gdbm", "unet"])
def test_mutated_descriptions_load_or_are_refused(name, tmp_path):
    content, rng = (FIXTURES / f"format1_{name}.safetensors").read_bytes(), np.random.default_rng(0)
    values = [None, -1, 0, 10**12, 1.5, float("nan"), "x", [], [10**6] * 3, {"a": 1}, True]
    refusal_count = 0
    for _ in range(25):
        tensors, description = decode_tensors(content)
        part = description["config"] if rng.random() < 0.7 else description
        part[rng.choice(list(part))] = values[rng.integers(len(values))]
        write_without_checksum(tmp_path / "m", tensors, description)
        try:
            jr.load(tmp_path / "m")
        except jr.InputError as error:
            assert "\n" not in str(error)
            refusal_count += 1
    assert refusal_count > 10


@pytest.mark.parametrize("content", [b"", b"text", safetensors.numpy.save({"a": np.zeros(1)})])
def test_other_files_are_refused(content, tmp_path):
    (tmp_path / "m").write_bytes(content)
    with pytest.raises(jr.InputError, match="not a usable model file"):
        jr.load(tmp_path / "m")
