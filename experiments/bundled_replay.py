"""A replay buffer on the device, which worker processes refill with examples of the blind mix.

A GPU trains on examples faster than the host's cores can generate them, so each is used a few
times, in different orientations and batches.
"""

import dataclasses
import functools
import mmap
import multiprocessing
import os
import queue
import threading

import jax
import jax.numpy as jnp
import numpy as np

from jaxrestore.training.synthesis.mix import sample_example


class ReplayBuffer:
    """Holds `capacity` batches for each sampler, as (capacity, batch, 3, P, H, W, C) arrays."""

    def __init__(self, samplers, batch_sizes, capacity, worker_count):
        """Fork the workers. Call this before JAX starts its backend."""
        shapes = [
            (batch_size, 3, sampler.plane_count, sampler.size, sampler.size, sampler.channels)
            for sampler, batch_size in zip(samplers, batch_sizes, strict=True)
        ]
        self._slots = [list(map(_allocate_shared, shapes)) for _ in range(3 * worker_count)]
        context = multiprocessing.get_context("fork")
        self._free_slots, self._full_slots = context.Queue(), context.Queue()
        for _ in range(worker_count):
            forks = [dataclasses.replace(s, rng=s.rng.spawn(1)[0]) for s in samplers]
            context.Process(target=self._fill_slots, args=(forks,), daemon=True).start()
        for index in range(len(self._slots)):
            self._free_slots.put(index)

        self.arrays = [jnp.zeros((capacity, *shape)) for shape in shapes]
        self.stored_count, self._capacity = 0, capacity
        self._uploaded = queue.Queue(8)
        threading.Thread(target=self._upload_slots, daemon=True).start()

    def store_new_batches(self):
        """Replace the oldest batches, if new ones are ready. Return how many are filled."""
        if not self.stored_count or not self._uploaded.empty():
            index = self.stored_count % self._capacity
            self.arrays = _store_batches(self.arrays, self._uploaded.get(), index)
            self.stored_count += 1
        return min(self.stored_count, self._capacity)

    def _fill_slots(self, samplers):
        os.nice(5)  # The thread that drives the device comes first.
        while True:
            index = self._free_slots.get()
            for sampler, batch in zip(samplers, self._slots[index], strict=True):
                for row in batch:
                    np.stack(sample_example(sampler), out=row)
            self._full_slots.put(index)

    def _upload_slots(self):
        while True:
            index = self._full_slots.get()
            batches = jax.block_until_ready(jax.device_put(self._slots[index], may_alias=False))
            self._free_slots.put(index)
            self._uploaded.put(batches)


def sample_batch(key, array, filled_count):
    """Return a batch of random rows from one of `ReplayBuffer.arrays`, randomly oriented."""
    row_key, flip_key = jax.random.split(key)
    columns = jnp.arange(array.shape[1])
    batch = array[jax.random.randint(row_key, columns.shape, 0, filled_count), columns]
    is_flipped, is_rotated = jax.random.bernoulli(flip_key, shape=(2,))
    batch = jnp.where(is_flipped, jnp.flip(batch, -2), batch)
    return jnp.where(is_rotated, jnp.flip(batch, (-3, -2)), batch)


def _allocate_shared(shape):
    return np.frombuffer(mmap.mmap(-1, 4 * int(np.prod(shape))), np.float32).reshape(shape)


@functools.partial(jax.jit, donate_argnums=0)
def _store_batches(arrays, batches, index):
    return [array.at[index].set(batch) for array, batch in zip(arrays, batches, strict=True)]
