"""Folders that some tool manages: which of their files are data, and which folders cannot be read as files at all."""

import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from urllib.parse import unquote

from tokenmill.errors import InputError
from tokenmill.formats.reading.file_names import format_by_suffix
from tokenmill.storage.files import MissingFileError, Storage, StoredFile, is_local, join
from tokenmill.storage.options import is_web, protocol, redact

_META = "__meta__"
_SHARD = re.compile(r"part-\d{5}[\d-]*-\d{3,}\.[a-z.]+|blend\.txt")
_NOT_DATA = re.compile(
    r"(^|/)(\.(?!\.?/)|(__MACOSX|_temporary|__meta__)/|(_SUCCESS|_(common_)?metadata|_(started|committed)_\d+"
    r"|Thumbs\.db|desktop\.ini|dataset_(dict|infos?)\.json)$)",
    re.IGNORECASE,
)
_NOTICE = re.compile(r"(README|LICEN[CS]E)(\.\w+)?", re.IGNORECASE)
# A table's folder also holds files of deleted and overwritten rows. Only its log says which rows are current.
_TABLE_LOGS = {
    "_delta_log": ("a Delta Lake table", "*.json"),
    "metadata": ("an Apache Iceberg table", "*.metadata.json"),
    ".hoodie": ("an Apache Hudi table", "hoodie.properties"),
    "snapshot": ("an Apache Paimon table", "LATEST"),
    "_spark_metadata": ("the output of a Spark stream", "[0-9]*"),
}
_MOST_REMOTE_FOLDERS_CHECKED = 8
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_data(path: str, *, among_texts: bool = False) -> bool:
    """Whether a file is data, going by its path below the folder or archive that was named."""
    if _NOT_DATA.search(path):
        return False
    if not (notice := _NOTICE.fullmatch(path.rpartition("/")[2])):
        return True
    named = format_by_suffix(path)
    return among_texts and not notice[1].isupper() if named == "text" else named is not None


def data_files(
    files: Sequence[StoredFile], root: str, storage: Storage, meant: Collection[StoredFile]
) -> list[StoredFile]:
    """Leave out what tools and systems put beside data, but for the files that a pattern `meant`."""
    others = _without_dataset_caches([file for file in files if file not in meant], storage)
    texts = (file for file in others if format_by_suffix(file.url) == "text" and is_data(file.url[len(root) :]))
    among_texts = any(texts)
    found = [file for file in others if is_data(file.url[len(root) :], among_texts=among_texts)]
    return sorted([*found, *(file for file in meant if f"/{_META}/" not in file.url[len(root) :])])


def without_outputs(
    files: list[StoredFile], listed: Sequence[StoredFile], root: str, output: str | None, storage: Storage
) -> list[StoredFile]:
    """Leave out the files that tokenmill wrote, unless the folder that was named is an output and holds no others."""
    parents = {file.url.rpartition("/")[0] for file in files}
    outputs = {file.url.partition(f"/{_META}/")[0] for file in listed if f"/{_META}/" in file.url[len(root) :]}
    outputs |= {folder for folder in parents if folder == output or (is_local(folder) and _has(folder, _META))}
    written = {url for folder in outputs for url in _in_manifest(folder, storage)}
    for file in files:
        folder, _, name = file.url.rpartition("/")
        if folder in outputs and _SHARD.fullmatch(name):
            written.add(file.url)
    corpus = [file for file in files if file.url not in written]
    return corpus or [file for file in files if file.url.rpartition("/")[0] == root != output]


def refuse_tables(files: Collection[StoredFile], storage: Storage) -> None:
    """Raise if a Parquet file belongs to a table, whose files are not its rows."""
    parents = {file.url.rpartition("/")[0] for file in files if format_by_suffix(file.url) == "parquet"}
    tops = sorted({re.sub(r"(/([^/]*=[^/]*|bucket-\d+|_change_data|_delta_log))+$", "", folder) for folder in parents})
    local = {above for folder in tops if is_local(folder) for above in _ancestors(folder, 3)}
    # Each look at a server is a request, and the Hub and the web seldom hold a table.
    remote = [folder for folder in tops if not (is_local(folder) or is_web(folder) or protocol(folder) == "hf")]
    remote = [above for folder in remote[:_MOST_REMOTE_FOLDERS_CHECKED] for above in _ancestors(folder, 1)]
    logged = {file.url.partition("/_delta_log/")[0] for file in files if "/_delta_log/" in file.url}
    for folder in sorted({*local, *remote, *logged}):
        for log, (table, pattern) in _TABLE_LOGS.items():
            if (not is_local(folder) or _has(folder, log)) and storage.has_match(join(folder, log), pattern):
                raise InputError(
                    f"{redact(folder)} is {table}, whose files may hold deleted and outdated rows; "
                    "export its current rows to another folder as Parquet, and name that"
                )


def partitions(name: str) -> dict[str, str | None]:
    """The columns that folders such as `lang=en/` give a file, as Hive, Spark and Arrow write them."""
    pairs = (folder.partition("=") for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, _, value in pairs}


def _has(folder: str, name: str) -> bool:
    return os.path.isdir(os.path.join(folder, name))


def _ancestors(folder: str, count: int) -> list[str]:
    """The folder and so many above it, but not a URL's bare scheme."""
    above = folder.rpartition("/")[0]
    return [folder, *(_ancestors(above, count - 1) if count and above and not above.endswith("/") else ())]


def _in_manifest(folder: str, storage: Storage) -> list[str]:
    """The files that an output's manifest, or a vocabulary's summary, lists."""
    found: list[dict[str, object]] = []
    for record in ("manifest.json", "summary.json"):
        with suppress(MissingFileError, ValueError):
            json.loads(storage.read(join(folder, _META, record)), object_hook=found.append)
    return [join(folder, str(entry["name"])) for entry in found if "name" in entry and "checksum" in entry]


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
    # The same goes for the folders in the cache of `load_dataset`, which have no state.
    loaded = {url.removesuffix("/dataset_info.json") for url in urls if url.endswith("/dataset_info.json")}

    def is_wanted(url: str) -> bool:
        folder, _, name = url.rpartition("/")
        return url in wanted if folder in saved else not (folder in loaded and name.startswith("cache-"))

    return [file for file in files if is_wanted(file.url)]
