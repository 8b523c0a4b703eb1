"""Train several runs of one shape side by side, on whatever hardware there is."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrestore.restore.threads import count_workers, is_cpu_backend
from jaxrestore.training.step import BATCH_AXIS

_RUN_AXIS = "run"


class DeviceLayout:
    """Places pytrees with one leading axis over runs, and maps compiled functions over them.

    Several runs are divided among the devices, or among threads where one CPU device stands for
    all the cores. A single run has each batch divided among the devices instead.
    """

    def __init__(self, run_count: int, batch_size: int, options: Mapping[str, Any]) -> None:
        self._run_count = run_count
        self._options = dict(option for option in options.items() if _is_supported(*option))
        devices = jax.devices()
        self._thread_count = min(count_workers(), run_count) if len(devices) == 1 else 1
        if jax.process_count() == 1:  # Take as many devices as can share the work evenly.
            divisor = max(count for count in range(1, len(devices) + 1) if batch_size % count == 0)
            devices = devices[: run_count if run_count > 1 else divisor]
        self._divides_batch = run_count == 1 < len(devices) and batch_size % len(devices) == 0
        self._mesh = Mesh(devices, (BATCH_AXIS if self._divides_batch else _RUN_AXIS,))
        self._spec = PartitionSpec(_RUN_AXIS) if run_count > 1 else PartitionSpec()
        self._sharding = NamedSharding(self._mesh, self._spec)
        shard_count = self._thread_count * len(devices) if run_count > 1 else 1
        # Repeating runs makes the shards equal, so that all of them share one program.
        self._run_indices = np.arange(-(-run_count // shard_count) * shard_count) % run_count

    def place(self, tree: Any) -> list[Any]:
        """Move host arrays to the devices, as one pytree for each thread."""

        def place_leaf(run_indices: np.ndarray, leaf: np.ndarray) -> jax.Array:
            part = leaf[run_indices] if self._run_count > 1 else leaf
            return jax.make_array_from_callback(part.shape, self._sharding, part.__getitem__)

        parts = np.split(self._run_indices, self._thread_count)
        return [jax.tree.map(functools.partial(place_leaf, indices), tree) for indices in parts]

    def fetch(self, placed: list[Any]) -> Any:
        """Return a copy on the host; on every host, if there are several."""
        if jax.process_count() > 1:
            placed = multihost_utils.process_allgather(placed, tiled=True)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: self._run_count], *placed)

    def shard_batch(self, batch: Any) -> Any:
        """Inside a compiled function, divide a batch among the devices if they share one run."""
        if not self._divides_batch:
            return batch
        return jax.lax.with_sharding_constraint(batch, PartitionSpec(BATCH_AXIS))

    def compile(self, function: Callable[..., Any]) -> Callable[..., list[Any]]:
        """Map `function(shared, *per_run)` over the runs. All but `shared` must be placed."""

        def map_runs(shared: Any, *trees: Any) -> Any:
            if self._run_count == 1:
                result = function(shared, *jax.tree.map(lambda leaf: leaf[0], trees))
                return jax.tree.map(lambda leaf: jax.numpy.asarray(leaf)[None], result)
            if is_cpu_backend():
                return jax.lax.map(lambda run: function(shared, *run), trees)
            return jax.vmap(functools.partial(function, shared))(*trees)

        def map_devices(shared: Any, *trees: Any) -> Any:
            if self._run_count == 1 or self._mesh.size == 1:
                return map_runs(shared, *trees)
            specs = (PartitionSpec(), *[self._spec] * len(trees))
            return jax.shard_map(
                map_runs, mesh=self._mesh, in_specs=specs, out_specs=self._spec, check_vma=False
            )(shared, *trees)

        jitted = jax.jit(map_devices, out_shardings=self._sharding, compiler_options=self._options)

        def call(shared: Any, *placed: list[Any]) -> list[Any]:
            def call_on_thread(*trees: Any) -> Any:
                mesh = jax.set_mesh(self._mesh) if self._divides_batch else contextlib.nullcontext()
                with mesh, jax.enable_x64(False):
                    return jax.block_until_ready(jitted(shared, *trees))

            if self._thread_count == 1:
                return list(map(call_on_thread, *placed))
            with ThreadPoolExecutor(self._thread_count) as pool:
                return list(pool.map(call_on_thread, *placed))

        return call


@functools.cache
def _is_supported(option: str, value: Any) -> bool:
    """Whether to pass a CPU option on. They come and go with XLA's releases."""
    try:
        jax.jit(lambda: None, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return is_cpu_backend()


def is_primary_host() -> bool:
    return jax.process_index() == 0


def broadcast_from_primary_host(value: float) -> float:
    """Return the first host's `value`, so that all hosts act alike on their clocks."""
    if jax.process_count() == 1:
        return value
    return float(multihost_utils.broadcast_one_to_all(np.float32(value)))


def wait_for_hosts() -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("jaxrestore")
