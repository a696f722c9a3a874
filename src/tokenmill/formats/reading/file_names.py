"""What a file's name says about its format and its compression."""

from tokenmill.errors import InputError
from tokenmill.formats.reading.options import ReadOptions

_SUFFIXES = {
    "jsonl": "jsonl ndjson jsonlines ldjson",
    "json": "json",
    "text": "txt text",
    "csv": "csv",
    "tsv": "tsv tab",
    "parquet": "parquet parq pq",
    "arrow": "arrow arrows feather ipc",
    "tfrecord": "tfrecord tfrecords",
    "conll": "conll conllu conllx iob iob2 bio",
}
_FORMATS = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_MARKUP = (".md", ".markdown", ".mdx", ".rst")
_PACKED = {"gzip": "gz gzip tgz", "zstd": "zst zstd tzst", "bzip2": "bz2 tbz2", "xz": "xz lzma txz"}
_COMPRESSIONS = {suffix: name for name, suffixes in _PACKED.items() for suffix in suffixes.split()}


def split_compression(name: str) -> tuple[str, str]:
    """The name without its compression suffix, and that compression."""
    stem, _, suffix = name.rpartition(".")
    return (stem, _COMPRESSIONS[suffix.lower()]) if suffix.lower() in _COMPRESSIONS else (name, "none")


def format_by_suffix(name: str) -> str | None:
    _, dot, suffix = split_compression(name.rpartition("/")[2])[0].rpartition(".")
    # Beam and TensorFlow number shards after the suffix: corpus.tfrecord-00000-of-00008.
    return _FORMATS.get(suffix.lower().partition("-")[0]) if dot else None


def format_name(name: str, options: ReadOptions) -> str | None:
    """The format that the options choose, or else the one that the file's name says, if any."""
    if options.input_format != "auto":
        return options.input_format
    # A page of notes beside a corpus must not pass for more of its lines.
    if options.text_unit != "line" and split_compression(name)[0].lower().endswith(_MARKUP):
        return "text"
    return format_by_suffix(name)


def unknown_format(name: str) -> InputError:
    if name.lower().endswith(_MARKUP):
        return InputError(f"{name}: to read it as one document, pass --text-unit file; or leave it out with a pattern")
    return InputError(
        f"{name}: its name does not say what format it has; pass --input-format ({', '.join(_SUFFIXES)}), "
        "or leave the file out with a pattern such as 'FOLDER/*.jsonl'. To read files such as train.en and train.zh "
        "side by side, use their suffixes as the names of columns: --text-column en --target-column zh"
    )
