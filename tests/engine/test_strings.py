import random
from collections import Counter

from tokenmill.arrays.batch import Texts
from tokenmill.engine.strings import StringTable


def ranges(strings):
    texts = Texts.from_strings(strings)
    return texts.data, texts.bounds[:-1], texts.bounds[1:]


def test_numbers_and_counts_agree_with_a_counter_across_growth():
    rng = random.Random(2)
    strings = ["".join(rng.choices("a\0", k=rng.choice([0, 1, 7, 8, 9, 15, 16, 17, 33]))) for _ in range(90_000)]
    table, expected = StringTable(), Counter(strings)
    table.count(*ranges(strings[:100]))
    table.count(*ranges(strings[100:]))
    numbers = {string: number for number, string in enumerate(expected)}
    assert table.strings().to_arrow().to_pylist() == list(expected)
    assert table.counts().tolist() == list(expected.values())
    assert table.intern(*ranges(strings)).tolist() == [numbers[string] for string in strings]
    assert table.lookup(*ranges(["b", "a", "b" * 16, ""])).tolist() == [-1, numbers["a"], -1, numbers[""]]
    assert len(table) == len(expected)
