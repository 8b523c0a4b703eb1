"""Flags and flagfiles as absl reads them, and as people type them.

absl's own flagfile reader takes quotes and trailing comments for part of the value, and its
argparse adapter has no `--name=false`.
"""

import argparse
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from absl.flags import argparse_flags

from jaxrestore.errors import InputError
from jaxrestore.io.paths import parse_path, resolve_links

MAX_FLAGFILE_CHARACTERS = 2**26
MAX_FLAGFILE_COUNT = 100

_BOOLEANS = dict.fromkeys(("true", "t", "1"), True) | dict.fromkeys(("false", "f", "0"), False)
_BOOLEAN_METAVAR = "BOOL"
_FLAG_PREFIX = re.compile(r"(--?[^\W\d]\w*)(?:(\s*=\s*)|\s+|$)")
_QUOTED_VALUE = re.compile(r"""(?:"(.*?)"|'(.*?)'|“(.*?)”|‘(.*?)’)(?:\s+#(?:\s.*)?)?""")
_COMMENT = re.compile(r"(?:^|\s)#(?:\s|$)")
_AMBIGUOUS_VALUE = re.compile(r"(?:^|\s)(?:#|--\w)|\s//|\s\\$")


class FlagParser(argparse_flags.ArgumentParser):
    """A parser with flagfiles, absl's spellings of flags, and one-line errors."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        try:
            arguments = list(expand_flagfiles(sys.argv[1:] if args is None else args))
        except InputError as error:
            self.error(str(error))
        return super().parse_known_args(list(self._normalize_flags(arguments)), namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {' '.join(message.splitlines())}\n")

    def _normalize_flags(self, arguments: list[str]) -> Iterator[str]:
        """Turn -name into --name, and keep a bare boolean from taking the next argument."""
        actions = self._option_string_actions
        # A positional argument may be a file named "1" or "f".
        boolean_values = {"true", "false"} if self._get_positional_actions() else set(_BOOLEANS)
        for index, argument in enumerate(arguments):
            if argument == "--":
                yield from arguments[index:]
                return
            name = argument.partition("=")[0]
            if name not in actions and f"-{name}" in actions and len(name) > 1:
                argument = f"-{argument}"
            if argument in actions and actions[argument].metavar == _BOOLEAN_METAVAR:
                next_argument = "".join(arguments[index + 1 : index + 2])
                if not {*next_argument.lower().split(",")} <= boolean_values:
                    argument += "=true"
            yield argument


def parse_boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise argparse.ArgumentTypeError(f"expected true or false, got {text!r}")
    return _BOOLEANS[text.lower()]


def add_boolean_flag(
    parser: Any, name: str, help: str, parse: Callable[[str], Any] = parse_boolean
) -> None:
    """Add --name, --noname and --name=false to a `FlagParser` or one of its argument groups."""
    parser.add_argument(f"--{name}", type=parse, nargs="?", metavar=_BOOLEAN_METAVAR, help=help)
    parser.add_argument(
        f"--no{name}",
        dest=name,
        action="store_false",
        default=argparse.SUPPRESS,
        help=argparse.SUPPRESS,
    )


def expand_flagfiles(arguments: Iterable[str]) -> Iterator[str]:
    """Yield `arguments`, with each --flagfile before `--` replaced by that file's arguments."""
    # One entry for each open flagfile: its resolved path and its remaining arguments.
    stack: list[tuple[Path | None, Iterator[str]]] = [(None, iter(arguments))]
    flagfile_count, is_after_separator = 0, False
    while stack:
        remaining = stack[-1][1]
        if (argument := next(remaining, None)) is None:
            stack.pop()
            continue
        is_after_separator |= argument == "--"
        name, equals, value = argument.partition("=")
        if is_after_separator or name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = parse_path(value if equals else next(remaining, ""), "--flagfile")
        if any(resolve_links(path) == open_path for open_path, _ in stack):
            raise InputError(f"The flagfile {path} includes itself.")
        if (flagfile_count := flagfile_count + 1) > MAX_FLAGFILE_COUNT:
            raise InputError(f"{path}: the limit is {MAX_FLAGFILE_COUNT} flagfiles in a command.")
        stack.append((resolve_links(path), _read_flagfile(path)))


def _read_flagfile(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FLAGFILE_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"Cannot read the flagfile {path}: {error.strerror}.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"The flagfile {path} is not UTF-8 text; save it as that.")
    if len(text) > MAX_FLAGFILE_CHARACTERS:
        raise InputError(f"The flagfile {path} has over {MAX_FLAGFILE_CHARACTERS:,} characters.")
    for line_number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line and not line.startswith(("#", "//")):
            yield _parse_line(line, f"{path}, line {line_number}")


def _parse_line(line: str, location: str) -> str:
    """Return the one argument on `line`: a flag, a flag with its value, or a bare value."""
    flag = _FLAG_PREFIX.match(line)
    value = line[flag.end() :] if flag else line
    if quoted := _QUOTED_VALUE.fullmatch(value):
        value = "".join(filter(None, quoted.groups()))
    else:
        value = _COMMENT.split(value, maxsplit=1)[0].rstrip()
        if _AMBIGUOUS_VALUE.search(value) and (flag or not value.startswith("-")):
            raise InputError(
                f"{location}: write one flag a line and start a comment with '# ', "
                f"or put {value!r} in quotes if it is the value."
            )
    if not flag:
        return value
    return f"{flag[1]}={value}" if value or quoted or flag[2] else flag[1]
