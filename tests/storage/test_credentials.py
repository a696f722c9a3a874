import pickle
from dataclasses import replace

import cloudpickle
import pytest

from tokenmill.config import TokenizeJob
from tokenmill.storage import credentials, remote
from tokenmill.storage.files import Storage, StorageError, absolute, join

SETTINGS = (
    "secret=SECRET1",
    "s3:endpoint_url=http://me:SECRET2@127.0.0.1:1",
    'client_kwargs={"region_name": "r", "aws_session_token": "SECRET3"}',
    "anon=false",
)


@pytest.fixture
def elsewhere(monkeypatch):
    """Unpickles as a process does that was given these secrets."""

    def load(pickled, secrets=()):
        monkeypatch.setattr(credentials, "_secrets", {})
        monkeypatch.setattr(credentials, "_handles", {})
        credentials.adopt(dict(secrets))
        return pickle.loads(pickled)

    return load


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_no_pickle_or_repr_holds_a_secret(elsewhere, dumps):
    job = replace(TokenizeJob(inputs="a", output="b", tokenizer="whitespace", storage_option=SETTINGS), workers=1)
    urls = join(absolute("sftp://me:SECRET4/x@host/out/"), "a"), absolute("https://SECRET5@host/a?sig=SECRET6")
    whole = (job.storage_option, Storage(SETTINGS), *urls)
    pickled, held = dumps(whole), credentials.held()
    assert b"SECRET" not in pickled + dumps(job) and "SECRET" not in repr(whole)
    assert pickle.loads(pickled) == whole == elsewhere(pickled, held)

    settings, storage, folder, signed = elsewhere(pickled)
    public = {"endpoint_url": "http://127.0.0.1:1", "client_kwargs": {"region_name": "r"}, "anon": False}
    assert remote._arguments("s3", settings) == remote._arguments("s3", storage.settings) == public
    assert folder == "sftp://host/out/a"
    with pytest.raises(StorageError, match=r"query may be a secret.*workers' environment"):
        storage.read(signed)


@pytest.mark.parametrize(
    "url", ["abfs://container@account/a", "hf://datasets/o/n@v2/a?", "https://host:80/a@b?download=true", "/a?b"]
)
def test_a_url_without_secrets_travels_whole(elsewhere, url):
    assert elsewhere(pickle.dumps(absolute(url))) == url
