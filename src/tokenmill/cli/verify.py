"""Check an output folder against its manifest: missing, extra and altered files, and every count.

With --sample, some records are also read from the input again and tokenized by the reference library.
In the output of vocab or train, the job's files are compared with their checksums.
Each problem is a line on stdout, and the exit status is 5 if there are any.

examples:
  tokenmill verify out
  tokenmill verify out --sample 1000
"""

import argparse
from typing import TYPE_CHECKING

from tokenmill.cli.folder_flags import add_folder_arguments, folder_of
from tokenmill.cli.progress_bar import progress_for
from tokenmill.errors import ConfigError, OutputError
from tokenmill.reports.wording import counted, visible

if TYPE_CHECKING:
    from tokenmill.counting.summary import Summary
    from tokenmill.output.manifest import Manifest
    from tokenmill.output.output_folder import OutputFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_arguments(parser)
    parser.add_argument("--sample", type=int, default=0, metavar="N", help="tokenize about N records again")
    parser.add_argument("--tokenizer", metavar="SPEC", help="for --sample, where the job's tokenizer is now")
    parser.add_argument(
        "--step", action="append", default=[], metavar="MODULE:FUNCTION", help="for --sample, each of the job's steps"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="show problems only")


def execute(arguments: argparse.Namespace) -> None:
    from tokenmill.reports.survey import split_folders

    if arguments.sample < 0 or (arguments.tokenizer and not arguments.sample):
        raise ConfigError("--sample takes a number above zero, and --tokenizer needs it")
    for folder in split_folders(root := folder_of(arguments)) or [root]:
        _verify(folder, arguments)


def _verify(folder: "OutputFolder", arguments: argparse.Namespace) -> None:
    from tokenmill.counting.summary import Summary
    from tokenmill.reports.survey import record_of

    if isinstance(record := record_of(folder), Summary):
        if arguments.sample:
            raise ConfigError(f"--sample looks for rows in shards, but {folder} is the output of vocab or train")
        name, (problems, verdict) = "summary", _check_result(folder, record)
    else:
        name, (problems, verdict) = "manifest", _check_shards(folder, record, arguments)
    if problems:
        print("\n".join(map(visible, problems)))
        raise OutputError(f"{folder} does not match its {name}: {counted(len(problems), 'problem')}")
    if not arguments.quiet:
        print(f"OK: {verdict}")


def _check_result(folder: "OutputFolder", summary: "Summary") -> tuple[list[str], str]:
    from tokenmill.counting.folder import is_altered

    listing, files = folder.listing(), (*summary.files, *summary.rejects)
    problems = [f"missing: {file.name}" for file in files if file.name not in listing]
    problems += [f"altered: {file.name}" for file in files if file.name in listing and is_altered(folder, file)]
    return problems, f"{counted(len(files), 'file')} match the summary"


def _check_shards(folder: "OutputFolder", manifest: "Manifest", arguments: argparse.Namespace) -> tuple[list[str], str]:
    from tokenmill.formats.writing.shards import counted_column
    from tokenmill.output.verify import find_problems
    from tokenmill.reports.reencode import Sample

    overrides = {"storage_option": arguments.storage_option, "steps": arguments.step}
    overrides |= {"tokenizer": arguments.tokenizer} if arguments.tokenizer else {}
    sample = Sample(folder, manifest, arguments.sample, overrides) if arguments.sample else None
    progress = progress_for(arguments.quiet)
    progress.start("Verifying", sum(file.size for shard in manifest.shards for file in shard.files))
    try:
        problems = list(find_problems(folder, manifest, sample.see if sample else lambda _: None, progress.advance))
    finally:
        progress.finish()
    if sample and not problems:
        problems = list(sample.problems())
    rows, tokens = sum(shard.rows for shard in manifest.shards), sum(shard.tokens for shard in manifest.shards)
    sampled = f"; the library gives the same for {counted(sample.size, 'sampled row')}" if sample else ""
    shards = counted(len(manifest.shards), "shard")
    if counted_column(manifest.schema) is None:  # passages and lengths hold no tokens to count
        return problems, f"{shards} and {counted(rows, 'row')} match the manifest{sampled}"
    return problems, f"{shards}, {counted(rows, 'row')} and {counted(tokens, 'token')} match the manifest{sampled}"
