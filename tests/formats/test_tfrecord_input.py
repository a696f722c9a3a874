import gzip
import random
import time

import numpy as np
import pyarrow as pa
import pytest

from tokenmill.errors import InputError
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_chunks
from tokenmill.formats.reading.read import read_chunk
from tokenmill.formats.tfrecord.examples import Example
from tokenmill.formats.tfrecord.records import frame

KINDS = {bytes: "bytes_list", int: "int64_list", float: "float_list"}


def example(**features):
    message = Example(features={})
    for name, value in features.items():
        values = value if isinstance(value, list) else [value]
        getattr(message.features.feature[name], KINDS[type(values[0])]).value.extend(values)
    return message.SerializeToString(deterministic=True)


def framed(*messages):
    records = np.frombuffer(bytearray(b"".join(bytes(12) + message + bytes(4) for message in messages)), np.uint8)
    frame(records, np.cumsum([0, *(len(message) + 16 for message in messages)]))
    return records.tobytes()


@pytest.fixture
def read(tmp_path):
    """Read files with this content as a job does, giving the rows and the rejects."""

    def read(*contents, suffix="tfrecord", **options):
        paths = [tmp_path / f"{number}.{suffix}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        plan = plan_chunks([str(path) for path in paths], ReadOptions(max_rejected=1, **options))
        batches = [batch for chunk in plan.chunks for batch in read_chunk(chunk, plan.reading)]
        rows = pa.Table.from_batches([batch.records for batch in batches], plan.reading.schema)
        return rows.drop_columns(["source_file"]), [reject for batch in batches for reject in batch.rejects]

    return read


@pytest.mark.parametrize(("suffix", "pack"), [("tfrecord", bytes), ("TFRecords.gz", gzip.compress)])
def test_texts_and_kept_features_are_read(read, suffix, pack):
    content = framed(
        example(text="é".encode(), id=1, tags=[b"a", b"b"], score=0.5, raw=b"\xff"),
        example(text=b"", id=-(2**63), tags=b"c", raw=b"ok"),
    )
    rows, _ = read(pack(content), suffix=suffix, keep=("id", "tags", "score", "raw"))
    assert rows.to_pylist() == [
        {"text": "é", "id": 1, "tags": ["a", "b"], "score": 0.5, "raw": b"\xff", "source_position": 0},
        {"text": "", "id": -(2**63), "tags": ["c"], "score": None, "raw": b"ok", "source_position": 1},
    ]


def test_a_feature_gets_one_type_across_files(read):
    files = framed(example(text=b"a", labels=1, raw=b"a")), framed(example(text=b"b", labels=[2, 3], raw=b"\xff"))
    rows, _ = read(*files, keep=("labels", "raw"))
    assert (rows["labels"].to_pylist(), rows["raw"].to_pylist()) == ([[1], [2, 3]], [b"a", b"\xff"])


def test_a_feature_of_two_kinds_can_be_kept_as_text(read):
    content = framed(example(text=b"a", id=1), example(text=b"b", id=b"x"))
    with pytest.raises(InputError, match="--keep-type id=string"):
        read(content, keep=("id",))
    assert read(content, keep=("id",), keep_type=("id=string",))[0]["id"].to_pylist() == ["1", "x"]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"\xff\xff", "not a tf.train.Example"),
        (example(other=b"x"), "'text' is missing"),
        (example(text=7), "'text' holds integers"),
        (example(text=[b"a", b"b"]), "'text' has 2 values"),
        (example(text=b"\xff"), "not valid UTF-8"),
        (example(text=b"x" * 2000), "larger than 1kB"),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_bad_record_is_located_and_can_be_skipped(read, message, reason, place):
    messages = [example(text=b"one"), example(text=b"two")]
    messages.insert(place, message)
    with pytest.raises(InputError, match=rf"0\.tfrecord, record {place + 1}: .*{reason}"):
        read(framed(*messages), max_record_size="1kB")
    rows, [reject] = read(framed(*messages), max_record_size="1kB", on_error="skip")
    assert rows["text"].to_pylist() == ["one", "two"]
    assert rows["source_position"].to_pylist() == [position for position in range(3) if position != place]
    assert (reject.position, reject.raw) == (place, message)


def test_a_cut_inside_a_record_is_an_error_even_when_skipping(read):
    first, second = framed(example(text=b"one")), framed(example(text=b"two"))
    for end in range(1, len(second)):
        with pytest.raises(InputError, match="cut short in record 2"):
            read(first + second[:end], on_error="skip")


def test_no_changed_byte_goes_unnoticed(read):
    content = framed(example(text=b"one"), example(text=b"two"))
    for place in range(len(content)):
        with pytest.raises(InputError, match="corrupt"):
            read(content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(framed(example(text=b"one"))), "pass --input-compression gzip"),
        (b'{"text": "a line of JSON"}\n', "not a TFRecord file"),
        (framed(example(body=b"one")), "no column 'text'; the columns are 'body'"),
    ],
    ids=range(3),
)
def test_a_wrong_file_is_explained(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_fuzzed_records_are_read_or_rejected_and_never_lost(read):
    """The messages are damaged before they are framed, so that checksums do not shield the parser."""
    generator, deadline = random.Random(0), time.process_time() + 3
    good = example(text=b"some text", id=300, tags=[b"a", b"b"], weights=[0.5, 2.0])
    outcomes = set()
    for _ in range(2000):
        damaged = bytearray(good)
        for _ in range(generator.randint(1, 3)):
            start = generator.randrange(len(damaged))
            damaged[start : start + generator.randint(0, 2)] = generator.randbytes(generator.randint(0, 2))
        try:
            rows, rejects = read(framed(good, bytes(damaged), good), keep=("id", "tags", "weights"), on_error="skip")
        except InputError as error:
            assert "--keep-type" in str(error)
            continue
        rows.validate(full=True)
        assert len(rows) + len(rejects) == 3
        assert rows["text"][0].as_py() == rows["text"][-1].as_py() == "some text"
        outcomes.add(len(rejects))
        if time.process_time() > deadline and len(outcomes) == 2:
            break
    assert outcomes == {0, 1}
