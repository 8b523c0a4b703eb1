"""Each epoch's examples and their order, on the devices before the step needs them."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxrestore.models.network import stack_trees
from jaxrestore.models.stage import Examples
from jaxrestore.restore.threads import is_cpu_backend
from jaxrestore.training.data import TrainingData
from jaxrestore.training.devices import DeviceLayout
from jaxrestore.training.tasks import Task

_EXAMPLE_STREAM, _ORDER_STREAM, _VALIDATION_STREAM = range(3)


class DataLoader:
    """The data of some runs. All of it follows from their seeds and the epoch's index."""

    def __init__(
        self, task: Task, seeds: Sequence[int], data: Sequence[TrainingData], batch_size: int
    ) -> None:
        self._task, self._seeds, self._data = task, seeds, data
        first = self._make_epoch(0)
        self._example_count, *self.example_shape = jax.tree.leaves(first)[0].shape[1:]
        self._batch_size = min(batch_size, self._example_count)
        self.steps_per_epoch = self._example_count // self._batch_size
        is_divided = task.divides_cpu_batch or not is_cpu_backend() or jax.process_count() > 1
        self.layout = DeviceLayout(
            len(seeds), self._batch_size if is_divided else 1, task.compiler_options
        )
        self.seeds = self.layout.place(np.array(seeds, np.uint32))
        self.validation_examples = None
        if data[0].validation:
            held_out = [run_data.validation for run_data in data]
            examples = self._stack_run_examples(
                task.make_validation_examples, held_out, _VALIDATION_STREAM
            )
            self.validation_examples = self.layout.place(examples)
        self._epoch, self._examples = 0, self.layout.place(first)
        self._prefetched: dict[int, Future[Examples]] = {}

    def get_examples(self, epoch: int) -> list[Examples]:
        if self._task.resamples_each_epoch and epoch != self._epoch:
            future = self._prefetched.pop(epoch, None)
            examples = future.result() if future else self._make_epoch(epoch)
            self._epoch, self._examples = epoch, self.layout.place(examples)
        return self._examples

    def prefetch(self, epoch: int) -> None:
        if self._task.resamples_each_epoch and epoch not in self._prefetched:
            pool = ThreadPoolExecutor(1)
            self._prefetched = {epoch: pool.submit(self._make_epoch, epoch)}
            pool.shutdown(wait=False)

    def get_batch_indices(self, stage_index: int, epoch: int) -> list[Any]:
        """Return which examples each step takes, (steps, batch). A remainder is left out."""
        shape = self.steps_per_epoch, self._batch_size
        rngs = (np.random.default_rng([s, _ORDER_STREAM, stage_index, epoch]) for s in self._seeds)
        orders = [rng.choice(self._example_count, shape, replace=False) for rng in rngs]
        return self.layout.place(np.stack(orders, dtype=np.int32))

    def _make_epoch(self, epoch: int) -> Examples:
        return self._stack_run_examples(
            self._task.make_examples, self._data, _EXAMPLE_STREAM, epoch
        )

    def _stack_run_examples(
        self, make_examples: Callable, data: Sequence[Any], *stream: int
    ) -> Examples:
        rngs = (np.random.default_rng([seed, *stream]) for seed in self._seeds)
        with jax.enable_x64(False):
            return stack_trees(list(map(make_examples, rngs, data)))
