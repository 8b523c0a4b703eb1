"""The stopwatch that benchmarks share, with its flags."""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
from absl import flags

SECONDS = flags.DEFINE_float("seconds", 0.3, "Time spent on each measurement.")
CPU_TIME = flags.DEFINE_bool("cpu_time", False, "Count CPU time: for one core of a busy machine.")


def best_seconds(run: Callable[[], Any]) -> float:
    """Return the shortest time of `run` over at least two calls, so that compiling is left out."""
    clock = time.process_time if CPU_TIME.value else time.perf_counter

    def once() -> float:
        start = clock()
        jax.block_until_ready(run())
        return clock() - start

    times = [once(), once()]
    while sum(times[1:]) < SECONDS.value:
        times.append(once())
    return min(times)


def run_command(*arguments: Any) -> tuple[float, float]:
    """Run `jaxrestore` from cold; return its seconds, and its peak memory in megabytes (Linux)."""
    # A child inherits its parent's peak, so a small process in between does the measuring.
    measure = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [
        sys.executable,
        "-c",
        measure,
        sys.executable,
        "-m",
        "jaxrestore",
        *map(str, arguments),
    ]
    seconds, kilobytes = subprocess.check_output(command).split()
    return float(seconds), float(kilobytes) / 1024
