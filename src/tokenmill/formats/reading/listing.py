"""The files that a job's inputs stand for."""

import functools
import glob
import json
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tokenmill.errors import InputError
from tokenmill.storage.files import Storage, StoredFile, absolute, as_input_errors, is_local, join
from tokenmill.storage.options import protocol, redact

Inputs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

log = logging.getLogger(__name__)

_META_FOLDER = "__meta__"
_WILDCARD = re.compile(r"[*?\[]")
# What tools and systems leave beside data. These are read only if they are named or matched.
_NOT_DATA = re.compile(
    r"(^|/)(\.|(__MACOSX|_temporary|_delta_log)/|(_SUCCESS|_(common_)?metadata|_(started|committed)_\d+|Thumbs\.db"
    r"|desktop\.ini|dataset_(dict|infos?)\.json|(README|LICEN[CS]E)(\.\w+)?)$)",
    re.IGNORECASE,
)


def list_inputs(
    inputs: Inputs, storage: Storage, *, output: str | os.PathLike[str] | None = None, may_be_empty: bool = False
) -> list[StoredFile]:
    """Each file once, in name order. Output folders below an input, `output` among them, are left out."""
    named = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not named:
        raise InputError("no input was given; name a file, a folder, a pattern or a URL")
    files: dict[str, StoredFile] = {}
    for given in (os.fspath(name) for name in named):
        with as_input_errors():
            found, absence = _expand(absolute(given), storage, None if output is None else absolute(output))
        if not given or not (found or may_be_empty):
            raise InputError(f"{redact(given)}: {absence}" if given else "an input's name is empty")
        files |= {file.url: file for file in found}
    return _under_one_name(sorted(files.values(), key=lambda file: (file.name, file.url)))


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
    is_web = protocol(url) in ("http", "https")
    if not is_web and not os.path.lexists(url) and (root := _above_wildcards(url)) is not None:
        return _matches(url, root, storage, output), "no file matches this pattern"
    if file := storage.info(url):
        return [file], ""
    files = [] if is_web else _without_outputs(storage.files(url), url, {output})
    absence = "the folder holds no data files" if files or os.path.isdir(url) else "no such file or folder"
    return _data_files(files, url, storage), absence


def _above_wildcards(url: str) -> str | None:
    """The folder that a pattern searches. One that exists, as the working folder does, may have any name."""
    for wildcard in _WILDCARD.finditer(url):
        if not os.path.isdir(url[: wildcard.start()] + url[wildcard.start() :].partition("/")[0]):
            return url[: wildcard.start()].rpartition("/")[0]
    return None


def _matches(pattern: str, root: str, storage: Storage, output: str | None) -> list[StoredFile]:
    """A matched folder stands for its files, as it does when a shell expands the pattern."""
    matched, folders = storage.glob(glob.escape(root) + pattern[len(root) :])
    if "/." not in pattern[len(root) :]:  # as in a shell; remote patterns would match hidden names
        matched = [file for file in matched if "/." not in file.url[len(root) :]]
    below = [file for folder in folders for file in storage.files(folder.rstrip("/"))]
    parents = {file.url.rpartition("/")[0] for file in matched if is_local(pattern)}
    outputs = {output, *(folder for folder in parents if os.path.isdir(join(folder, _META_FOLDER)))}
    files = _without_outputs(matched + below, root, outputs)
    # A pattern that ends in a name or a suffix means every file that it matches.
    meant = set() if pattern.endswith(("/*", "/**")) else set(matched)
    return [*meant.intersection(files), *_data_files([file for file in files if file not in meant], root, storage)]


def _data_files(files: Sequence[StoredFile], root: str, storage: Storage) -> list[StoredFile]:
    return [file for file in _without_dataset_caches(files, storage) if not _NOT_DATA.search(file.url[len(root) :])]


def _without_outputs(files: Sequence[StoredFile], root: str, outputs: set[str | None]) -> list[StoredFile]:
    meta = f"/{_META_FOLDER}/"
    outputs = outputs | {file.url.partition(meta)[0] for file in files if meta in file.url[len(root) :]}
    below = tuple(f"{folder}/" for folder in outputs if folder and folder.startswith(f"{root}/"))
    return [file for file in files if not file.url.startswith(below) and meta not in file.url[len(root) :]]


def _without_dataset_caches(files: Sequence[StoredFile], storage: Storage) -> list[StoredFile]:
    """Of a folder that `datasets` saved, keep the files that its state names: a later `map` leaves others there."""
    urls = {file.url for file in files}
    saved = {url.removesuffix("/state.json") for url in urls if url.endswith("/state.json")}
    saved = {folder for folder in saved if join(folder, "dataset_info.json") in urls}
    wanted = set()
    for folder in saved:
        try:
            names = [entry["filename"] for entry in json.loads(storage.read(join(folder, "state.json")))["_data_files"]]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{redact(folder)}/state.json: this is not the state of a saved dataset") from None
        wanted |= {join(folder, name) for name in names}
    if missing := wanted - urls:
        raise InputError(f"{redact(min(missing))}: this file of the saved dataset is missing")
    return [file for file in files if file.url in wanted or file.url.rpartition("/")[0] not in saved]
