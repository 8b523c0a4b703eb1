"""How many threads it takes to keep the hardware busy."""

import os

import jax


def count_cores() -> int:
    """Return the cores that this process may use, which a cluster's scheduler may limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_cpu_backend() -> bool:
    """Whether host code should feed examples one at a time, so that their work stays in cache."""
    return jax.default_backend() == "cpu"


def count_workers() -> int:
    """Return one for each core on CPU, where XLA's own threads gain little on small arrays."""
    return count_cores() if is_cpu_backend() else 1
