import functools
import http.server
import os
import socket
import sys
import threading
import traceback
import uuid
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support.reading import json_lines, read, save

from tokenmill.errors import ConfigError, InputError
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.storage import remote
from tokenmill.storage.files import MissingFileError, Storage, StorageError, StoredFile
from tokenmill.storage.options import redact


@pytest.fixture(params=["local", "memory"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "local" else f"memory://{uuid.uuid4().hex}"


@pytest.fixture
def failing(monkeypatch):
    """A filesystem, `failing://`, whose reads raise what the list holds before they work."""
    errors = []

    class Failing(MemoryFileSystem):
        cachable = False

        def cat_file(self, path, **_):
            if errors:
                raise errors.pop()
            return b"content"

    fsspec.register_implementation("failing", Failing, clobber=True)
    monkeypatch.setattr(remote.time, "sleep", lambda seconds: None)
    return errors


def test_write_list_read_move_and_remove(folder):
    storage, first, second = Storage(), f"{folder}/deep/a", f"{folder}/other/b"
    assert (storage.files(folder), storage.info(first)) == ([], None)
    storage.write(first, b"0123456789")
    assert storage.files(folder) == [storage.info(first)]
    assert storage.glob(f"{folder}/*") == ([], [f"{folder}/deep"])
    storage.move(first, second)
    with storage.open(second) as file:
        file.seek(-3, os.SEEK_END)
        assert (file.read(), storage.read(second)) == (b"789", b"0123456789")
    storage.remove(second)
    storage.remove(second)
    assert storage.files(folder) == []
    with pytest.raises(MissingFileError):
        storage.read(second)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(folder):
    storage = Storage()
    storage.write(f"{folder}/a", b"old")
    with pytest.raises(StorageError, match=r"cannot write .*/a: No space"), storage.create(f"{folder}/a") as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert [storage.read(file.url) for file in storage.files(folder)] == [b"old"]


def test_passing_failures_are_retried_and_lasting_ones_are_not(failing):
    failing += [ConnectionResetError(), TimeoutError()]
    assert Storage().read("failing://a") == b"content"
    failing.append(PermissionError("denied"))
    with pytest.raises(StorageError, match="denied"):
        Storage().read("failing://a")


def test_only_a_server_that_has_answered_is_waited_for(failing, monkeypatch):
    pauses = []
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: sum(pauses)))
    url = f"failing://{uuid.uuid4().hex}/a"
    failing += [ConnectionRefusedError("no one is there")] * 12
    with pytest.raises(StorageError, match="no one is there"):
        Storage().read(url)
    assert sum(pauses) <= 2
    failing.clear()
    Storage().read(url)
    failing += [ConnectionRefusedError()] * 12
    assert Storage().read(url) == b"content"


def test_a_file_on_its_way_to_a_server_is_private():
    with Storage().create(f"memory://{uuid.uuid4().hex}/a") as file:
        assert not os.fstat(file.fileno()).st_mode & 0o077


def test_a_name_is_the_same_in_an_ascii_locale():
    in_ascii = "/données".encode().decode("ascii", "surrogateescape")
    assert StoredFile(in_ascii, 0, "").name == "/données"
    assert StoredFile(b"/\xff".decode("ascii", "surrogateescape"), 0, "").name == "/\\xff"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se/cr+et@bucket/a.jsonl", "s3://bucket/a.jsonl"),
        ("https://token@host:8080/a.jsonl?X-Amz-Signature=abc&b=c", "https://host:8080/a.jsonl"),
        ("sftp://user:p@ss@host/a", "sftp://host/a"),
        ("hf://datasets/owner/name@v2/a.parquet", "hf://datasets/owner/name@v2/a.parquet"),
        ("http://host:8080/a@b", "http://host:8080/a@b"),
        ("s3://bucket/part-?.jsonl", "s3://bucket/part-?.jsonl"),
    ],
)
def test_a_url_is_shown_without_its_credentials(url, shown):
    assert redact(url) == shown


def test_credentials_reach_no_error_or_repr(failing):
    secrets = ["in-the-url", "in-an-option", "in-json"]
    options = ReadOptions(storage_option=(f"secret={secrets[1]}", f'client_kwargs={{"token": "{secrets[2]}"}}'))
    storage, url = Storage(options.storage_option), f"failing://user:{secrets[0]}@host/a"
    failing.append(PermissionError(" ".join(secrets)))
    with pytest.raises(StorageError) as denied:
        storage.read(url)
    with pytest.raises(ConfigError) as malformed:
        ReadOptions(storage_option=(secrets[1],))
    shown = "".join(traceback.format_exception(denied.value)) + f"{malformed.value} {options} {storage}"
    assert "failing://host/a" in shown
    assert not [secret for secret in secrets if secret in shown]


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(InputError, match=r"pip install 'tokenmill\[gcs\]'"):
        read("gs://bucket/a.jsonl")


def test_a_signed_url_on_a_server_without_byte_ranges(tmp_path):
    texts = ["x" * 1000] * 300
    save(tmp_path / "a.jsonl", json_lines(*texts))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/a.jsonl"
            assert read(f"{url}?token=secret", chunk_size="100kB").texts == texts
            save(tmp_path / "a.jsonl", json_lines("a"))
            assert read(f"{url}?token=secret").table.select([0, 1]).to_pylist() == [{"text": "a", "source_file": url}]
            with pytest.raises(InputError, match="no such file"):
                read(url.replace("a.jsonl", "b.jsonl"))
        finally:
            server.shutdown()


def test_a_server_that_is_down_is_not_called_a_missing_file(monkeypatch):
    monkeypatch.setattr(remote, "_FIRST_CONTACT_SECONDS", 0)
    with socket.socket() as never_listening, pytest.raises(InputError, match=r"a\.jsonl: Connect") as raised:
        never_listening.bind(("127.0.0.1", 0))
        read(f"http://127.0.0.1:{never_listening.getsockname()[1]}/a.jsonl?token=hidden")
    assert "hidden" not in str(raised.value)


def test_a_hub_path(hub_file):
    repo = "openai-community/gpt2"
    lines = hub_file(repo, "merges.txt").read_text(encoding="utf-8").splitlines()
    assert read(f"hf://{repo}/merges.txt", chunk_size="200kB").texts == lines
