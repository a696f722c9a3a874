"""Fixtures for the whole suite: the samples, hub models and the shared cases."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TOKENIZER_FILES = ["*token*.json", "config.json", "vocab.*", "merges.txt", "*.model"]


def _download(what, fetch):
    """Use the hub's local cache, else the hub. Offline, skip the test; under CI, fail it."""
    try:
        return Path(fetch())
    except Exception as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"cannot download {what}: {type(error).__name__}")


@pytest.fixture(scope="session", autouse=True)
def _small_jobs_use_the_engine():
    """As they do once any job has compiled it."""
    from tokenmill.kernels.first_run import note_engine_ran

    note_engine_ran()


@pytest.fixture(scope="session")
def hub_file():
    """`hub_file(repo, filename)` is the path of one file of a hub model."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def get(repo, filename="tokenizer.json"):
        cached = try_to_load_from_cache(repo, filename)
        if isinstance(cached, str):
            return Path(cached)
        return _download(f"{repo}/{filename}", lambda: hf_hub_download(repo, filename))

    return get


@pytest.fixture(scope="session")
def hub_folder():
    """`hub_folder(repo)` is a folder that holds a hub model's tokenizer files, without its weights."""
    from functools import cache

    from huggingface_hub import snapshot_download

    @cache
    def get(repo):
        return _download(repo, lambda: snapshot_download(repo, allow_patterns=TOKENIZER_FILES, ignore_patterns="*/*"))

    return get


@pytest.fixture(scope="session")
def shared_cases():
    """A folder of further cases that is kept beside the repository, not in it."""
    folder = ROOT.parent / "shared" / "cases"
    if not folder.is_dir():
        pytest.skip("no folder of shared cases beside the repository")
    return folder


@pytest.fixture(scope="session")
def repo_root():
    return ROOT


@pytest.fixture(scope="session")
def sample_corpus():
    """A folder of JSON Lines files, each line with `id` and `text`."""
    return ROOT / "samples" / "corpus"


@pytest.fixture(scope="session")
def sample_tokenizer():
    """The path of a small byte-level BPE whose one special token is `<|endoftext|>`."""
    return ROOT / "samples" / "tokenizer.json"
