"""Train a bundled model for a fixed time, on one CPU core or one GPU.

    python experiments/bundled_models.py --photos BSDS400,VOC_PHOTOS --volumes VOLUMES.npz \
        --init jaxrestore/weights/grey.safetensors --minutes 600 --output grey.safetensors

Without `--init` it starts from random weights. The output is rewritten every minute, so `--init`
also continues an interrupted run. The defaults suit a CPU. On a GPU, add for example
`--image_count 64 --stack_count 8 --chunk_size 16 --crop_size 128 --worker_count 8`.
"""

import collections
import functools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import app, flags
from bundled_replay import ReplayBuffer, sample_batch
from flax.traverse_util import flatten_dict, unflatten_dict
from PIL import Image

import jaxrestore as jr
from jaxrestore.training.synthesis.loss import compute_blind_loss
from jaxrestore.training.synthesis.sampler import Sampler

PHOTOS = flags.DEFINE_list("photos", None, "Directories of clean photographs.", required=True)
VOLUMES = flags.DEFINE_string("volumes", None, "An .npz with uint8 (N, P, H, W) `volumes`.")
OUTPUT = flags.DEFINE_string("output", None, "The model file to write.", required=True)
INIT = flags.DEFINE_string("init", None, "A model file to continue from.")
CHANNELS = flags.DEFINE_integer("channels", 1, "1 for grey, 3 for colour.")
MINUTES = flags.DEFINE_float("minutes", 10, "The duration, compilation included.")
LEARNING_RATE = flags.DEFINE_float("learning_rate", 0.004, "Muon's initial rate.")
FINAL_LEARNING_RATE = flags.DEFINE_float("final_learning_rate", 0, "Reached linearly.")
IMAGE_COUNT = flags.DEFINE_integer("image_count", 12, "Images in a batch.")
STACK_COUNT = flags.DEFINE_integer("stack_count", 1, "Stacks in a batch.")
CHUNK_SIZE = flags.DEFINE_integer("chunk_size", 1, "Examples whose gradient is clipped as one.")
CROP_SIZE = flags.DEFINE_integer("crop_size", 80, "The side of an image; a stack's is half of it.")
PLANE_COUNT = flags.DEFINE_integer("plane_count", 7, "Planes in a stack.")
BUFFER_SIZE = flags.DEFINE_integer("buffer_size", 50, "Batches in the replay buffer.")
WORKER_COUNT = flags.DEFINE_integer("worker_count", 1, "Processes that generate examples.")
SEED = flags.DEFINE_integer("seed", 0, "Change it to continue on new examples.")

HELD_OUT_STEP = 25  # Every 25th photograph is kept for validation.
DESIGNS = {1: {}, 3: {"widths": (48, 64, 128), "blocks": (1, 2, 1)}}
STACK_LOSS_WEIGHTS = {1: 0.3, 3: 0.07}
WARMUP_STEPS = 20
MAX_NORM_RATIO = 2.5  # To the typical norm: one drawing's gradient could outweigh a batch.


def compute_loss(network, params, batch):
    noisy, clean, tolerance = jnp.unstack(batch, axis=1)
    valid_mask = tolerance[..., :1] > 0
    statistics = network.compute_statistics(noisy, valid_mask)
    output = network.apply({"params": params}, noisy, valid_mask, statistics)
    return compute_blind_loss(output, clean, tolerance).mean()


def compute_clipped_gradient(network, params, batch, max_norm):
    """Return the mean of the chunks' clipped gradients, their mean loss and their median norm."""
    chunks = batch.reshape(-1, min(CHUNK_SIZE.value, len(batch)), *batch.shape[1:])

    def add_chunk(total, chunk):
        loss, gradient = jax.value_and_grad(compute_loss, 1)(network, params, chunk)
        norm = optax.tree.norm(gradient)
        weight = jnp.minimum(1, max_norm / (norm + 1e-9)) / len(chunks)
        return optax.tree.add_scale(total, weight, gradient), (loss, norm)

    gradient, (losses, norms) = jax.lax.scan(add_chunk, optax.tree.zeros_like(params), chunks)
    return gradient, losses.mean(), jnp.median(norms)


