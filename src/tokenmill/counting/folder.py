"""The output folder of a vocab or train job."""

import io
import json
from collections.abc import Collection
from itertools import permutations
from typing import Any

from tokenmill.counting.summary import SUMMARY, Summary
from tokenmill.errors import OutputError
from tokenmill.formats.writing.shards import ShardFile, checksum
from tokenmill.output import metadata
from tokenmill.output.manifest import MANIFEST
from tokenmill.output.output_folder import PLAN, Listing, OutputFolder, some

CONFIG_FILE = "tokenizer_config.json"
_KEYS_REORDERED = 7


def check_result_folder(
    folder: OutputFolder, listing: Listing, identity: str, names: Collection[str], overwrite: bool
) -> Summary | None:
    """Refuse a folder in which the files `names` may not be written. Returns its summary if the work is done."""
    if PLAN in listing or MANIFEST in listing:
        raise OutputError(f"{folder} holds the shards of a tokenize job; choose another folder")
    earlier = metadata.load(folder.storage, folder.path(SUMMARY), Summary)
    if earlier and not overwrite:
        if earlier.identity != identity:
            raise OutputError(
                f"{folder} holds the result of a run with other input or options; "
                "choose another folder, or pass --overwrite to replace it"
            )
        if edited := [file.name for file in earlier.files if file.name in listing and is_altered(folder, file)]:
            raise OutputError(f"{some(edited)} in {folder} was edited; pass --overwrite to replace it")
        if all(file.name in listing for file in earlier.files):
            return earlier
    ours = {file.name for file in folder.committed(listing, SUMMARY)}
    if taken := [name for name in names if name in listing and name not in ours]:
        raise OutputError(f"{folder} holds {some(taken)}, which tokenmill did not write; move that away first")
    if not earlier:
        folder.refuse_others_files(listing, overwrite)
    return None


def is_altered(folder: OutputFolder, file: ShardFile) -> bool:
    """Whether a file has changed since the job wrote it. A chat template may be added to tokenizer_config.json."""
    if folder.describe(file.name) == file:
        return False
    if file.name != CONFIG_FILE:
        return True
    try:
        config = dict(json.loads(folder.storage.read(folder.path(file.name))))
    except (ValueError, TypeError):
        return True
    if config.pop("chat_template", None) is None:
        return True
    # An editor may have sorted the keys, so a few are tried in every order.
    orders = permutations(config.items()) if len(config) <= _KEYS_REORDERED else [tuple(config.items())]
    return all(checksum(io.BytesIO(config_bytes(dict(order)))) != file.checksum for order in orders)


def config_bytes(config: dict[str, Any]) -> bytes:
    return json.dumps(config, indent=2, ensure_ascii=False).encode() + b"\n"
