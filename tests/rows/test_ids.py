"""Leaving out short records, joining the tails of packed runs, and ids as input."""

import random

import pyarrow as pa
import pytest
from support.examples import END, build_rows, run_builder

from tokenmill.errors import ConfigError
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.ids import RecordedTokenizer


def texts_of(seed, count=40):
    rng = random.Random(seed)
    return ["".join(rng.choices("ab é磨", k=rng.randrange(20))) for _ in range(count)]


@pytest.mark.parametrize(
    "options",
    [{}, {"pack": 7}, {"max_length": 6, "overlap": 2, "pad": True, "pad_token": END}, {"extra_columns": {"b": None}}],
)
def test_min_length_is_the_same_as_filtering_first(tok, options):
    texts = texts_of(1)
    long = [number for number, text in enumerate(texts) if len(tok.encode(text)) >= 9]
    columns = {"text": texts, "b": texts[::-1], "id": list(range(len(texts)))}
    rows, counts = run_builder(tok, columns, min_length=9, batch_rows=3, **options)
    assert rows == run_builder(tok, {name: [all_[n] for n in long] for name, all_ in columns.items()}, **options)[0]
    assert (counts.documents, counts.too_short) == (len(long), len(texts) - len(long))
    assert 0 < counts.filtered < counts.made


def test_joined_tails_leave_one_short_row(tok):
    builder = ExampleBuilder.from_keywords(tok, pack=16)
    rows, tails, runs = [], [], [builder.start() for _ in range(9)]
    for seed, run in enumerate(runs):
        rows += run.build([pa.record_batch({"text": texts_of(seed, 5), "seed": [seed] * 5})], flush=False)
        tails.append(run.take_tail())
        assert not list(run.flush())
    joiner = builder.start()
    rows += [*(full for tail in tails if tail for full in joiner.add_tail(tail)), *joiner.flush()]
    rows = pa.Table.from_batches(rows).to_pydict()
    assert {len(ids) for ids in rows["input_ids"][:-1]} == {16}
    expected = [n for seed in range(9) for text in texts_of(seed, 5) for n in (*tok.encode(text, int), tok.eos_id)]
    assert sorted(n for ids in rows["input_ids"] for n in ids) == sorted(expected)
    assert list(map(len, rows["seed"])) == list(map(len, rows["document_lengths"]))
    total = sum((run.counts for run in (*runs, joiner)), TokenCounts())
    assert (total.carried, total.written) == (0, len(expected))


@pytest.mark.parametrize("first", [{}, {"append_eos": True}, {"max_length": 99, "pad": True, "pad_token": END}])
def test_stored_ids_pack_as_their_texts_would(tok, first):
    stored = build_rows(tok, texts_of(2), **first)
    recorded = RecordedTokenizer("any", tok.fingerprint, tok.max_id, tok.eos_id)
    assert build_rows(recorded, stored, ids_column="input_ids", pack=8) == build_rows(tok, texts_of(2), pack=8)


def test_packed_rows_pack_again_with_no_new_marker(tok):
    stored = build_rows(tok, texts_of(3), pack=4)
    assert build_rows(tok, stored, ids_column="input_ids", keep=["document_lengths"]) == stored
    again, direct = build_rows(tok, stored, ids_column="input_ids", pack=12), build_rows(tok, texts_of(3), pack=12)
    assert again["input_ids"] == direct["input_ids"]
    assert pa.array(again["document_lengths"]).flatten() == pa.array(stored["document_lengths"]).flatten()
    flat = {"input_ids": stored["input_ids"]}
    again = build_rows(tok, flat, ids_column="input_ids", pack=12, add_special_tokens=False)
    assert again["input_ids"] == direct["input_ids"]


def test_labels_are_carried_or_refused_and_bad_ids_are_bad_records(tok):
    stored = {"input_ids": [[5, 6], [tok.max_id + 1], [7], None], "labels": [[-100, 6], [1], [], [1]]}
    with pytest.raises(ConfigError, match="labels would be lost"):
        run_builder(tok, stored, ids_column="input_ids")
    rejects = {}
    rows = build_rows(tok, stored, ids_column="input_ids", token_columns=["labels"], append_eos=True, rejects=rejects)
    assert rows == {"input_ids": [[5, 6, tok.eos_id]], "labels": [[-100, 6, -100]]}
    assert "is not from 0 to" in rejects[1] and "one item for each id" in rejects[2] and "null" in rejects[3]
    with pytest.raises(ConfigError, match=r"word_ids \(--word-ids\) cannot be used with ids_column"):
        run_builder(tok, stored, ids_column="input_ids", word_ids=True)
