"""Whole jobs on a real S3 server. `scripts/test-s3` installs one and runs these."""

import io
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.jobs import SAMPLE_TOKENIZER, documents, reference_ids, tokenize
from support.reading import json_lines, read
from support.seaweed import KEY, SECRET, Seaweed

from tokenmill.cli.main import run
from tokenmill.output.receipts import RECEIPTS
from tokenmill.storage.files import Storage
from tokenmill.storage.remote import Remote

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not installed; run scripts/test-s3")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pytest.importorskip("s3fs")
    with pytest.MonkeyPatch.context() as patch:
        # The client must find no account of the user's, and ask no metadata service for one.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "127.0.0.1")
        server = Seaweed("weed", tmp_path_factory.mktemp("seaweed"))
        try:
            server.start()
            server.client().mkdir("bucket")
            yield server
        finally:
            server.kill()


@pytest.fixture
def folder():
    return f"s3://bucket/{uuid.uuid4().hex}"


def flags(server):
    return [f"--storage-option={setting}" for setting in server.settings]


def shards(server, output):
    return [file for file in Storage(server.settings).files(output) if file.url.startswith(f"{output}/part-")]


def receipts(server, output):
    return Storage(server.settings).files(f"{output}/{RECEIPTS}")


def ids_in(server, output):
    tables = (pq.read_table(io.BytesIO(server.client().cat_file(file.url))) for file in shards(server, output))
    return pa.concat_tables(tables)["input_ids"].to_pylist()


@pytest.fixture
def long_job(server, folder):
    """`start()` runs a job of many chunks in its own process, and returns when the first few are done."""
    texts, started = documents(6000), []
    server.client().pipe_file(f"{folder}/in/a.jsonl", json_lines(*texts))
    options = ["--chunk-size", "20kB", "--storage-option=max_concurrency=4", *flags(server)]
    arguments = [
        "tokenize",
        f"{folder}/in",
        "--tokenizer",
        str(SAMPLE_TOKENIZER),
        "--output",
        f"{folder}/out",
        *options,
    ]

    def start():
        started.append(job := subprocess.Popen([sys.executable, "-m", "tokenmill", *arguments]))
        while len(receipts(server, f"{folder}/out")) < 5:
            assert job.poll() is None
            time.sleep(0.02)
        job.send_signal(signal.SIGSTOP)
        assert not server.client().exists(f"{folder}/out/__meta__/manifest.json")
        return job

    yield start, arguments, reference_ids(texts)
    for job in started:
        job.kill()
        job.wait()


def test_more_objects_than_one_page_of_a_listing(server, folder, capfd):
    texts = documents(1100)
    server.client().pipe({f"{folder}/in/{number:04d}.jsonl": json_lines(text) for number, text in enumerate(texts)})
    assert tokenize(f"{folder}/in/*.jsonl", f"{folder}/out", *flags(server)) == 0
    assert ids_in(server, f"{folder}/out") == reference_ids(texts)
    assert run(["verify", f"{folder}/out", *flags(server)]) == 0
    written = b"".join(server.client().cat(f"{folder}/out/__meta__", recursive=True, on_error="omit").values())
    shown = written.decode() + "".join(capfd.readouterr())
    assert "1099.jsonl" in shown
    assert KEY not in shown
    assert SECRET not in shown


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_chunks_of_one_object_fetch_only_their_ranges(server, folder, name, monkeypatch):
    texts, content = [os.urandom(5000).hex() for _ in range(2000)], io.BytesIO()
    pq.write_table(pa.table({"text": texts}), content, row_group_size=100)
    data = json_lines(*texts) if name == "a.jsonl" else content.getvalue()
    server.client().pipe_file(f"{folder}/{name}", data)
    fetched, request = [], Remote.request

    def counted(remote, method, *others, **arguments):
        answer = request(remote, method, *others, **arguments)
        if method == "cat_file":
            fetched.append(len(answer))
        return answer

    monkeypatch.setattr(Remote, "request", counted)
    result = read(f"{folder}/{name}", storage_option=server.settings, chunk_size="4MB")
    assert result.texts == texts
    assert len(result.plan.chunks) >= 5
    assert max(fetched) < len(data) / 4
    assert sum(fetched) < 1.5 * len(data)


def test_a_job_outlasts_a_restart_of_the_server(server, folder, long_job):
    start, _, ids = long_job
    job = start()
    server.kill()
    job.send_signal(signal.SIGCONT)
    time.sleep(15)  # longer than the client's own retries
    assert job.poll() is None
    server.start()
    assert job.wait(180) == 0
    assert ids_in(server, f"{folder}/out") == ids


def test_a_killed_job_resumes(server, folder, long_job, capfd):
    start, arguments, ids = long_job
    job = start()
    job.kill()
    job.wait()
    assert run(arguments) == 0
    assert ids_in(server, f"{folder}/out") == ids
    assert int(re.search(r"Resumed +(\d+) of", capfd.readouterr().out)[1]) >= 5


def test_a_wrong_secret_is_reported_and_not_shown(server, folder, capfd):
    wrong = [flag.replace(SECRET, "not-the-secret") for flag in flags(server)]
    assert tokenize(f"{folder}/a.jsonl", f"{folder}/out", *wrong) != 0
    error = capfd.readouterr().err
    assert "s3://bucket/" in error
    assert "not-the-secret" not in error
    assert "Traceback" not in error
