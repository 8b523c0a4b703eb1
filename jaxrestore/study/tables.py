"""Tables as Markdown and LaTeX. Whatever is in a cell stays text."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
}


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def format_markdown(self) -> str:
        header, *rows = (
            "| " + " | ".join(re.sub(r"([\\|*_`<\[&~$])", r"\\\1", cell) for cell in row) + " |"
            for row in self._list_cells()
        )
        return "\n".join([header, "|---" + "|--:" * (len(self.header) - 1) + "|", *rows]) + "\n"

    def format_latex(self) -> str:
        header, *rows = (
            " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
            for row in self._list_cells()
        )
        opening = r"\begin{tabular}{l" + "r" * (len(self.header) - 1) + "}"
        return "\n".join([opening, header, r"\hline", *rows, r"\end{tabular}"]) + "\n"

    def _list_cells(self) -> list[list[str]]:
        return [[_format_cell(cell) for cell in row] for row in (self.header, *self.rows)]


def _format_cell(cell: Any) -> str:
    """Return one line of text. Bytes of a file name that are not UTF-8 are escaped."""
    return " ".join(str(cell).split()).encode(errors="backslashreplace").decode()
