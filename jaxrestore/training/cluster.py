"""Claim the hardware. These change JAX's global settings, so only programs call them, first."""

import jax

from jaxrestore.errors import InputError
from jaxrestore.restore.threads import count_cores


def use_cpu_devices() -> None:
    """Present the cores as separate CPU devices, unless the user has set their number.

    A batch that is divided among devices trains faster than one that XLA's threads share.
    """
    if jax.config.values["jax_num_cpu_devices"] < 1:
        jax.config.update("jax_num_cpu_devices", count_cores())


def join_hosts(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Join a job of several hosts. Without arguments, Slurm, Open MPI or a TPU slice gives them."""
    is_given = [value is not None for value in (coordinator, processes, process_id)]
    if any(is_given) and not all(is_given):
        raise InputError("Give coordinator, processes and process_id together, or none of them.")
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,  # JAX would listen on every interface.
        )
    except ValueError as error:
        raise InputError(f"Cannot join the other hosts: {error}") from None
