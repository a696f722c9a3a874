"""Small corpora, and the command line called in this process."""

import hashlib
import json
import random
from pathlib import Path

import tokenizers

from tokenmill.cli.main import run

SAMPLE_TOKENIZER = Path(__file__).parents[2] / "samples" / "tokenizer.json"
WORDS = ["the", "mill", "river", "wheel", "don't", "naïve", "水车", "🦊", "3.5", "\n\n", "  ", "flour,", "Bread"]


def documents(count, seed=0):
    chooser = random.Random(seed)
    return [" ".join(chooser.choices(WORDS, k=chooser.randrange(40))) for _ in range(count)]


def write_jsonl(path, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"id": index, "text": text}) + "\n" for index, text in enumerate(texts)))
    return path


def reference(texts):
    """The sample tokenizer's encodings, from the tokenizers library."""
    library = tokenizers.Tokenizer.from_file(str(SAMPLE_TOKENIZER))
    library.encode_special_tokens = True
    return [library.encode(text) for text in texts]


def reference_ids(texts):
    return [encoding.ids for encoding in reference(texts)]


def tokenize(inputs, output, *flags):
    """The exit status of `tokenmill tokenize` with the sample tokenizer."""
    return run(["tokenize", *map(str, [inputs, "--tokenizer", SAMPLE_TOKENIZER, "--output", output, *flags])])


def manifest(output):
    return json.loads((output / "__meta__" / "manifest.json").read_text())


def checksums(output):
    files = (path for path in sorted(output.rglob("*")) if path.is_file())
    return {str(path.relative_to(output)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def shard_stamps(output, below=""):
    """Changes for a shard that is written again."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in output.glob(f"{below}part-*")}
