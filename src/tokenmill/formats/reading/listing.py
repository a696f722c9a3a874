"""The files that a job's inputs stand for."""

import functools
import glob
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from tokenmill.errors import InputError
from tokenmill.formats.reading.folders import data_files, refuse_tables, without_outputs
from tokenmill.formats.reading.signatures import suffixes_for
from tokenmill.formats.reading.splits import refuse_mixed_splits
from tokenmill.storage.files import Storage, StoredFile, absolute, as_input_errors, is_local
from tokenmill.storage.options import is_web, redact, redact_argument
from tokenmill.storage.standard_input import is_stream, save_stream

Inputs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

log = logging.getLogger(__name__)

_WILDCARD = re.compile(r"[*?\[]")


@as_input_errors()
def list_inputs(
    inputs: Inputs, storage: Storage, *, output: str | os.PathLike[str] | None = None, may_be_empty: bool = False
) -> list[StoredFile]:
    """The data files of some inputs, each once, in name order.

    Args:
        inputs: Files, folders, patterns or URLs; `-` is standard input.
        storage: How to reach remote files.
        output: The job's output folder. Like any other below an input, its shards are left out.
        may_be_empty: Whether an input may give no file, as a watched folder does at first.

    >>> [os.path.basename(file.name) for file in list_inputs("samples/corpus", Storage())]
    ['languages.jsonl', 'notes.jsonl', 'stories.jsonl']
    """
    named = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not named:
        raise InputError("no input was given; name a file, a folder, a pattern or a URL")
    files: dict[str, StoredFile] = {}
    for given in (os.fspath(name) for name in named):
        if not given:
            raise InputError("an input's name is empty")
        if is_stream(given):
            found, absence = [_named_by_content(save_stream(given))], ""
        else:
            found, absence = _expand(absolute(given), storage, None if output is None else absolute(output))
        if not (found or may_be_empty):
            raise InputError(_nothing_at(given, absence))
        files |= {file.url: file for file in found}
    refuse_tables(files.values(), storage)
    return _under_one_name(sorted(files.values(), key=lambda file: (file.name, file.url)))


def _nothing_at(given: str, absence: str) -> str:
    if (shown := redact_argument(given)) == redact(given) or os.path.lexists(given):
        return f"{redact(given)}: {absence}"
    return f"{shown}: {absence}; if this is a storage setting, each one needs its own --storage-option"


def _named_by_content(stream: StoredFile) -> StoredFile:
    with open(stream.url, "rb") as file:
        return stream.known_as(stream.name + suffixes_for(file))


def _under_one_name(files: list[StoredFile]) -> list[StoredFile]:
    """Links give a local file several names. The first that is not by way of a symbolic link stands for it."""
    look_alikes = Counter((file.size, file.version) for file in files)
    names: defaultdict[object, list[StoredFile]] = defaultdict(list)
    for file in files:
        if file.size and look_alikes[file.size, file.version] > 1 and is_local(file.url):
            with suppress(OSError):  # reading reports a file that has gone
                status = os.stat(file.url)
                # Some network filesystems give every file the number 0.
                names[status.st_dev, status.st_ino or os.path.realpath(file.url), file.size, file.version].append(file)
    repeats: dict[StoredFile, StoredFile] = {}
    for same in (same for same in names.values() if len(same) > 1):
        chosen = min(same, key=lambda file: os.path.realpath(file.url) != file.url)
        repeats |= {file: chosen for file in same if file != chosen}
    if repeats:
        _warn_of_repeats(*(file.name for file in min(repeats.items())), len(repeats))
    return [file for file in files if file not in repeats]


@functools.cache  # a watched folder is listed again and again
def _warn_of_repeats(repeat: str, chosen: str, count: int) -> None:
    others = f", as are those with {count - 1:,} more such names" if count > 1 else ""
    log.warning("tokenmill: %s is another name for %s; the file is read once%s", repeat, chosen, others)


def _expand(url: str, storage: Storage, output: str | None) -> tuple[list[StoredFile], str]:
    """The files, and what to say if there are none."""
    if not is_web(url) and not os.path.lexists(url) and (root := _above_wildcards(url)) is not None:
        listed, meant = _matches(url, root, storage)
        absence = "no file matches this pattern"
    elif file := storage.info(url):
        return [file], ""
    else:
        root, listed, meant = url, [] if is_web(url) else storage.files(url), set()
        absence = "the folder holds no data files" if listed or os.path.isdir(url) else "no such file or folder"
    files = without_outputs(every := data_files(listed, root, storage, meant), listed, root, output, storage)
    if outputs := {file.url.rpartition("/")[0] for file in every} - {output} if not files else None:
        absence = f"it holds only outputs of tokenmill; to read one, name its own folder, as in {redact(min(outputs))}"
    refuse_mixed_splits(redact(url), [file.url[len(root) + 1 :] for file in files], root, listed, storage)
    return files, absence


def _above_wildcards(url: str) -> str | None:
    """The folder that a pattern searches. One that exists, as the working folder does, may have any name."""
    for wildcard in _WILDCARD.finditer(url):
        if not os.path.isdir(url[: wildcard.start()] + url[wildcard.start() :].partition("/")[0]):
            return url[: wildcard.start()].rpartition("/")[0]
    return None


def _matches(pattern: str, root: str, storage: Storage) -> tuple[list[StoredFile], set[StoredFile]]:
    """All the files, and those that are data whatever their names. As in a shell, a matched folder is its files."""
    matched, folders = storage.glob(glob.escape(root) + pattern[len(root) :])
    if "/." not in pattern[len(root) :]:  # as in a shell; remote patterns would match hidden names
        matched = [file for file in matched if "/." not in file.url[len(root) :]]
    below = [file for folder in folders for file in storage.files(folder.rstrip("/"))]
    # A pattern that ends in a name or a suffix means every file that it matches.
    return list(dict.fromkeys(matched + below)), set() if pattern.endswith(("/*", "/**")) else set(matched)
