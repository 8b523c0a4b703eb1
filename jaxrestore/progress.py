"""The one progress reporter: a bar on a terminal, and plain lines in a log."""

import sys
import time
from typing import Self

from tqdm import tqdm

# A job that ends within the first interval writes nothing to a log.
LOG_INTERVAL_SECONDS = 15.0

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_LINE_FORMAT = "{desc} {percentage:.0f}%, {elapsed} elapsed, {remaining} remaining{postfix}"


class ProgressReporter:
    """A context manager that reports progress on standard error.

    Nothing is shown before the first `update`, which is also the origin of the time estimate: a
    refusal prints nothing else, and a resumed job does not count earlier work as its own.
    """

    def __init__(self, title: str, enabled: bool = True) -> None:
        self._title = title
        self._enabled = enabled and sys.stderr is not None
        self._bar: tqdm | None = None
        self._initial_fraction: float | None = None
        self._start_time = self._last_line_time = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, fraction: float, status: str = "") -> None:
        """Report that `fraction` (0 to 1) of the whole job is complete."""
        if not self._enabled:
            return
        now, fraction = time.monotonic(), min(float(fraction), 1.0)
        if self._initial_fraction is None:
            self._initial_fraction = fraction
            self._start_time = self._last_line_time = now
            if sys.stderr.isatty():
                self._bar = tqdm(
                    desc=self._title,
                    total=1,
                    initial=fraction,
                    bar_format=_BAR_FORMAT,
                    leave=False,
                    miniters=0,
                    smoothing=0,
                )
        # File names may hold line breaks and terminal control codes.
        status = "".join(character if character.isprintable() else "?" for character in status)
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(fraction - self._bar.n)
        elif now - self._last_line_time >= LOG_INTERVAL_SECONDS:
            self._last_line_time = now
            line = tqdm.format_meter(
                fraction,
                1,
                now - self._start_time,
                prefix=self._title,
                bar_format=_LINE_FORMAT,
                postfix=status,
                initial=self._initial_fraction,
            )
            print(line, file=sys.stderr, flush=True)
