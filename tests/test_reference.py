"""The docstrings' examples run, every public name has one, and the reference pages are those that the source gives."""

import doctest
import importlib
import inspect
import runpy
from pathlib import Path

import pytest

import tokenmill
from tokenmill import transforms
from tokenmill.tokenizers import registry

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("src/tokenmill/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(module, tmp_path, monkeypatch):
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, tried = doctest.testmod(importlib.import_module(module), optionflags=flags)
    assert tried and not failed


def test_every_public_function_and_class_has_an_example():
    public = [getattr(module, name) for module in (tokenmill, transforms) for name in module.__all__]
    callable_ones = [value for value in public if not (inspect.isclass(value) and issubclass(value, Exception | tuple))]
    assert [value.__name__ for value in callable_ones if ">>> " not in (value.__doc__ or "")] == []


@pytest.mark.parametrize("page", ["options.md", "api.md"])
def test_the_reference_is_up_to_date(page):
    make = runpy.run_path(str(ROOT / "scripts" / "make-reference"))["PAGES"][page]
    assert (ROOT / "docs" / page).read_text(encoding="utf-8") == make(), "run scripts/make-reference"
