"""Check an output folder against its manifest."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from tokenmill.arrays.lists import count_items
from tokenmill.errors import TokenmillError
from tokenmill.formats.writing.shards import ShardFile, checksum, counted_column
from tokenmill.output.manifest import Manifest, ShardEntry
from tokenmill.output.metadata import META
from tokenmill.output.output_folder import OutputFolder, is_hidden
from tokenmill.output.read_output import read_shard
from tokenmill.output.rejects import REJECTS

_THREADS = 4


def find_problems(
    folder: OutputFolder, manifest: Manifest, see: Callable[[pa.RecordBatch], None], report: Callable[[int, int], None]
) -> Iterator[str]:
    """Each missing, extra or altered file and each wrong count. `see` gets every batch, from several threads."""
    listing = folder.listing()
    yield from (f"counts: {imbalance}" for imbalance in manifest.imbalances())
    for name in sorted(listing.keys() - {file.name for file in manifest.files}):
        if name.startswith(REJECTS) or not (name.startswith((META, "README")) or is_hidden(name)):
            yield f"extra: {name}"

    def altered(file: ShardFile) -> str | None:
        if file.name not in listing:
            return f"missing: {file.name}"
        if listing[file.name] != file.size:
            return f"altered: {file.name} has {listing[file.name]:,} bytes, not {file.size:,}"
        with folder.storage.open(folder.path(file.name), file.size) as opened:
            return None if checksum(opened) == file.checksum else f"altered: {file.name} has another checksum"

    def check(shard: ShardEntry) -> list[str]:
        problems = list(filter(None, map(altered, shard.files))) or _miscounts(folder, manifest, shard, see)
        report(sum(file.size for file in shard.files), shard.tokens)
        return problems

    with ThreadPoolExecutor(_THREADS) as threads:
        for problems in threads.map(check, manifest.shards):
            yield from problems
    if problems := list(filter(None, map(altered, manifest.rejects))):
        yield from problems
    elif manifest.totals and (saved := _count_rejects(folder, manifest)) != manifest.totals.records.rejected:
        yield f"counts: {saved:,} rejects are saved, not {manifest.totals.records.rejected:,}"


def _miscounts(
    folder: OutputFolder, manifest: Manifest, shard: ShardEntry, see: Callable[[pa.RecordBatch], None]
) -> list[str]:
    column = counted_column(manifest.schema)
    rows = tokens = 0
    try:
        for batch in read_shard(folder.url, manifest, shard, folder.storage):
            rows += batch.num_rows
            tokens += count_items(batch[column]) if column else 0
            see(batch)
    except TokenmillError as error:
        return [f"unreadable: {error}"]
    if (rows, tokens) == (shard.rows, shard.tokens):
        return []
    name = shard.files[0].name if shard.files else "an empty shard"
    return [f"counts: {name} has {rows:,} rows and {tokens:,} tokens, not {shard.rows:,} and {shard.tokens:,}"]


def _count_rejects(folder: OutputFolder, manifest: Manifest) -> int:
    count = 0
    for file in manifest.rejects:
        with folder.storage.open(folder.path(file.name), file.size) as lines:
            count += sum(1 for _ in lines)
    return count