def build_optimizer(params):
    """Return Muon for hidden kernels and Adam for the rest, and functions to group parameters.

    Parameters of one shape are stacked, which divides the number of GPU kernel launches by three.
    """
    groups = collections.defaultdict(list)
    for path, leaf in sorted(flatten_dict(params).items()):
        groups[leaf.ndim > 1 and not path[0].endswith("head"), leaf.shape].append(path)

    def group_params(params):
        leaves = flatten_dict(params)
        return [jnp.stack([leaves[path] for path in paths]) for paths in groups.values()]

    def ungroup_params(stacks):
        pairs = zip(groups.values(), stacks, strict=True)
        return unflatten_dict(
            {p: leaf for paths, s in pairs for p, leaf in zip(paths, jnp.unstack(s), strict=True)}
        )

    matrix_axes = optax.contrib.MuonDimensionNumbers((1, 2, 3), 4)
    muon = optax.contrib.muon(
        1.0,
        beta=0.93,
        weight_decay=0.03,
        adam_learning_rate=0.12,
        adam_b2=0.99,
        muon_weight_dimension_numbers=lambda _: [matrix_axes if m else None for m, _ in groups],
    )
    optimizer = optax.chain(optax.clip_by_global_norm(0.3), optax.zero_nans(), muon)
    return optimizer, group_params, ungroup_params


def start_replay_buffer():
    paths = sorted(path for directory in PHOTOS.value for path in Path(directory).glob("*.jpg"))
    del paths[::HELD_OUT_STEP]
    photos = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    volumes = np.load(VOLUMES.value)["volumes"] if VOLUMES.value else ()
    samplers = [
        Sampler(np.random.default_rng([SEED.value, size]), photos, volumes, size, CHANNELS.value, n)
        for n, size in ((1, CROP_SIZE.value), (PLANE_COUNT.value, CROP_SIZE.value // 2))
    ]
    batch_sizes = IMAGE_COUNT.value, STACK_COUNT.value
    return ReplayBuffer(samplers, batch_sizes, BUFFER_SIZE.value, WORKER_COUNT.value)


def init_model():
    if INIT.value:
        return jr.load(INIT.value)
    network = jr.UNet(CHANNELS.value, **DESIGNS[CHANNELS.value])
    planes = np.ones((1, 2, 8, 8, CHANNELS.value), np.float32)
    inputs = planes, planes > 0, network.compute_statistics(planes, planes > 0)
    return jr.Model.from_variables(network, jax.jit(network.init)(jax.random.key(0), *inputs))


def main(_):
    deadline = time.monotonic() + 60 * MINUTES.value
    buffer, model = start_replay_buffer(), init_model()
    if model.channels != CHANNELS.value:
        raise app.UsageError(f"--init has {model.channels} channels; set --channels to match.")
    dtype = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    network = model.network.clone(dtype=dtype)
    optimizer, group_params, ungroup_params = build_optimizer(model.params)

    @functools.partial(jax.jit, donate_argnums=0)
    def train_step(state, arrays, filled_count, step, learning_rate):
        stacks, optimizer_state, typical_norm = state
        params, max_norm = ungroup_params(stacks), MAX_NORM_RATIO * typical_norm
        keys = jax.random.split(jax.random.fold_in(jax.random.key(0), step))
        (gradient, loss, norm), (stack_gradient, stack_loss, _) = (
            compute_clipped_gradient(network, params, sample_batch(*pair, filled_count), max_norm)
            for pair in zip(keys, arrays, strict=True)
        )
        gradient = optax.tree.add_scale(
            gradient, STACK_LOSS_WEIGHTS[model.channels], stack_gradient
        )
        updates, optimizer_state = optimizer.update(group_params(gradient), optimizer_state, stacks)
        stacks = optax.tree.add_scale(stacks, learning_rate, updates)
        typical_norm += 0.1 * jnp.nan_to_num(norm - typical_norm, posinf=0)
        return (stacks, optimizer_state, typical_norm), jnp.stack([loss, stack_loss])

    def save_model():
        record = {"noise": "<blind_mix>", "clip": False}
        params = jax.device_get(jax.jit(ungroup_params)(state[0]))
        jr.save(jr.Model(model.network, params, record=record), OUTPUT.value)

    stacks = jax.jit(group_params)(model.params)
    state = stacks, jax.jit(optimizer.init)(stacks), jnp.float32(5)
    train_step = train_step.lower(state, buffer.arrays, 1, 0, 0.0).compile()
    start_time = report_time = time.monotonic()
    step, history = 0, []
    while (now := time.monotonic()) < deadline:
        rates = LEARNING_RATE.value, FINAL_LEARNING_RATE.value
        rate = float(np.interp(now, (start_time, deadline), rates)) * min(1, step / WARMUP_STEPS)
        filled_count = buffer.store_new_batches()
        state, losses = train_step(state, buffer.arrays, filled_count, step, rate)
        step += 1
        history.append(losses)
        jax.block_until_ready(history[-4:-3])  # Keeps the host's clock in step with the device.
        if now > report_time + 60:
            means = np.mean(jax.device_get(history[:: len(history) // 200 + 1]), 0)
            print(
                f"Step {step}: loss {means[0]:.3f} on images, {means[1]:.3f} on stacks.", flush=True
            )
            save_model()
            history, report_time = [], now
    save_model()
    print(f"Finished {step} steps on {buffer.stored_count} new batches.")


if __name__ == "__main__":
    app.run(main)
