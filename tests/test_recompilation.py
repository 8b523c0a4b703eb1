"""Outside `jit`, the pure functions compile once for a shape, whatever the values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrestore as jr
from jaxrestore.imaging.patches import map_patches
from jaxrestore.models import boltzmann as bm
from tests.models.boltzmann.enumeration import make_machine

KEY, IMAGE = jax.random.key(0), np.full((8, 8, 1), 0.5, np.float32)
MACHINE = jax.tree.map(np.float32, make_machine((2, 2, 2)))
PATCHES, KERNEL = np.ones((3, 2), np.float32), np.ones((3, 3, 1, 1), np.float32)
CALLS = {
    "speckle": lambda n: jr.corrupt(KEY, IMAGE, f"speckle:{n}"),
    "chain": lambda n: jr.corrupt(KEY, IMAGE, f"blur:0.5{n}+poisson:{n}+gaussian:1..{n}+jpeg:{n}"),
    "sample": lambda n: bm.sample(jax.random.key(n), MACHINE, 3, 2),
    "ais": lambda n: bm.ais(jax.random.key(n), MACHINE, 3, 2),
    "reconstruct": lambda n: bm.reconstruct(MACHINE, n * PATCHES),
    "inpaint_patches": lambda n: bm.inpaint_patches(KEY, MACHINE, n * PATCHES, PATCHES > 0, 2),
    "map_patches": lambda n: map_patches(lambda patches: n * patches, IMAGE, 3, 2),
    "psnr": lambda n: jr.psnr(jnp.asarray(IMAGE / n), IMAGE),
    "operational_conv": lambda n: jr.operational_conv(IMAGE, n * KERNEL, operators=3),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_second_call_does_not_compile(name):
    events = []

    def record_event(event, duration, **metadata):
        events.append(event)

    CALLS[name](2)
    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        CALLS[name](3)
        second_call_events = events.copy()
        jax.jit(lambda: 0)()
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)
    compile_event = "/jax/core/compile/backend_compile_duration"
    assert compile_event in events and compile_event not in second_call_events
