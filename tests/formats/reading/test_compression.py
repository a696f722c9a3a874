import bz2
import gzip
import lzma
import shutil
import subprocess

import pyarrow as pa
import pytest
from support.reading import json_lines, read, save

from tokenmill.errors import InputError

TEXTS = [f"line {number * 7919 % 10007}" for number in range(10_000)]
PACKERS = {
    "gz": gzip.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=1),
}
each_packer = pytest.mark.parametrize("suffix", PACKERS)


@each_packer
def test_joined_archives_are_read_to_the_end(tmp_path, suffix):
    content = b"".join(map(PACKERS[suffix], (json_lines(*"abc"), b"", json_lines(*"de"))))
    assert read(save(tmp_path / f"a.JSON.{suffix.upper()}", content)).texts == list("abcde")


@each_packer
def test_a_cut_archive_is_an_error_even_when_skipping(tmp_path, suffix):
    content = PACKERS[suffix](json_lines(*TEXTS))
    for size in (0, 1, 5, len(content) // 2, len(content) - 1):
        with pytest.raises(InputError, match=rf"a\.jsonl\.{suffix}: .*(cut short|corrupt)"):
            read(save(tmp_path / f"a.jsonl.{suffix}", content[:size]), on_error="skip")


@each_packer
def test_a_damaged_later_member_is_an_error(tmp_path, suffix):
    member = PACKERS[suffix](json_lines("a"))
    for tail in (b"X" + member[1:], member[:1], member[:-1], b"\0" * 8 + b"X"):
        with pytest.raises(InputError, match=r"cut short|corrupt"):
            read(save(tmp_path / f"a.jsonl.{suffix}", member + tail), on_error="skip")


def test_a_flipped_bit_is_blamed_on_the_archive(tmp_path):
    content = bytearray(gzip.compress(json_lines(*TEXTS), compresslevel=0))
    content[len(content) // 2] ^= 0x80
    with pytest.raises(InputError, match="corrupt"):
        read(save(tmp_path / "a.jsonl.gz", content))


@pytest.mark.parametrize(
    ("suffix", "command"),
    [
        ("gz", "gzip -9 --rsyncable"),
        ("zst", "zstd --long=31"),
        ("zst", "zstd --no-check -T2 --fast"),
        ("zst", "pzstd -p 2"),
        ("bz2", "bzip2 -1"),
        ("xz", "xz -1 -T2 --block-size=10000 --check=sha256"),
        ("lzma", "xz -1 --format=lzma"),
    ],
)
def test_as_the_command_line_tools_write_them(tmp_path, suffix, command):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    packed = subprocess.run([*command.split(), "-c"], input=json_lines(*TEXTS), capture_output=True, check=True).stdout
    assert read(save(tmp_path / f"a.jsonl.{suffix}", packed)).texts == TEXTS


def test_padding_between_xz_streams(tmp_path):
    member = lzma.compress(json_lines("a"))
    assert read(save(tmp_path / "a.jsonl.xz", member + b"\0" * 8 + member + b"\0" * 4)).texts == ["a", "a"]


def test_options_stand_in_for_a_name_that_says_nothing(tmp_path):
    path = save(tmp_path / "shard-0", gzip.compress(json_lines("a")))
    with pytest.raises(InputError, match="--input-format"):
        read(path)
    assert read(path, input_format="jsonl", input_compression="gzip").texts == ["a"]


def test_damage_far_into_an_archive_is_blamed_on_the_archive(tmp_path, monkeypatch):
    monkeypatch.setattr("tokenmill.formats.reading.read._BYTES_CHECKED_FOR_DAMAGE", 6 << 20)
    good = json_lines("x" * 10_000) * 500
    packed = gzip.compress(good * 2 + json_lines("flipped") + good, 0).replace(b'"flipped"', b'"flipped!')
    with pytest.raises(InputError, match="corrupt, or not a gzip archive"):
        read(save(tmp_path / "a.jsonl.gz", packed))
