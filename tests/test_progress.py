import io

from jaxrestore import progress
from jaxrestore.progress import ProgressReporter


def test_log_gets_one_plain_line_for_each_interval(capsys, monkeypatch):
    times = iter([100, 105, 120, 125])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": times.__next__}))
    with ProgressReporter("Denoising") as reporter:
        for fraction in (0.5, 0.55, 0.6, 0.65):  # Resumed at one half.
            reporter.update(fraction, "a\n{b}.png")
    assert capsys.readouterr() == (
        "",
        "Denoising 60%, 00:20 elapsed, 01:20 remaining, a?{b}.png\n",
    )


def test_terminal_gets_a_bar_unless_disabled(monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr("sys.stderr", terminal)
    with ProgressReporter("Training", enabled=False) as reporter:
        reporter.update(0.25)
    assert not terminal.getvalue()
    with ProgressReporter("Training") as reporter:
        reporter.update(0.25)
    assert "\rTraining  25%|" in terminal.getvalue() and "\n" not in terminal.getvalue()
