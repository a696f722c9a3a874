"""Refuse an input that holds several splits of a data set, so that test rows never slip into the training rows.

Splits are recognised as the `datasets` library does: by the data set's card, by shard names, or by words in the paths.
"""

import fnmatch
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from tokenmill.errors import InputError
from tokenmill.storage.files import Storage, StoredFile, join

_WORD = re.compile(
    r"(?:^|[-._ 0-9/=])(?:(?P<train>train|training)|(?P<validation>validation|valid|dev|val)"
    r"|(?P<test>test|testing|eval|evaluation))(?=[-._ 0-9/])",
    re.IGNORECASE,
)
_SHARD = re.compile(r"(?:^|/)data/(\w+)-\d{5}-of-\d{5}[^/]*$")

_SplitOf = Callable[[str], str | None]


def refuse_mixed_splits(
    place: str, paths: Sequence[str], root: str = "", listed: Sequence[StoredFile] = (), storage: Storage | None = None
) -> None:
    """Raise if `paths`, which are below `root`, belong to several splits. `listed` may hold the data set's card."""
    declared = _declared(root, {file.url for file in listed}, storage) if storage and len(paths) > 1 else None
    splits = [(split, path) for path in paths if (split := declared(path) if declared else _by_name(root, path))]
    examples = dict(reversed(splits))
    # In a tree of source code, say, a few files have such names by chance.
    if len(examples) > 1 and (declared or 2 * len(splits) > len(paths)):
        shown = ", ".join(f"{split} ({path})" for split, path in sorted(examples.items())[:8])
        advice = "name the files of one split, by a folder or a pattern; to join splits, give each as an input"
        raise InputError(f"{place} holds several splits: {shown}; {'' if storage else 'unpack it and '}{advice}")


def _by_name(root: str, path: str) -> str | None:
    if shard := _SHARD.search(f"{root.rpartition('/')[2]}/{path}"):
        return shard[1]
    words = list(_WORD.finditer(path))
    return words[-1].lastgroup if words else None


def _declared(root: str, urls: set[str], storage: Storage) -> _SplitOf | None:
    """The splits of a saved `DatasetDict`, or those in the YAML at the top of a data set's card."""
    patterns: list[tuple[str, str]] = []
    if (url := join(root, "dataset_dict.json")) in urls:
        with suppress(ValueError, KeyError, TypeError):
            patterns = [(f"{split}/*", split) for split in json.loads(storage.read(url))["splits"]]
    elif (url := join(root, "README.md")) in urls and (card := storage.read(url)).startswith(b"---"):
        import yaml

        with suppress(yaml.YAMLError, KeyError, TypeError, AttributeError):
            for config in next(yaml.safe_load_all(re.split(rb"\n---", card)[0]))["configs"]:
                for entry in (entry for entry in config.get("data_files", ()) if isinstance(entry, dict)):
                    named = [entry["path"]] if isinstance(entry["path"], str) else entry["path"]
                    patterns += [(pattern.replace("**/", "*"), str(entry["split"])) for pattern in named]
    if len({split for _, split in patterns}) < 2:
        return None
    return lambda path: next((split for pattern, split in patterns if fnmatch.fnmatchcase(path, pattern)), None)
