"""Time Boltzmann machines and autoencoders against PyTorch and learnergy, on CPU.

    python benchmarks/boltzmann.py [--patches 4,8,16] [--tasks pcd,gdbm,dae,denoise]

Every row is the same work in each library, on batches of 128 with 5p hidden units. "Products" is
the time of that work's matrix products alone, at the speed of XLA on their shapes.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import boltzmann_torch as peers
import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from absl import app, flags
from jax import lax
from timing import best_seconds

from jaxrestore.models import boltzmann
from jaxrestore.models.autoencoder import DAE
from jaxrestore.models.boltzmann import GDBM, GRBM
from jaxrestore.models.model import Model
from jaxrestore.restore.denoise import denoise

TASK_NAMES = ["pcd", "gdbm", "dae", "denoise"]
PATCHES = flags.DEFINE_list("patches", ["4", "8", "16"], "Patch sizes.")
TASKS = flags.DEFINE_list("tasks", TASK_NAMES, "What to time.")
DEPTH = flags.DEFINE_integer("depth", 2, "Hidden layers of the GDBM.", lower_bound=2)
SIDE = flags.DEFINE_integer("side", 512, "Side of the image to denoise.", lower_bound=32)
flags.register_validator(
    "tasks", lambda tasks: set(tasks) <= set(TASK_NAMES), f"From {TASK_NAMES}."
)

BATCH = 128
RATE = 1e-4
Products = Counter[tuple[int, int, int]]  # How often each (rows, inner, columns) is multiplied.
Row = tuple[str, float, float, float | None, float]  # Name, ours, PyTorch, learnergy, products.


def time_loop(body: Callable, carry: Any, count: int, options: dict | None = None) -> float:
    """Return the time of one pass through a compiled loop."""
    loop = jax.jit(lambda carry: lax.fori_loop(0, count, body, carry)).lower(carry).compile(options)
    return best_seconds(partial(loop, carry)) / count


@cache
def time_product(rows: int, inner: int, columns: int) -> float:
    """Return the time of one matrix product whose operands are in cache."""

    def body(_: jax.Array, carry: Any) -> Any:
        left, right, product = carry
        # Feeding one value back stops the compiler from lifting the product out of the loop.
        return left.at[0, 0].set(0 * product[0, 0]), right, left @ right

    carry = jnp.ones((rows, inner)), jnp.ones((inner, columns)), jnp.ones((rows, columns))
    return time_loop(body, carry, max(10, 10**9 // (rows * inner * columns)))


def time_products(products: Products) -> float:
    return sum(count * time_product(*shape) for shape, count in products.items())


def list_layer_products(below: int, above: int, up: int, down: int, pairs: int) -> Products:
    """Count a weight matrix's products: upward, downward, and for its gradient."""
    counts = [((BATCH, below, above), up), ((BATCH, above, below), down)]
    counts.append(((below, BATCH, above), pairs))
    return sum((Counter({shape: count}) for shape, count in counts), Counter())


def time_steps(task: str, patch: int) -> Row:
    """Time one update, with its random numbers and, in ours alone, its metrics."""
    key, pixels, hidden = jax.random.key(0), patch**2, 5 * patch**2
    batches = np.random.default_rng(0).standard_normal((2, BATCH, pixels), np.float32)
    peer_steps: list[Callable[..., peers.Step]]
    if task == "pcd":
        name, network, optimizer = "GRBM PCD step", GRBM(patch=patch), optax.sgd(RATE)
        state = boltzmann.pcd_init(network.init(key), batches[0], optimizer=optimizer)
        step = partial(boltzmann.pcd_step, optimizer=optimizer)
        peer_steps = [peers.pcd_step, peers.learnergy_step]
        products = list_layer_products(pixels, hidden, 2, 1, 2)
    else:
        network = DAE(patch=patch) if task == "dae" else GDBM(patch=patch, depth=DEPTH.value)
        name, stage = f"{network.label} step", network.build_stages(network.recipe, 1)[-1]
        state, step = (
            jax.jit(stage.init)(key, {"params": network.init(key)}, batches[0]),
            stage.step,
        )
        if task == "dae":
            peer_steps, products = [peers.dae_step], list_layer_products(pixels, hidden, 2, 1, 2)
        else:
            peer_steps = [partial(peers.gdbm_step, depth=DEPTH.value)]
            products = list_layer_products(pixels, hidden, 3, 2, 2)
            # Each way: ten mean-field iterations, a slow sweep and a fast sweep.
            for _ in range(DEPTH.value - 1):
                products += list_layer_products(hidden, hidden, 12, 12, 2)

    def body(index: jax.Array, carry: Any) -> Any:
        state, _, batches = carry
        return *step(jax.random.fold_in(key, index), state, batches[index % 2]), batches

    floor = time_products(products)
    count = min(200, math.ceil(0.05 / floor))
    metrics = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, key, state, batches[0])[1])
    ours = time_loop(body, (state, metrics, jnp.asarray(batches)), count, network.compiler_options)
    steps = [build(torch.from_numpy(batches[0]), hidden, RATE) for build in peer_steps]
    plain, *library = (best_seconds(partial(repeat, step, count)) / count for step in steps)
    return name, ours, plain, library[0] if library else None, floor


def repeat(step: peers.Step, count: int) -> None:
    for _ in range(count):
        step()


def time_denoising(network: GRBM | GDBM, side: int) -> Row:
    """Time the whole pipeline, from a NumPy image to a NumPy image."""
    image = np.random.default_rng(0).random((side, side), np.float32)
    model = Model(network, network.init(jax.random.key(0)))
    ours = best_seconds(partial(denoise, image, model))
    depth = model.params.depth
    machine = peers.Machine(network.visible_units, network.hidden_units, depth)
    plain = best_seconds(partial(peers.denoise, torch.from_numpy(image), machine, network.patch))
    row, pixels, hidden = side - network.patch + 1, network.visible_units, network.hidden_units
    products = Counter({(row, pixels, hidden): row, (row, hidden, pixels): row})
    products += Counter({(row, hidden, hidden): row * 10 * (depth - 1)})
    return f"{network.label} on {side}×{side}", ours, plain, None, time_products(products)


def rows(patch: int) -> Iterator[Row]:
    for task in TASKS.value:
        if task != "denoise":
            yield time_steps(task, patch)
            continue
        yield time_denoising(GRBM(patch=patch), SIDE.value)
        # A deep model's cost grows as the fourth power of the patch, so its image shrinks.
        side = max(SIDE.value * 4 // patch, 2 * patch)
        yield time_denoising(GDBM(patch=patch, depth=DEPTH.value), side)


def main(_: list[str]) -> None:
    jax.config.update("jax_platforms", "cpu")
    print(f"JAX {jax.__version__}, PyTorch {torch.__version__}; times in ms.\n")
    print("| Work | Patch | Ours | PyTorch | learnergy | Products | Speed-up | Ours / products |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for patch in map(int, PATCHES.value):
        for name, ours, plain, library, floor in rows(patch):
            times = ["" if t is None else f"{1000 * t:.4g}" for t in (ours, plain, library, floor)]
            speed_up = min(plain, library or plain) / ours
            cells = [name, f"{patch}×{patch}", *times, f"{speed_up:.2f}", f"{ours / floor:.2f}"]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    app.run(main)
