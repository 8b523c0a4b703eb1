import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image

from jaxrestore.errors import InputError, OutputError
from jaxrestore.io.atomic import atomic_path, open_atomic, remove_partial_files, write_atomic
from jaxrestore.io.locks import lock_directory
from jaxrestore.io.paths import parse_path
from tests.write_faults import fail_each_write, limit_file_size, read_tree

PIXELS = np.random.default_rng(0).integers(256, size=(40, 40), dtype=np.uint8)


def write_tree(path, content):
    with atomic_path(path) as staged:
        (staged / "0").mkdir(parents=True)
        (staged / "0" / "chunk").write_bytes(content)


def get_mode(path):
    return path.stat().st_mode & 0o777


def test_file_appears_whole_with_ordinary_permissions(tmp_path):
    target = tmp_path / "new" / "directory" / ("x" * 250 + ".txt")
    with atomic_path(target) as staged:
        staged.write_text("done")
        assert staged.name == target.name and not target.exists()
    (tmp_path / "plain.txt").write_text("")
    assert read_tree(target.parent) == {target.name: b"done"}
    assert get_mode(target) == get_mode(tmp_path / "plain.txt")


def test_interrupted_write_changes_nothing(tmp_path):
    target = tmp_path / "x.txt"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomic(target) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize(
    "encode",
    [
        lambda file: Image.fromarray(PIXELS).save(file, "JPEG", quality=95),
        lambda file: Image.fromarray(PIXELS).save(file, "BMP"),
        lambda file: tifffile.imwrite(file, PIXELS),
        lambda file: np.save(file, PIXELS),
    ],
)
def test_short_write_keeps_the_old_file(tmp_path, encode):
    target = tmp_path / "x"
    with open_atomic(target) as file:
        encode(file)
    before = read_tree(tmp_path)
    with (
        pytest.raises(OutputError, match=r"x: cannot be written: File too large\.$") as raised,
        limit_file_size(len(before["x"]) - 1),
        open_atomic(target) as file,
    ):
        encode(file)
    assert raised.value.errno == errno.EFBIG
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("write", [write_atomic, write_tree])
def test_each_failed_write_keeps_the_old_content(tmp_path, write, persistent):
    target = tmp_path / "x"
    write(target, b"old")
    before = read_tree(tmp_path)
    for fault, outcome in fail_each_write(
        tmp_path, lambda: write(target, b"new"), persistent=persistent
    ):
        assert isinstance(outcome, OutputError), fault
        assert str(outcome).endswith("cannot be written: No space left on device.")
        remove_partial_files(tmp_path)
        assert read_tree(tmp_path) == before, fault
    assert read_tree(tmp_path) == dict.fromkeys(before, b"new")


def test_next_run_removes_the_files_of_a_killed_write(tmp_path):
    code = """
import os, sys
from jaxrestore.io.atomic import open_atomic
with open_atomic(sys.argv[1] + "/a"), open_atomic(sys.argv[1] + "/b"):
    os._exit(9)"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == 9
    assert len(list(tmp_path.iterdir())) == 4
    write_atomic(tmp_path / "a", b"a")
    assert len(list(tmp_path.iterdir())) == 3
    with open_atomic(tmp_path / "c") as file:
        file.write(b"c")
        remove_partial_files(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]


@pytest.mark.parametrize(
    ("source_mode", "replaced_mode", "expected_mode"),
    [(0o600, None, 0o600), (0o644, 0o600, 0o600), (0o640, 0o664, 0o640), (0o400, None, 0o600)],
)
def test_output_is_no_more_readable(tmp_path, source_mode, replaced_mode, expected_mode):
    source, target = tmp_path / "source", tmp_path / "target"
    for path, mode in ((source, source_mode), (target, replaced_mode)):
        if mode:
            path.touch()
            path.chmod(mode)
    with atomic_path(target, source) as staged:
        staged.write_text("secret")
        assert get_mode(staged.parent) == 0o700
    assert get_mode(target) == expected_mode


@pytest.mark.parametrize("error_number", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS])
def test_file_system_without_chmod_can_be_written(tmp_path, monkeypatch, error_number):
    def refuse_chmod(*arguments, **options):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(os, "chmod", refuse_chmod)
    write_atomic(tmp_path / "target", b"content")
    assert (tmp_path / "target").read_bytes() == b"content"


def test_group_access_is_not_given_to_another_group(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    source.touch(0o640)
    other_groups = {os.getegid() + 1} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not other_groups:
        pytest.skip("The user has one group.")
    shutil.chown(source, group=min(other_groups))
    write_atomic(target, b"", source)
    assert (target.stat().st_gid, get_mode(target)) == (min(other_groups), get_mode(source))


def test_links_are_written_through_and_special_files_are_refused(tmp_path):
    (tmp_path / "link").symlink_to("elsewhere/real")
    for content in (b"dangling", b"existing"):
        write_atomic(tmp_path / "link", content)
        assert (tmp_path / "elsewhere/real").read_bytes() == content
    assert (tmp_path / "link").is_symlink()
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "loop").symlink_to("loop")
    for name in ("fifo", "loop", "elsewhere"):
        with pytest.raises(OutputError, match=f"{name}: cannot be written"):
            write_atomic(tmp_path / name, b"")
    assert (tmp_path / "fifo").is_fifo() and (tmp_path / "elsewhere/real").exists()


def test_lock_refuses_or_waits(tmp_path):
    with lock_directory(tmp_path), pytest.raises(InputError, match="in use by another"):
        lock_directory(tmp_path).__enter__()
    counter = tmp_path / "counter"
    counter.write_text("0")

    def increment_counter(_):
        with lock_directory(tmp_path, wait=True):
            write_atomic(counter, b"%d" % (int(counter.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(20)))
    assert read_tree(tmp_path) == {"counter": b"20"}


def test_paths_as_typed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert parse_path("~/clean") == tmp_path / "clean"
    assert parse_path("~old.png").name == "~old.png"
    for value in ("", " ", "a\0b", "gs://bucket/x", None):
        with pytest.raises(InputError, match=r"^output must"):
            parse_path(value, "output")
