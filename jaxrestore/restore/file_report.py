"""The result of `denoise_files`."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class FileReport:
    """What `denoise_files` did. Printing it names each problem and gives the totals."""

    written: list[Path] = field(default_factory=list)  # Outputs.
    skipped: list[Path] = field(default_factory=list)  # Outputs that were current already.
    failed: dict[Path, str] = field(default_factory=dict)  # Input, and a line that names it.
    ignored: list[Path] = field(default_factory=list)  # Inputs that are not images.
    left_out: dict[Path, list[str]] = field(default_factory=dict)  # Output, and minor metadata.
    copied: dict[Path, list[str]] = field(default_factory=dict)  # Output, and parts not denoised.
    stack_axes: dict[Path, str] = field(default_factory=dict)  # Output, and the axis that it used.
    stale: list[Path] = field(default_factory=list)  # Written outputs that replaced stale ones.
    postponed: list[Path] = field(default_factory=list)  # Inputs left when the disk was full.
    earlier_outputs: list[Path] = field(default_factory=list)  # Found beside their own inputs.

    @property
    def problems(self) -> list[str]:
        """One line for each failure."""
        return [f"Failed: {' '.join(message.splitlines())}" for message in self.failed.values()]

    def __str__(self) -> str:
        return "\n".join([*self.problems, self.summary])

    @property
    def summary(self) -> str:
        """Notes on the outputs, and the totals."""
        lines = [f"{path}: left out {', '.join(names)}." for path, names in self.left_out.items()]
        lines += [
            f"{path}: copied {', '.join(names)} unchanged." for path, names in self.copied.items()
        ]
        lines += [
            f"Used neighbouring planes along {axis} in {count} of the outputs."
            for axis, count in Counter(self.stack_axes.values()).items()
        ]
        suffixes = " ".join(sorted({path.suffix or path.name for path in self.ignored})[:8])
        totals = {
            "of them in place of stale outputs": self.stale,
            "already current": self.skipped,
            "failed": self.failed,
            "not attempted": self.postponed,
            "outputs of earlier jobs ignored": self.earlier_outputs,
            f"of other types ignored ({suffixes})": self.ignored,
        }
        counts = [f"{len(paths)} {label}" for label, paths in totals.items() if paths]
        return "\n".join([*lines, ", ".join([f"{len(self.written)} written", *counts]) + "."])
