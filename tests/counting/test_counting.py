import random
from collections import Counter

import jieba
import pyarrow as pa
import pytest
import sacremoses
import sentencepiece
import tokenizers
from support.awkward import awkward_texts
from support.counting import in_vocab_order, rows_of, table_of
from support.jobs import reference

import tokenmill
from tokenmill.counting.counters import TokenCounter, count_column
from tokenmill.counting.order import vocab_order
from tokenmill.counting.spill_folder import SpillFolder
from tokenmill.counting.spills import add_up, in_order
from tokenmill.counting.tally import Tally
from tokenmill.storage.files import Storage

TEXTS = [*awkward_texts(5, 300), 'The mill\'s "wheel" turns, Mr. Fox.', "我爱北京天安门，水车转。"]


def check_counts(tokenizer, expected):
    for by_document in (False, True):
        tally, counter = Tally(by_document), TokenCounter(tokenizer)
        batches = [pa.array(TEXTS)[start : start + 7] for start in range(0, len(TEXTS), 7)]
        total = sum(count_column(counter, tally, batch, pytest.fail) for batch in batches)
        table = tally.counts()
        assert dict(rows_of([table])) == Counter(token for row in expected for token in row)
        assert total == sum(map(len, expected))
    frequency = dict(zip(table.strings(), table.documents.tolist(), strict=True))
    assert frequency == Counter(token for row in expected for token in set(row))


@pytest.mark.parametrize("options", [{}, {"engine": False}, {"vocab": tokenmill.Vocab(["the"])}])
def test_white_space(options):
    check_counts(tokenmill.create("whitespace", **options), [text.split() for text in TEXTS])


@pytest.mark.parametrize("vocab", [None, tokenmill.Vocab(["the"])])
def test_moses(vocab):
    library = sacremoses.MosesTokenizer("en")
    check_counts(tokenmill.create("moses", "en", vocab=vocab), [library.tokenize(text) for text in TEXTS])


def test_jieba():
    check_counts(tokenmill.create("jieba"), [jieba.lcut(text) for text in TEXTS])


def test_byte_bpe(sample_tokenizer):
    check_counts(tokenmill.load(sample_tokenizer), [encoding.tokens for encoding in reference(TEXTS)])


def test_wordpiece_is_counted_without_markers(hub_file):
    path = hub_file("google-bert/bert-base-uncased")
    library = tokenizers.Tokenizer.from_file(str(path))
    library.encode_special_tokens = True
    check_counts(tokenmill.load(path), [library.encode(text, add_special_tokens=False).tokens for text in TEXTS])


def test_unknown_pieces_keep_their_text(hub_file):
    path = hub_file("google-t5/t5-small", "spiece.model")
    check_counts(tokenmill.load(path), sentencepiece.SentencePieceProcessor(str(path)).encode(TEXTS, out_type=str))


def test_a_refused_row_adds_nothing_and_its_neighbours_count():
    tally, refused = Tally(True), {}
    counter = TokenCounter(tokenmill.create("moses", "en", max_text_bytes=8))
    column = pa.array([["a b", "a"], ["b", "far too long"], None, ["a"]])
    assert count_column(counter, tally, column, refused.__setitem__) == 4
    assert sorted(refused) == [1, 2]
    assert rows_of([tally.counts()]) == [("a", 3), ("b", 1)]
    assert tally.counts().documents.tolist() == [2, 1]


def random_counts(seed, size):
    rng = random.Random(seed)
    heads = ["", "", "1234567", "x" * 20]
    tokens = (rng.choice(heads) + "".join(rng.choices("ab\0é\uffff🦊", k=rng.randrange(9))) for _ in range(size))
    return Counter({token: rng.choice([1, 1, 1, 2, rng.randrange(1, 2**40)]) for token in tokens})


@pytest.mark.parametrize("size", [0, 1, 2, 33, 1000, 30_000])
def test_order_is_that_of_vocab(size):
    counter = random_counts(size, size)
    table = table_of(counter)
    assert table.take(vocab_order(table)).strings() == tokenmill.Vocab(counter, unk_token=None).all_tokens


@pytest.mark.parametrize(("memory", "size"), [(10**9, 3000), (100_000, 3000), (5_000, 1500), (4_000_000, 60_000)])
def test_counts_are_exact_and_in_order_with_any_memory(tmp_path, memory, size):
    parts = [random_counts(seed, size) for seed in range(3)]
    space = SpillFolder(Storage(), str(tmp_path), memory, False)
    ordered = in_order(add_up(map(table_of, parts), space, depth=0), space)
    assert rows_of(ordered) == in_vocab_order(sum(parts, Counter()))
    assert not list(tmp_path.iterdir())


def test_one_token_larger_than_memory(tmp_path):
    counter = Counter({"x" * 10_000: 1, "y" * 10_000: 2, "a": 3})
    space = SpillFolder(Storage(), str(tmp_path), 100, False)
    assert rows_of(in_order(add_up([table_of(counter)], space, depth=0), space)) == in_vocab_order(counter)
