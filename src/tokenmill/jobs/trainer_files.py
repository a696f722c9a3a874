"""Files beside the shards that tell a trainer how to read them: Megatron's blend, and a card that names splits."""

import json
from collections.abc import Sequence

from tokenmill.config import TokenizeJob
from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.writing.shards import ShardFile
from tokenmill.output.manifest import MANIFEST, ShardEntry, load_manifest
from tokenmill.output.metadata import META
from tokenmill.output.output_folder import WORK, Listing, OutputFolder, is_hidden, some
from tokenmill.output.receipts import as_committed, final_name
from tokenmill.record_options import TRAIN

BLEND = "blend.txt"
_CARD = "README.md"
_CARD_MARK = "Token shards written by tokenmill, with a folder for each split.\n"


def has_blend(job: TokenizeJob) -> bool:
    """A blend names its shards by their full paths, so it is written again when the output has moved."""
    return bool(job.sources) and job.format == "megatron"


def write_blend(
    folder: OutputFolder, job: TokenizeJob, runs: Sequence[Sequence[ShardEntry]], may_write: bool
) -> tuple[tuple[ShardFile, ...], dict[str, str]]:
    """Write the weights and prefixes for Megatron's `--data-args-path`. Gives the file, and where it waits."""
    if not (has_blend(job) and may_write):
        return (), {}
    if len(str(folder).split()) > 1:
        raise ConfigError("Megatron cuts its blend file at spaces, so the path of --output cannot have one")
    weights = [source.weight for source in job.sources] if job.is_blended else [None] * len(runs)
    lines = []
    for weight, shards in zip(weights, runs, strict=True):
        total = sum(shard.tokens for shard in shards)
        for shard in (shard for shard in shards if shard.tokens):
            prefix = final_name(shard.files[0].name).rpartition(".")[0]
            lines.append(
                f"{shard.tokens if weight is None else weight * shard.tokens / total:.12g} {folder}/{prefix}\n"
            )
    folder.storage.write(folder.path(waiting := f"{WORK}/next/{BLEND}"), "".join(lines).encode())
    return as_committed([folder.describe(waiting)]), {BLEND: waiting}


def check_splits(root: OutputFolder, job: TokenizeJob, listing: Listing) -> None:
    """A folder holds the splits of one job or none, since a split left there could overlap with the new rows."""
    if not job.splits:
        train = f"{TRAIN}/{MANIFEST}"
        if train in listing and load_manifest(root.path(TRAIN), root.storage).split:
            raise OutputError(f"{root} holds the splits of another job; move them away, or choose another --output")
        return
    names = [name for name in root.listing() if name.partition("/")[0] not in job.splits and not is_hidden(name)]
    if outputs := [name for name in names if META in name.split("/")[:2]]:
        place = f"{root}/{outputs[0].partition(META)[0]}".rstrip("/")
        raise OutputError(f"{place} holds the output of another job; move it away, or choose another --output")
    others = [name for name in names if not (name == _CARD and _is_our_card(root))]
    if _CARD in others:
        raise OutputError(f"{root} holds a {_CARD} that tokenmill did not write; move that away first")
    if not any(root.below(name).listing() for name in job.splits) and others and not job.overwrite:
        raise OutputError(f"{root} already holds {some(others)}; choose an empty folder, or pass --overwrite")


def write_dataset_card(root: OutputFolder, job: TokenizeJob) -> None:
    """Without a card, `datasets.load_dataset` takes only a few names for splits, and leaves out the other folders."""
    if job.format == "parquet":
        # It opens none of the splits if one has no rows.
        names = [name for name in job.splits if not _is_empty(root.below(name))]
        files = [{"split": name, "path": f"{name}/part-*.parquet"} for name in names or job.splits]
        header = json.dumps([{"config_name": "default", "data_files": files}])
        root.storage.write(root.path(_CARD), f"---\nconfigs: {header}\n---\n{_CARD_MARK}".encode())


def _is_empty(folder: OutputFolder) -> bool:
    is_finished = folder.storage.info(folder.path(MANIFEST))
    return bool(is_finished) and not any(shard.rows for shard in load_manifest(folder.url, folder.storage).shards)


def _is_our_card(root: OutputFolder) -> bool:
    return _CARD_MARK.encode() in root.storage.read(root.path(_CARD))
