import multiprocessing

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrestore as jr


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_worker_gets_an_error_instead_of_hanging():
    jnp.zeros(1).block_until_ready()
    image = np.eye(8)
    calls = [(jr.denoise, [image]), (jr.evaluate, [None, image]), (jr.denoise_files, ["a", "b"])]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for function, arguments in calls:
            with pytest.raises(jr.InputError, match="spawn"):
                pool.apply_async(function, arguments).get(timeout=30)
        assert len(pool.apply_async(jr.load_images, [image]).get(timeout=30)) == 1
