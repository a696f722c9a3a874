"""Web servers and the Hub, each played by a server of the test's own on the loopback interface."""

import gzip
import http.server
import io
import json
import random
import threading
import time
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.reading import json_lines, read

from tokenmill.errors import InputError
from tokenmill.storage import remote


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        state = self.server.state
        status, headers, body = state.answer(self) or self.file(state)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            state.requests.append((self.path, len(body)))
            self.wfile.write(body)

    def file(self, state):
        if wanted := self.headers["Range"]:
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            return 206, state.headers, state.content[first : last + 1]
        return 200, state.headers, state.content

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    state = SimpleNamespace(content=json_lines("a"), headers={}, requests=[], pauses=[], answer=lambda request: None)
    clock = SimpleNamespace(sleep=state.pauses.append, monotonic=lambda: sum(state.pauses), time=time.time)
    monkeypatch.setattr(remote, "time", clock)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.state, state.url = state, f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        running.shutdown()


def identity(url):
    return read(url).plan.chunks[0].identity


def test_a_file_without_an_etag_is_never_taken_for_unchanged(server):
    url = f"{server.url}/a.jsonl"
    assert identity(url) != identity(url)
    server.headers["Last-Modified"] = "Mon, 01 Jan 2024 00:00:00 GMT"
    before = identity(url)
    assert before == identity(url) != identity(f"{url}?page=1") != identity(f"{url}?page=2")
    server.headers["Last-Modified"] = "Tue, 02 Jan 2024 00:00:00 GMT"
    assert identity(url) != before
    server.headers["ETag"] = '"1"'
    assert identity(url) == identity(f"{url}?X-Amz-Signature=1") != identity(f"{url}?page=1")


@pytest.mark.parametrize("manner", ["if asked", "always", "stored"])
def test_a_server_that_compresses_its_responses(server, manner):
    texts = [f"text {number}" for number in range(9000)]
    server.content = json_lines(*texts)
    packed = 200, {"Content-Encoding": "gzip"}, gzip.compress(server.content)
    server.answer = lambda request: (manner != "if asked" or "gzip" in request.headers["Accept-Encoding"]) and packed
    assert read(f"{server.url}/a.jsonl" + ".gz" * (manner == "stored"), chunk_size="50kB").texts == texts


def test_a_server_that_asks_for_a_wait_gets_it_from_the_first_request(server):
    server.answer = lambda request: sum(server.pauses) < 200 and (429, {"Retry-After": "200"}, b"")
    assert (read(f"{server.url}/a.jsonl").texts, server.pauses) == (["a"], [200])


def hub(server, refusal=None):
    def answer(request):
        entry = {"type": "file", "path": "data/a.parquet", "size": len(server.content), "oid": "1"}
        if "/tree/" in request.path and "data" not in request.path.partition("/tree/")[2]:
            return 200, {}, json.dumps([{"type": "directory", "path": "data", "oid": "2"}]).encode()
        if request.path.startswith("/api/"):
            return 200, {}, json.dumps([entry] if "/tree/" in request.path else {"id": "o/n"}).encode()
        return refusal

    server.answer = answer
    return {"storage_option": (f"endpoint={server.url}", "token=false")}


@pytest.mark.parametrize("group_rows", [100, None])
@pytest.mark.parametrize("name", ["a.parquet", "*.parquet"])
def test_a_file_on_the_hub_is_listed_and_fetched_once(server, group_rows, name):
    chooser, content = random.Random(0), io.BytesIO()
    texts = [chooser.randbytes(2000).hex() for _ in range(2500)]
    pq.write_table(pa.table({"text": texts}), content, row_group_size=group_rows)
    server.content = content.getvalue()
    assert read(f"hf://datasets/o/n/data/{name}", **hub(server)).texts == texts
    assert sum("/tree/" in path for path, _ in server.requests) <= 1 + 2 * ("*" in name)
    assert sum(size for _, size in server.requests) < 1.02 * len(server.content)


def test_a_gated_data_set_fails_at_once(server):
    with pytest.raises(InputError, match="401"):
        read("hf://datasets/o/n/data/a.parquet", **hub(server, (401, {"X-Error-Code": "GatedRepo"}, b"")))
    assert not server.pauses


def test_settings_get_their_types():
    settings = ("max_concurrency=4", "s3:timeout=1.5", "gs:timeout=2", "anon=True", "secret=123", "region=us-1")
    wanted = {"max_concurrency": 4, "timeout": 1.5, "anon": True, "secret": "123", "region": "us-1"}
    assert remote._arguments("s3", settings) == wanted
