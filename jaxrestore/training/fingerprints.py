"""Identify a user's functions and modules by their traced computation and constants.

The hashes can change with the version of JAX. A function or module that has a `fingerprint`
attribute is identified by that text instead.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.host_noise import is_traceable
from jaxrestore.imaging.noise import Noise, corrupt, get_noise_name
from jaxrestore.models.hashes import hash_arrays, hash_computation, hash_json
from jaxrestore.models.network import Network, apply_network, infer_variable_shapes, init_variables
from jaxrestore.models.recipe import Recipe
from jaxrestore.models.registry import get_network_name, is_builtin_name

_NOISE_TRACE_SIZES = (16, 64, 1024)  # An index past the end of a small image traces as nothing.


def fingerprint_functions(
    network: Network, recipe: Recipe, shape: tuple[int, int, int]
) -> dict[str, str]:
    """Return a name for each setting that is code. `shape` is that of a training example."""
    variables = infer_variable_shapes(network, shape)
    planes = jax.ShapeDtypeStruct((2, 1, *shape), np.float32)
    names = {}

    def add_name(setting: str, value: Any, function: Callable, *arguments: Any) -> None:
        try:
            digest = getattr(value, "fingerprint", None) or hash_computation(function, *arguments)
        except Exception as error:  # The user's code may raise anything.
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise InputError(f"{setting} cannot be traced by JAX: {cause}") from error
        names[setting] = f"<{getattr(value, '__name__', setting).strip('<>')} {digest}>"

    def run_network(variables: Any, planes: Any) -> Any:
        key = jax.random.key(0)
        outputs = [apply_network(network, variables, planes, train_key=k) for k in (key, None)]
        return init_variables(network, key, shape), outputs

    def run_optimizer(params: Any) -> Any:
        optimizer = recipe.build_optimizer(recipe.learning_rate)
        return optimizer.update(params, optimizer.init(params), params)

    if not is_builtin_name(get_network_name(network)):
        add_name("network", network, run_network, variables, planes)
    if callable(rate := recipe.learning_rate):
        add_name("learning_rate", rate, rate, jax.ShapeDtypeStruct((), np.int32))
    if not isinstance(recipe.optimizer, str):
        add_name("optimizer", recipe.optimizer, run_optimizer, variables["params"])
    if callable(loss := recipe.loss):
        example = jax.ShapeDtypeStruct(planes.shape[1:], np.float32)
        add_name(
            "loss", loss, jax.value_and_grad(lambda *pair: loss(*pair).mean()), example, example
        )
    if callable(recipe.noise):
        names["noise"] = fingerprint_noise(recipe.noise, shape[-1])
    return names


def fingerprint_noise(noise: str | Noise, channels: int) -> str:
    """Return a specification as it is, and for a function a name in angle brackets."""
    if isinstance(noise, str):
        return noise
    if name := getattr(noise, "fingerprint", None):
        return f"<{name}>"
    sample_name, digests, key = str(get_noise_name(noise, channels)), [], jax.random.key(0)
    for size in _NOISE_TRACE_SIZES:
        image = np.random.default_rng(0).random((size, size, channels), np.float32)
        try:
            if is_traceable(noise, key, jax.numpy.asarray(image)):
                digests.append(hash_computation(noise, key, image))
            else:  # A NumPy function has only its outputs to show.
                digests.append(hash_arrays(corrupt(key, image, noise)))
        except (TypeError, ValueError):  # It is written for smaller images.
            break
    return f"{sample_name[:-1]}{hash_json(digests)[:10]}>"
