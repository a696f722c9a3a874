from functools import cache

import pytest

import tokenmill


@pytest.fixture(scope="session")
def tok(sample_tokenizer):
    return tokenmill.load(sample_tokenizer)


@pytest.fixture(scope="session")
def model(hub_folder):
    return cache(lambda repo: tokenmill.load(hub_folder(repo)))
