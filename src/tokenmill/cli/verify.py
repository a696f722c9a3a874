"""Check an output folder against its manifest: missing, extra and altered files, and every count.

With --sample, some records are also read from the input again and tokenized by the reference library.
Each problem is a line on stdout, and the exit status is 5 if there are any.

examples:
  tokenmill verify out
  tokenmill verify out --sample 1000
"""

import argparse

from tokenmill.cli.progress_bar import progress_for
from tokenmill.cli.terminal import printable
from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.storage import Storage, absolute
from tokenmill.formats.storage_options import StorageOptions
from tokenmill.reports.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the output of a job, as a folder or URL")
    parser.add_argument("--sample", type=int, default=0, metavar="N", help="tokenize about N records again")
    parser.add_argument("--tokenizer", metavar="SPEC", help="for --sample, where the job's tokenizer is now")
    parser.add_argument("--storage-option", action="append", default=[], metavar="KEY=VALUE", help="as for tokenize")
    parser.add_argument("-q", "--quiet", action="store_true", help="show problems only")


def execute(arguments: argparse.Namespace) -> None:
    from tokenmill.formats.folder.manifest import load_manifest
    from tokenmill.formats.folder.output_folder import OutputFolder
    from tokenmill.formats.folder.verify import find_problems
    from tokenmill.pipelines.reencode import Sample

    if arguments.sample < 0 or (arguments.tokenizer and not arguments.sample):
        raise ConfigError("--sample takes a number above zero, and --tokenizer needs it")
    settings = StorageOptions(storage_option=tuple(arguments.storage_option)).storage_option
    folder = OutputFolder(absolute(arguments.folder), Storage(settings))
    manifest = load_manifest(folder.url, folder.storage)
    overrides = {"storage_option": settings} | ({"tokenizer": arguments.tokenizer} if arguments.tokenizer else {})
    sample = Sample(folder, manifest, arguments.sample, overrides) if arguments.sample else None

    progress = progress_for(arguments.quiet)
    progress.start("Verifying", sum(file.size for shard in manifest.shards for file in shard.files))
    try:
        problems = list(find_problems(folder, manifest, sample.see if sample else lambda _: None, progress.advance))
    finally:
        progress.finish()
    if sample and not problems:
        problems = list(sample.problems())
    if problems:
        print("\n".join(map(printable, problems)))
        raise OutputError(f"{folder} does not match its manifest: {counted(len(problems), 'problem')}")
    if not arguments.quiet:
        rows, tokens = sum(shard.rows for shard in manifest.shards), sum(shard.tokens for shard in manifest.shards)
        sampled = f"; the library gives the same for {counted(sample.size, 'sampled row')}" if sample else ""
        shards = counted(len(manifest.shards), "shard")
        print(f"OK: {shards}, {counted(rows, 'row')} and {counted(tokens, 'token')} match the manifest{sampled}")
