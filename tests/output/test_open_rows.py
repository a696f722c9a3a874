import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.jobs import documents, reference, reference_ids, tokenize, write_jsonl

import tokenmill
from tokenmill.errors import OutputError
from tokenmill.output import open_rows

TEXTS = documents(150)


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "corpus.jsonl", TEXTS)


@pytest.mark.parametrize("where", ["", "memory://"])
@pytest.mark.parametrize(
    "flags", ["parquet", "tfrecord", "tfrecord --compression gzip", "megatron", "bin", "llmc", "nanotron"]
)
def test_any_row_of_any_format_in_any_order(corpus, tmp_path, monkeypatch, flags, where):
    monkeypatch.setattr(open_rows, "_MOST_OPEN_SHARDS", 2)
    out = f"{where}{tmp_path}/out"
    assert tokenize(corpus, out, "--shard-size", "5kB", "--format", *flags.split()) == 0
    rows, expected = tokenmill.open_rows(out), reference_ids(TEXTS)
    order = random.Random(0).sample(range(-len(TEXTS), len(TEXTS)), 120)
    with ThreadPoolExecutor(3) as threads:
        found = [row["input_ids"] for row in threads.map(rows.__getitem__, order)]
    assert [ids.tolist() for ids in found] == [expected[number] for number in order]
    assert all(ids.dtype == np.int32 and ids.flags.writeable for ids in found)

    saved = pickle.dumps(rows)
    assert len(saved) < 1000
    assert [row["input_ids"].tolist() for row in pickle.loads(saved)] == expected
    assert repr(pickle.loads(saved)) == repr(rows)
    with pytest.raises(IndexError):
        rows[len(TEXTS)]


def test_columns_come_as_arrays_or_plain_values(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(open_rows, "_MOST_HELD_BYTES", 1)
    assert tokenize(corpus, tmp_path / "out", "--keep", "id", "--tokens", "--offset-mapping") == 0
    rows = tokenmill.open_rows(tmp_path / "out", ["offset_mapping", "tokens", "id"])
    for number, encoding in enumerate(reference(TEXTS[:20])):
        row = rows[np.int64(number)]
        assert (list(row), row["id"], row["tokens"]) == (["offset_mapping", "tokens", "id"], number, encoding.tokens)
        assert row["offset_mapping"].shape == (len(encoding.ids), 2)
        assert list(map(tuple, row["offset_mapping"].tolist())) == encoding.offsets


def test_rows_without_any_ids_are_rows(tmp_path):
    assert tokenize(write_jsonl(tmp_path / "empty.jsonl", ["", ""]), tmp_path / "out", "--format", "bin") == 0
    assert [row["input_ids"].tolist() for row in tokenmill.open_rows(tmp_path / "out")] == [[], []]


def test_an_output_that_changed_is_refused(corpus, tmp_path):
    out = tmp_path / "out"
    assert tokenize(corpus, out, "--format", "bin") == 0
    saved = pickle.dumps(tokenmill.open_rows(out))
    os.truncate(next(out.glob("*.bin")), 100)
    with pytest.raises(OutputError, match="its size is not the manifest's"):
        pickle.loads(saved)[0]
    assert tokenize(corpus, out, "--format", "bin", "--append-eos", "--overwrite") == 0
    with pytest.raises(OutputError, match="other rows than when it was opened"):
        pickle.loads(saved)
