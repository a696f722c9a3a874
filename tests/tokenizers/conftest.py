import pytest
from support.models import build_models

import tokenmill


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def models(model_folder):
    return build_models(model_folder)


@pytest.fixture(scope="session")
def make(models):
    """`make(name, **options)` is a small tokenizer of any registered kind."""

    def build(name, **options):
        file, defaults = models[name]
        return tokenmill.create(name, *[file] * bool(file), **{**defaults, **options})

    return build
