import errno
import hashlib
import json
import os
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

import tunewell
from tests.compiler.runtime.graphs import add, multiply, program, var
from tests.compiling import compiled, dense, noise
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.nodes import Constant
from tunewell.compiler.program import load

X = np.arange(6, dtype="float32")
NAME = 'in "put" \N{SNOWMAN}'


def build():
    x = var(NAME, 6)
    return program([x], {"y": multiply(add(x, Constant(X + 1)), Constant(X + 2))})


@pytest.fixture
def path(tmp_path):
    build().save(tmp_path / "model.tw")
    return tmp_path / "model.tw"


def parse(content):
    """Reads a file as the manual describes it: its header and its body."""
    magic, checksum, size, version, header_size = struct.unpack_from("<8s32sQQQ", content)
    assert (magic, size, version) == (b"\x89TWL\r\n\x1a\n", len(content), 2)
    assert checksum == hashlib.sha256(content[40:]).digest()
    end = 64 + header_size
    return json.loads(content[64:end]), content[end + -end % 4096 :]


def rewrite(path, version=2, **changes):
    header, body = parse(path.read_bytes())
    text = json.dumps(header | changes).encode()
    rest = text + bytes(-(64 + len(text)) % 4096) + body
    hashed = struct.pack("<QQQ", 64 + len(rest), version, len(text)) + rest
    path.write_bytes(b"\x89TWL\r\n\x1a\n" + hashlib.sha256(hashed).digest() + hashed)


def test_a_saved_program_loads_as_it_was(path):
    original, loaded = build(), load(str(path))
    path.unlink()
    for name in ("inputs", "outputs", "report", "target"):
        assert getattr(loaded, name) == getattr(original, name)
    np.testing.assert_array_equal(loaded.run({NAME: X})["y"], (2 * X + 1) * (X + 2))


def test_a_program_without_weights_or_kernels_loads(tmp_path):
    x = var("x", 6)
    program([x], {"y": x}).save(tmp_path / "a.tw")
    assert load(tmp_path / "a.tw").run({"x": X})["y"].tolist() == X.tolist()


def test_the_bytes_are_deterministic(path):
    for again in (build(), load(path, threads=3)):
        again.report.clear()
        again.save(path.with_name("again.tw"))
        assert path.with_name("again.tw").read_bytes() == path.read_bytes()


def test_the_weights_start_on_a_page(path):
    header, body = parse(path.read_bytes())
    offset = header["weights"]["offset"]
    assert offset % 4096 == 0
    assert body[offset:] == b"".join((X + n).tobytes().ljust(64, b"\0") for n in (1, 2))


def test_unknown_header_fields_are_ignored(path):
    rewrite(path, added_later=[1, 2])
    assert load(path).inputs[0].name == NAME


@pytest.mark.parametrize("length", [0, 3, 63, 64, 5000, -1])
def test_a_cut_file(path, length):
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(Error, match=r"model\.tw is cut short"):
        load(path)


def test_a_flipped_bit_is_noticed_anywhere(path):
    content = path.read_bytes()
    for position in (*range(80), *range(80, len(content), 97), len(content) - 1):
        flipped = bytearray(content)
        flipped[position] ^= 0x10
        path.write_bytes(flipped)
        in_size = 40 <= position < 48
        cause = "not a Tunewell" if position < 8 else "(cut|damaged)" if in_size else "damaged"
        with pytest.raises(Error, match=rf"model\.tw is {cause}"):
            load(path)


def test_trailing_bytes_are_damage(path):
    path.write_bytes(path.read_bytes() + b"\n")
    with pytest.raises(Error, match=r"model\.tw is damaged"):
        load(path)


@pytest.mark.parametrize("content", [b"hi", b"\x08\x07\x12\x07pytorch" * 100])
def test_a_foreign_file(path, content):
    path.write_bytes(content)
    with pytest.raises(Error, match=r"model\.tw is not a Tunewell program"):
        load(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "comes from a newer release.*upgrade"),
        ({"version": 1}, "comes from an older release.*compile it again"),
        ({"system": "plan9"}, f"was compiled for plan9.*{sys.platform}"),
        ({"inputs": None}, "has a malformed header"),
        ({"weights": {"offset": 0, "size": 10**9}}, "has a malformed header"),
    ],
)
def test_an_intact_file_that_cannot_be_used(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(Error, match=rf"model\.tw {message}"):
        load(path)


@pytest.mark.parametrize("symbol", ["", "\0", "absent"])
def test_a_symbol_that_the_code_lacks(path, symbol):
    rewrite(path, entry=parse(path.read_bytes())[0]["entry"] | {"symbol": symbol})
    with pytest.raises(Error, match="compile it again"):
        load(path)


def test_paths_that_cannot_be_read(tmp_path):
    with pytest.raises(Error, match=r"absent\.tw does not exist"):
        load(tmp_path / "absent.tw")
    with pytest.raises(Error, match=r"cannot read .*directory"):
        load(tmp_path)
    with pytest.raises(Error, match="is not a path"):
        load([tmp_path / "a.tw"])


def test_paths_that_cannot_be_written(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for bad in (tmp_path / "absent" / "a.tw", tmp_path, tmp_path / "pipe"):
        with pytest.raises(Error, match="cannot write"):
            build().save(bad)
    assert [entry.is_fifo() for entry in tmp_path.iterdir()] == [True]


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(Error, match=r"model\.tw: No space"):
        program([], {"c": Constant(X)}).save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_saving_follows_a_symbolic_link(path):
    link = path.with_name("link.tw")
    link.symlink_to(path)
    program([], {"c": Constant(X)}).save(link)
    assert link.is_symlink()
    assert load(path).inputs == []


def test_a_target_that_is_not_unicode(path):
    rewrite(path, target=parse(path.read_bytes())[0]["target"] | {"cpu_model": "\ud800"})
    with pytest.raises(Error, match="has a malformed header"):
        load(path)


def test_a_loaded_program_does_not_depend_on_its_file(tmp_path):
    path, x = tmp_path / "large.tw", {"x": noise(8, 512)}
    first, second = (compiled(dense(noise(512, 640, seed=seed))) for seed in range(2))
    first.save(path)
    second.save(tmp_path / "second.tw")
    loaded = tunewell.load(path)
    for content in (tmp_path / "second.tw").read_bytes(), b"":
        path.write_bytes(content)
        np.testing.assert_array_equal(loaded.run(x)["y"], first.run(x)["y"])


def test_a_file_is_mapped_on_request_and_a_write_into_it_is_noticed(tmp_path):
    path, x = tmp_path / "large.tw", {"x": noise(8, 512)}
    first, second = (compiled(dense(noise(512, 640, seed=seed))) for seed in range(2))
    first.save(path)
    loaded = tunewell.load(path, mmap=True)
    assert str(path) in Path("/proc/self/maps").read_text()
    second.save(path)
    np.testing.assert_array_equal(loaded.run(x)["y"], first.run(x)["y"])

    loaded = tunewell.load(path, mmap=True)
    path.write_bytes(b"")
    for use in (lambda: loaded.run(x), lambda: loaded.save(tmp_path / "copy.tw")):
        with pytest.raises(Error, match="written to after it was loaded"):
            use()
