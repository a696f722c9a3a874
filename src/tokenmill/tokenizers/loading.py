"""From a SPEC to a tokenizer."""

import os
from pathlib import Path
from typing import Any

from tokenmill.errors import ModelError
from tokenmill.tokenizers import registry
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.files import FilePath, Folder, HubFolder


def load(spec: FilePath, *, revision: str | None = None, kind: str | None = None, **options: Any) -> Tokenizer:
    """The tokenizer in a model file, a folder or a Hub repository, or a registered one such as `moses:en`."""
    from tokenmill.tokenizers.hf_config import roles_in_folder

    spec = os.fspath(spec)
    if Path(spec).is_file():
        return registry.create(kind or "hf_tokenizer", spec, **options)
    folder = Folder(spec) if Path(spec).is_dir() else HubFolder(spec, revision)
    if (path := folder.find("tokenizer.json")) is None:
        raise ModelError(f"{spec} has no tokenizer.json")
    tokenizer = registry.create("hf_tokenizer", path, roles=roles_in_folder(folder), **options)
    return tokenizer
