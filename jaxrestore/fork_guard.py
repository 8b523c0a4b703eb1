"""Refuse to compute in a process that was forked after JAX started, where JAX would hang."""

import os
import sys

from jaxrestore.errors import InputError

_was_forked_after_jax_started = False


def require_usable_jax() -> None:
    if _was_forked_after_jax_started:
        raise InputError(
            "This process was forked after JAX had started, and JAX would hang in it. Start "
            'workers with multiprocessing.get_context("spawn"), or give a DataLoader '
            'multiprocessing_context="spawn".'
        )


def _record_fork() -> None:
    global _was_forked_after_jax_started
    # JAX's `backends_are_initialized` takes a lock, which a forked child may inherit held.
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    _was_forked_after_jax_started = bool(backends)


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_record_fork)
