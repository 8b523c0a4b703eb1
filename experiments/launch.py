"""What the launchers share."""

from collections.abc import Callable

from absl import app, logging

from jaxrestore.errors import DivergenceError, InputError
from jaxrestore.training.cluster import use_cpu_devices


def launch(main: Callable[[], None]) -> None:
    """Parse the flags, claim all cores, and run `main`; a bad input ends in one line."""

    def run(_: list[str]) -> str | None:
        use_cpu_devices()
        try:
            main()
        except (InputError, DivergenceError) as error:
            return f"error: {error}"
        return None

    logging.set_verbosity(logging.WARNING)
    app.run(run)
