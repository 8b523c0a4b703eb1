import random
from pathlib import Path

import pytest
from absl import flags as absl_flags
from hypothesis import given
from hypothesis import strategies as st

from jaxrestore.cli.flagfiles import expand_flagfiles
from jaxrestore.cli.flags import build_parser
from jaxrestore.errors import InputError


@pytest.fixture
def parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))

    def parse_flagfile(content, *arguments):
        Path("f").write_bytes(content if isinstance(content, bytes) else content.encode())
        return build_parser().parse_args([*arguments, "--flagfile=~/f"])

    return parse_flagfile


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# Mine\r\n--data=my photos \r\n\r\n--q=1,2\r\n--noclip",
        "--data my photos  # These\n--q = 1, 2\n--noclip # Why not\n",
        "--data='my photos' # It's here\n--q \"1,2\"\n// Off\n--clip=true\n--noclip\n",
        "--data\nmy photos\n-q=1,2\n  // Off\n-noclip\n",
        "--data=“my photos”\r--q\r1,2\r--noclip\r",
    ],
)
def test_flagfiles_as_people_type_them(parse, text):
    Path("inner").write_bytes(text.encode())
    parsed = parse("--flagfile\n~/inner\n--workdir='run #2'", "sweep")
    assert (parsed.data, parsed.workdir) == ("my photos", "run #2")
    assert (parsed.q, parsed.clip) == ([1, 2], False)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--overwrite", True),
        ("--overwrite=true", True),
        ("--overwrite=F", False),
        ("--overwrite\nfalse", False),
        ("--overwrite\n--nooverwrite", False),
    ],
)
def test_booleans_and_bare_lines(parse, line, expected):
    parsed = parse(f"denoise\n-o out\n{line}\n1\nmy photo.png  # The second")
    assert (parsed.overwrite, parsed.inputs) == (expected, ["1", "my photo.png"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"--data=a\n--workdir=b\nq=1", "unrecognized arguments: q=1"),
        (b"\n--workdir=run #2", "line 2: "),
        (b"--workdir=run // Mine", "in quotes"),
        (b"--workdir run --q 3", "one flag a line"),
        (b"--flagfile=f", "includes itself"),
        (b"--flagfile=", "--flagfile must name a file"),
        (b"--flagfile=empty\n" * 101, "the limit is 100"),
        (b"--clip=maybe", "--clip"),
        ("--q=1".encode("utf-16"), "not UTF-8"),
        ("--q=1".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_ambiguous_flagfile_is_refused(parse, capsys, content, cause):
    Path("empty").touch()
    with pytest.raises(SystemExit):
        parse(content, "sweep")
    assert cause in capsys.readouterr().err


WORD = r"[a-z0-9~/.,:=é][a-z0-9~.,:=é-]{0,8}"
LINE = st.from_regex(
    rf"(--[a-z]{{1,5}}(={WORD})?|[a-z]{WORD}( {WORD})?|(#|//) .*|)", fullmatch=True
)


@given(st.lists(LINE.filter(str.isprintable), max_size=8))
def test_plain_flagfiles_read_as_in_absl(tmp_path_factory, lines):
    path = tmp_path_factory.mktemp("flags") / "f"
    path.write_text("\n".join(lines), encoding="utf-8")
    arguments = ["first", f"--flagfile={path}", "--", "--flagfile=last"]
    expected = absl_flags.FlagValues().read_flags_from_files(arguments)
    assert list(expand_flagfiles(arguments)) == expected


def mutate_flagfile(rng):
    content = bytearray(
        b"# Run\nsweep\n--data='a b' # c\n--workdir w\n--q=1..3\n--clip\n--seed\n4\n"
    )
    tokens = [b"--flagfile=f", b"--flagfile", b"--", b"~", b"\xe9", b"\0", b"9" * 5000]
    tokens += [bytes([byte]) for byte in b"\n\r\t '\"#=-,.\\/"]
    for _ in range(rng.randint(1, 6)):
        start = rng.randrange(len(content))
        content[start : start + rng.randrange(4)] = rng.choice([*tokens, rng.randbytes(1)])
    return bytes(content)


def test_mutated_flagfiles_parse_or_give_one_line(parse, capsys):
    rng, parser, statuses = random.Random(0), build_parser(), set()
    for _ in range(300):
        Path("f").write_bytes(mutate_flagfile(rng))
        try:
            parser.parse_args(["--flagfile=f"])
            statuses.add(0)
        except SystemExit as error:
            statuses.add(error.code)
            assert capsys.readouterr().err.count("\n") == 1
    assert statuses == {0, 2}


def test_missing_flagfile_is_named():
    with pytest.raises(InputError, match=r"~nobody-by-this-name/f: No such file"):
        list(expand_flagfiles(["--flagfile=~nobody-by-this-name/f"]))
