"""The output folder of a vocab or train job."""

from collections.abc import Collection

from tokenmill.counting.summary import SUMMARY, Summary
from tokenmill.errors import OutputError
from tokenmill.output import metadata
from tokenmill.output.manifest import MANIFEST
from tokenmill.output.output_folder import PLAN, Listing, OutputFolder, some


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
        if edited := [name for name in names if name in listing and folder.describe(name) not in earlier.files]:
            raise OutputError(f"{some(edited)} in {folder} was edited; pass --overwrite to replace it")
        if all(name in listing for name in names):
            return earlier
    ours = {file.name for file in folder.committed(listing, SUMMARY)}
    if taken := [name for name in names if name in listing and name not in ours]:
        raise OutputError(f"{folder} holds {some(taken)}, which tokenmill did not write; move that away first")
    if not earlier:
        folder.refuse_others_files(listing, overwrite)
    return None
