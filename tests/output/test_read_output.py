"""Whole jobs in each output format, read back."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.jobs import checksums, documents, manifest, reference_ids, shard_stamps, tokenize, write_jsonl

import tokenmill
from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.writing.shards import ShardWriter
from tokenmill.storage.files import MissingFileError

TEXTS = documents(400)
FORMATS = ["parquet", "tfrecord", "megatron"]
each_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "corpus.jsonl", TEXTS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def ids_in(folder):
    return tokenmill.read_output(folder).read_all()["input_ids"].to_pylist()


@pytest.mark.parametrize("format", [*FORMATS, "bin", "llmc", "nanotron"])
def test_every_format_gives_the_librarys_ids(corpus, out, format):
    assert tokenize(corpus, out, "--format", format, "--shard-size", "8kB") == 0
    assert len(manifest(out)["shards"]) > 2
    assert ids_in(out) == reference_ids(TEXTS)


@pytest.mark.parametrize(
    "flags", [["--keep", "id", "--tokens", "--offset-mapping", "--max-length", 16, "--attention-mask"], ["--pack", 32]]
)
def test_gzip_tfrecord_gives_the_table_that_parquet_does(corpus, tmp_path, out, flags):
    assert tokenize(corpus, tmp_path / "parquet", *flags) == 0
    assert tokenize(corpus, out, "--format", "tfrecord", "--compression", "gzip", *flags) == 0
    assert tokenmill.read_output(out).read_all().equals(pq.read_table(tmp_path / "parquet"))


def test_tokens_are_counted_through_nested_lists(tmp_path, out):
    texts = ["the mill wheel", "flour"]
    assert tokenize(write_jsonl(tmp_path / "corpus.jsonl", [texts]), out) == 0
    assert ids_in(out) == [reference_ids(texts)]
    assert manifest(out)["shards"][0]["tokens"] == sum(map(len, reference_ids(texts)))


@pytest.mark.parametrize("format", FORMATS[:2])
def test_columns_can_be_chosen(corpus, out, format):
    tokenize(corpus, out, "--format", format, "--keep", "id")
    reader = tokenmill.read_output(out, ["id", "input_ids"])
    assert reader.schema.names == ["id", "input_ids"]
    assert pa.Table.from_batches(reader)["id"].to_pylist() == list(range(len(TEXTS)))
    with pytest.raises(ConfigError, match="input_ids"):
        tokenmill.read_output(out, ["ids"])


@each_format
@pytest.mark.parametrize("texts", [[], ["", ""]])
def test_an_output_with_no_tokens_is_read_back(tmp_path, out, format, texts):
    assert tokenize(write_jsonl(tmp_path / "corpus.jsonl", texts), out, "--format", format) == 0
    assert ids_in(out) == [[] for _ in texts]


@each_format
def test_an_altered_or_missing_shard_or_manifest_is_an_error(corpus, out, format):
    tokenize(corpus, out, "--format", format)
    shard = min(out.glob("part-*"))
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    with pytest.raises(OutputError, match=f"{shard.name} has changed"):
        ids_in(out)
    shard.unlink()
    with pytest.raises(MissingFileError, match=shard.name):
        ids_in(out)
    (out / "__meta__" / "manifest.json").unlink()
    with pytest.raises(OutputError, match="has not finished"):
        tokenmill.read_output(out)


@each_format
def test_a_rerun_into_fewer_shards_leaves_none_of_the_old(tmp_path, out, format):
    texts = ["the mill wheel"] * 6
    corpus = write_jsonl(tmp_path / "corpus.jsonl", texts)
    assert tokenize(corpus, out, "--format", format, "--shard-size", "1") == 0
    before = checksums(out)
    assert [shard["rows"] for shard in manifest(out)["shards"]] == [1] * 6
    assert tokenize(corpus, out, "--format", format) != 0
    assert checksums(out) == before
    assert tokenize(corpus, out, "--format", format, "--overwrite") == 0
    assert {path.stem for path in out.glob("part-*")} == {"part-00000-000"}
    assert ids_in(out) == reference_ids(texts)


def test_megatron_holds_ids_above_65535_or_refuses(tmp_path, out, hub_file, capsys):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", ["Quality"])
    flags = ["--format", "megatron", "--tokenizer", hub_file("FacebookAI/xlm-roberta-base")]
    assert tokenize(corpus, out, *flags, "--id-type", "uint16") != 0
    assert "highest id, 250001" in capsys.readouterr().err
    assert not out.exists()
    assert tokenize(corpus, out, *flags) == 0
    assert ids_in(out) == [[0, 124604, 2]]


@pytest.mark.parametrize("flags", [["--keep", "id"], ["--offsets", "char"], ["--tokens"]])
def test_what_megatron_cannot_hold_is_refused_before_anything_is_written(corpus, out, capsys, flags):
    assert tokenize(corpus, out, "--format", "megatron", *flags) != 0
    assert "megatron" in capsys.readouterr().err.lower()
    assert not out.exists()


def test_a_value_that_tfrecord_cannot_hold_is_located_and_can_be_kept_as_text(tmp_path, out, capsys):
    corpus = tmp_path / "corpus.jsonl"
    corpus.write_text('{"text": "a", "score": 0.5}\n{"text": "b", "score": 0.1}\n')
    flags = ["--format", "tfrecord", "--keep", "score", "--overwrite"]
    assert tokenize(corpus, out, *flags) != 0
    assert "corpus.jsonl, position 28: TFRecord cannot hold 0.1" in capsys.readouterr().err
    assert tokenize(corpus, out, *flags, "--keep-type", "score=json") == 0
    assert tokenmill.read_output(out).read_all()["score"].to_pylist() == ["0.5", "0.1"]


@each_format
def test_a_shuffle_keeps_every_row_and_has_the_same_bytes_for_any_workers(corpus, tmp_path, out, format):
    flags = ["--format", format, "--shuffle", 0, "--chunk-size", "10kB"]
    assert tokenize(corpus, out, *flags, "--workers", 1) == 0
    assert tokenize(corpus, tmp_path / "other", *flags, "--workers", 3) == 0
    assert manifest(out)["shards"] == manifest(tmp_path / "other")["shards"]
    assert ids_in(out) != reference_ids(TEXTS)
    assert sorted(ids_in(out)) == sorted(reference_ids(TEXTS))
    assert not list(out.rglob("*.arrow"))


def test_a_shuffle_stopped_in_its_second_pass_resumes_from_its_spills(corpus, tmp_path, out, monkeypatch):
    flags = ["--shuffle", 5, "--chunk-size", "10kB", "--workers", 1]
    tokenize(corpus, tmp_path / "unbroken", *flags)

    def fail(*_):
        raise OutputError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(ShardWriter, "write", fail)
        assert tokenize(corpus, out, *flags) != 0
    assert not shard_stamps(out)
    monkeypatch.setattr("tokenmill.jobs.shuffle.Shuffle.spill", fail)
    assert tokenize(corpus, out, *flags) == 0
    assert manifest(out)["shards"] == manifest(tmp_path / "unbroken")["shards"]
