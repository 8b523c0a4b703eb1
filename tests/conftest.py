import os
import tempfile

import jax
import numpy as np
import pytest
from hypothesis import settings
from skimage import data

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def grey_image():
    """A grey photograph in [0, 1], (128, 128)."""
    return data.camera()[80:336].reshape(128, 2, 256, 2).mean((1, 3), dtype="f")[:, 60:188] / 255


@pytest.fixture(scope="session")
def training_images():
    """Twenty grey uint8 images of 16×16."""
    corners = np.random.default_rng(0).integers(400, size=(20, 2))
    return np.stack([data.camera()[y : y + 64 : 4, x : x + 64 : 4] for y, x in corners])


def pytest_configure(config):
    """Compiling is most of the tests' time, so all processes share what they compile."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:  # Set by the user, or inherited by a worker.
        return
    if jax.__version_info__ < (0, 11):  # XLA's older CPU code generator compiles twice as fast.
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_use_fusion_emitters=false"
    directory = tempfile.TemporaryDirectory()
    config.add_cleanup(directory.cleanup)
    options = {
        "jax_compilation_cache_dir": directory.name,
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    for name, value in options.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
