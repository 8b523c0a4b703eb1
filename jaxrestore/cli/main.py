"""The `jaxrestore` command."""

import argparse
import io
import os
import sys

from absl import app, logging

from jaxrestore.cli import commands
from jaxrestore.cli.flags import build_parser
from jaxrestore.errors import DivergenceError, InputError

_OUT_OF_MEMORY = "out of memory; lower --batch_size or --patch, or use smaller images."


def main(argv: list[str] | None = None) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax logs every checkpoint.
    app.run(run, argv, flags_parser=lambda argv: build_parser().parse_args(argv[1:]))


def run(flags: argparse.Namespace) -> int:
    """Run a parsed command, and return its exit status."""
    options = dict(vars(flags))
    command = options.pop("command")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # File names need not fit the locale's encoding.
            stream.reconfigure(errors="backslashreplace")
    try:
        status = getattr(commands, command)(**options) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        _flush_or_discard_output()
        return 141
    except KeyboardInterrupt:
        print(f"jaxrestore {command}: interrupted; the same command continues.", file=sys.stderr)
        return 130
    except (InputError, DivergenceError, OSError, MemoryError) as error:
        message = str(error) or _OUT_OF_MEMORY
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):  # XLA's status for a failed allocation.
            raise
        message = _OUT_OF_MEMORY
    _flush_or_discard_output()
    print(f"jaxrestore {command}: error: {' '.join(message.splitlines())}", file=sys.stderr)
    return 1


def _flush_or_discard_output() -> None:
    """Leave nothing in standard output's buffer that would fail again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
