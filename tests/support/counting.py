"""Tables of counts as Counters and back, and text worth training on."""

import random
from collections import Counter

import numpy as np
import pyarrow.parquet as pq

from tokenmill.arrays.batch import Texts
from tokenmill.cli.main import run
from tokenmill.counting.counts import Counts


def table_of(counter):
    return Counts(Texts.from_strings(list(counter)), np.array(list(counter.values()), np.int64))


def rows_of(tables):
    return [row for table in tables for row in zip(table.strings(), table.counts.tolist(), strict=True)]


def in_vocab_order(counter):
    return sorted(counter.items(), key=lambda row: (row[1], row[0]), reverse=True)


def saved_counts(folder, column="count"):
    table = pq.read_table(folder / "counts.parquet")
    return list(zip(table["token"].to_pylist(), table[column].to_pylist(), strict=True))


def count_words(texts):
    return Counter(word for text in texts for word in text.split())


def command(*arguments):
    return run(list(map(str, arguments)))


def visible_files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*") if path.is_file()}


def prose(seed, count):
    """Documents of one made-up language, whose words have stems, endings and Zipf's frequencies."""
    language = random.Random(0)
    syllables = [first + vowel for first in [*"bdfgklmnprstvщ", "st", "th", ""] for vowel in "aeioué"]
    stems = ["".join(language.choices(syllables, k=language.randint(1, 3))) for _ in range(2000)]
    words = [stem + ending for stem in stems for ending in ("", "s", "ing")] + ["水车", "1984", "it's"]
    language.shuffle(words)
    weights = np.cumsum(1 / np.arange(1, len(words) + 1)).tolist()
    rng = random.Random(seed)

    def sentence():
        return " ".join(rng.choices(words, cum_weights=weights, k=rng.randint(3, 20))).capitalize() + rng.choice(".,?")

    return [" ".join(sentence() for _ in range(rng.randint(1, 6))) for _ in range(count)]
