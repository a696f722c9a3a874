"""`Mapper` and `tokenize_dataset` give the same rows in every way that datasets can call them."""

import json
import os
import pickle
import subprocess
import sys

import datasets
import numpy as np
import pyarrow as pa
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict, List, Value
from support.examples import END, build_rows

import tokenmill
from tokenmill import Mapper, tokenize_dataset
from tokenmill.errors import ConfigError, InputError
from tokenmill.hf_datasets import lazy_batch, stored, streaming
from tokenmill.rows import python_values, tables
from tokenmill.rows.python_values import to_python

TEXTS = ["", "", *(f"the mill turns {'é磨' * (row % 5)} {row}" for row in range(20)), None]
FEATURES = Features({"text": Value("string"), "kind": ClassLabel(names=["even", "odd"])})
TOKEN_FEATURES = dict.fromkeys(["input_ids", "token_starts", "token_ends"], List(Value("int32")))
WINDOWS = {"max_length": 5, "overlap": 1}


@pytest.fixture(scope="module")
def tok(sample_tokenizer):
    return tokenmill.load(sample_tokenizer)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(tables, "_SMALL_BYTES", 60)
    monkeypatch.setattr(tables, "_LARGE_BYTES", 200)
    monkeypatch.setattr(lazy_batch, "_ITEMS_WORTH_AN_ARRAY", 1)
    monkeypatch.setattr(streaming, "_BATCH_ROWS", 4)


@pytest.fixture
def dataset():
    return Dataset.from_dict({"text": TEXTS, "kind": [row % 2 for row in range(len(TEXTS))]}, FEATURES)


@pytest.fixture
def on_disk(dataset, tmp_path):
    dataset.save_to_disk(tmp_path / "saved", num_shards=3)
    return datasets.load_from_disk(tmp_path / "saved")


def expected(tok, dataset, **options):
    return dataset.to_dict() | build_rows(tok, list(dataset["text"]), **options)


@pytest.mark.parametrize("num_proc", [None, 2])
@pytest.mark.parametrize("source", ["dataset", "on_disk"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_dataset_gains_declared_columns(tok, request, source, shuffled, num_proc, tmp_path):
    source = request.getfixturevalue(source)
    source = source.shuffle(seed=1) if shuffled else source
    result = tokenize_dataset(source, tok, num_proc=num_proc)
    assert result.to_dict() == expected(tok, source)
    assert list(result.features.items()) == list((FEATURES | TOKEN_FEATURES).items())
    result.filter(lambda row: row["kind"]).save_to_disk(tmp_path / "again")
    assert datasets.load_from_disk(tmp_path / "again")[2] == [row for row in result if row["kind"]][2]


def test_a_result_is_an_ordinary_dataset(tok, on_disk):
    once = tokenize_dataset(on_disk, tok)
    twice = tokenize_dataset(once, tok, append_eos=True)
    assert twice.to_dict() == expected(tok, on_disk, append_eos=True)
    renamed = pickle.loads(pickle.dumps(once.remove_columns(["text", "kind"]).rename_column("input_ids", "ids")))
    assert datasets.concatenate_datasets([renamed, renamed])["ids"][25] == once[2]["input_ids"]


@pytest.mark.parametrize("options", [{}, WINDOWS, {"pack": 4}], ids=["plain", "windows", "packed"])
@pytest.mark.parametrize(
    ("feature", "arguments", "values"),
    [("Json", (), [{"a": 1}, [2]]), ("Array2D", ((1, 2), "int8"), [[[1, 2]], [[3, 4]]])],
)
def test_kept_columns_with_features_of_their_own(tok, options, feature, arguments, values):
    if not hasattr(datasets, feature):
        pytest.skip(f"this version of datasets has no {feature}")
    features = Features({"text": Value("string"), "own": getattr(datasets, feature)(*arguments)})
    source = Dataset.from_dict({"text": TEXTS[2:4], "own": values}, features)
    for kind in (source, source.to_iterable_dataset()):
        last = list(tokenize_dataset(kind, tok, **options))[-1]["own"]
        assert (last[-1] if "pack" in options else last) == values[-1]


def test_an_empty_dataset_has_the_same_features(tok, on_disk):
    result = tokenize_dataset(on_disk.select([]), tok)
    assert (len(result), result.features) == (0, FEATURES | TOKEN_FEATURES)


def test_the_format_survives(tok, dataset):
    result = tokenize_dataset(dataset.with_format("numpy", columns=["kind"], output_all_columns=True), tok)
    assert isinstance(result[3]["input_ids"], np.ndarray) and isinstance(result[3]["kind"], np.integer)
    assert type(result[3]["text"]) is str
    assert tokenize_dataset(dataset, tok).format["type"] is None
    assert tokenize_dataset(dataset.with_transform(lambda batch: {"n": [len(batch)]}), tok)[0] == {"n": 5}


def test_dictionaries_of_datasets(tok, dataset):
    result = tokenize_dataset(DatasetDict(train=dataset, test=dataset.select([3])), tok)
    assert isinstance(result, DatasetDict) and result["test"][0] == result["train"][3]
    streams = tokenize_dataset(IterableDatasetDict(train=dataset.to_iterable_dataset()), tok)
    assert isinstance(streams, IterableDatasetDict) and list(streams["train"]) == list(result["train"])
    with pytest.raises(InputError, match=r"split 'train', row 22 \(counting from 0\): 'text' is null"):
        tokenize_dataset(DatasetDict(train=dataset), tok, pack=4)


@pytest.mark.parametrize("num_proc", [None, 2])
def test_windows_know_their_source_row(tok, on_disk, num_proc):
    result = tokenize_dataset(on_disk, tok, num_proc=num_proc, **WINDOWS).to_dict()
    assert result == build_rows(tok, on_disk.to_dict() | {"source_row": range(len(TEXTS))}, **WINDOWS)


def test_packing_loses_no_token(tok, on_disk):
    texts = on_disk.select(range(22))
    result = tokenize_dataset(texts, tok, pack=8)
    assert result.to_dict() == build_rows(tok, texts.to_dict(), pack=8)
    assert result.features["kind"] == List(FEATURES["kind"])
    in_two = tokenize_dataset(texts, tok, pack=8, num_proc=2)
    assert np.array_equal(np.concatenate(in_two["input_ids"][:]), np.concatenate(result["input_ids"][:]))
    with pytest.raises(ConfigError, match="use tokenize_dataset"):
        Mapper(tok, pack=8)


def test_the_cache_is_reused_until_something_changes(on_disk, sample_tokenizer, tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_bytes(sample_tokenizer.read_bytes())

    def cache_file(match=False, **options):
        result = tokenize_dataset(on_disk, tokenmill.load(path, match_special_tokens=match), **options)
        file = tmp_path / result.cache_files[-1]["filename"]
        return result._fingerprint, file, file.stat().st_ino

    first = cache_file()
    assert cache_file() == first
    assert cache_file(load_from_cache_file=False)[2] != first[2]
    others = [cache_file(append_eos=True), cache_file(match=True)]
    model = json.loads(path.read_text())
    model["model"]["merges"].pop()
    path.write_text(json.dumps(model))
    assert len({found[0] for found in [first, *others, cache_file()]}) == 4


def test_a_failure_leaves_no_cache_file(tok, on_disk, tmp_path):
    before = set((tmp_path / "saved").iterdir())
    with pytest.raises(InputError):
        tokenize_dataset(on_disk, tok, pack=4)
    assert set((tmp_path / "saved").iterdir()) == before


FINGERPRINTS = """
import sys, datasets, tokenmill
dataset = datasets.Dataset.from_dict({"text": ["the mill"]})
for spec, options in [(sys.argv[1], {}), (sys.argv[1], {"match_special_tokens": True}), ("moses:en", {})]:
    tok = tokenmill.load(spec, **options)
    for mapper in [tokenmill.Mapper(tok), tokenmill.Mapper(tok, offsets="byte")]:
        assert dataset.map(mapper)._fingerprint == dataset.map(mapper)._fingerprint, "changed by use"
        print(dataset.map(mapper, batched=True)._fingerprint)
    print(tokenmill.tokenize_dataset(dataset, tok)._fingerprint)
"""


def test_fingerprints_are_the_same_in_a_new_process(sample_tokenizer):
    command = [sys.executable, "-c", FINGERPRINTS, sample_tokenizer]
    first, second = (subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split() for _ in range(2))
    assert first == second and len(set(first)) == 9


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("form", [None, "arrow", "numpy", "pandas"])
def test_a_mapper_is_right_in_any_format(tok, dataset, form, batched):
    source = dataset if form in (None, "arrow") else dataset.select(range(22))
    result = source.with_format(form).map(Mapper(tok), batched=batched, batch_size=2, writer_batch_size=2)
    assert result.to_dict() == expected(tok, source)
    assert result.format["type"] == form
    assert {name: result.features[name] for name in TOKEN_FEATURES} == TOKEN_FEATURES
    assert result.features["kind"] == FEATURES["kind"]


def test_a_mapper_in_several_processes(tok, on_disk):
    result = on_disk.with_format("arrow").map(Mapper(tok), batched=True, num_proc=2)
    assert result.to_dict() == expected(tok, on_disk)


def test_a_first_batch_of_nulls_does_not_settle_the_types(tok):
    source = Dataset.from_dict({"text": [None, None, "a"]})
    result = source.map(Mapper(tok), batched=True, batch_size=2, remove_columns=["text"])
    assert result.features == TOKEN_FEATURES and result["token_ends"][:] == [None, None, [1]]


@pytest.mark.parametrize("form", [None, "arrow"])
def test_a_mapper_makes_windows(tok, dataset, form):
    mapper = Mapper(tok, **WINDOWS)
    result = dataset.with_format(form).map(mapper, batched=True, batch_size=5, with_indices=True)
    assert result.to_dict() == tokenize_dataset(dataset, tok, **WINDOWS).to_dict()
    assert result.features == mapper.features(FEATURES, with_indices=True)


def test_windows_in_the_python_format(tok, dataset):
    mapper = Mapper(tok, **WINDOWS)
    bare = dataset.map(mapper, batched=True, remove_columns=dataset.column_names)
    assert bare.to_dict() == build_rows(tok, TEXTS, **WINDOWS)
    streamed = list(dataset.to_iterable_dataset().map(mapper, batched=True, batch_size=5))
    assert [row["input_ids"] for row in streamed] == bare["input_ids"][:]
    assert streamed[3]["text"] == TEXTS[2]
    with pytest.raises(ConfigError, match="batched=True"):
        dataset.map(mapper)


def test_a_mapper_inside_the_callers_own_function(tok, dataset):
    mapper, dataset = Mapper(tok, offsets=None), dataset.select(range(22))

    def shout(batch):
        batch["text"] = [(text or "").upper() for text in batch["text"]]
        made = mapper(batch)
        made["input_ids"][0] = [7]
        return made

    assert dataset.map(shout, batched=True)["input_ids"][:3] == [[7], [], tok.encode(TEXTS[2].upper(), int)]
    for merge in (dict, lambda made: {**made}, lambda made: {} | made, lambda made: made.copy() | made):
        result = dataset.map(
            lambda batch, to=merge: {"json": list(map(json.dumps, to(mapper(batch))["input_ids"]))}, batched=True
        )
        assert list(map(json.loads, result["json"])) == expected(tok, dataset)["input_ids"]
    assert mapper({"text": "a b"}) == {"input_ids": tok.encode("a b", int)}


def test_map_makes_no_lists_of_tokens_that_nobody_looks_at(tok, dataset, monkeypatch):
    dataset = dataset.select(range(22))
    monkeypatch.delattr(python_values, "to_python")
    assert dataset.map(Mapper(tok), batched=True).to_dict() == expected(tok, dataset)


def test_a_mapper_takes_bare_arrow(tok, dataset):
    table = dataset.data.table.replace_schema_metadata()
    mapper = Mapper(tok, append_eos=True)
    wanted = expected(tok, dataset, append_eos=True)
    assert mapper(table).to_pydict() == mapper(table.to_batches()[0]).to_pydict() == wanted
    assert mapper(table.to_reader(3)).read_all() == mapper(table)
    assert mapper(table[:0]).schema == mapper(table).schema
    assert Mapper(tok, keep=[], offsets="none")(table).schema == pa.schema({"input_ids": pa.list_(pa.int32())})
    assert mapper(mapper(table)) == mapper(table)


def test_bare_arrow_does_not_load_datasets_or_beam(sample_tokenizer):
    code = (
        "import sys, pyarrow as pa, tokenmill\n"
        "tokenmill.Mapper(tokenmill.load(sys.argv[1]))(pa.table({'text': ['a']}))\n"
        "assert not {'datasets', 'apache_beam'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, sample_tokenizer], check=True)


def streams_of(dataset):
    rows = list(dataset)
    return {
        "arrow": dataset.to_iterable_dataset(num_shards=2),
        "python": IterableDataset.from_generator(lambda: iter(rows), FEATURES),
        "untyped": IterableDataset.from_generator(lambda: iter(rows)),
        "mapped": dataset.to_iterable_dataset().map(lambda row: row),
    }


@pytest.mark.parametrize("options", [{}, WINDOWS, {"pack": 8}, {"max_length": 9, "pad": True, "pad_token": END}])
@pytest.mark.parametrize("source", ["arrow", "python", "untyped", "mapped"])
def test_a_stream_gives_the_rows_of_the_dataset(tok, dataset, source, options):
    dataset = dataset.select(range(22)) if "pack" in options else dataset
    whole = tokenize_dataset(dataset, tok, **options)
    stream = tokenize_dataset(streams_of(dataset)[source], tok, **options)
    assert list(stream) == list(stream) == list(whole)
    assert stream.features == (whole.features if source in ("arrow", "python") else None)
    assert [row for table in stream.with_format("arrow").iter(5) for row in table.to_pylist()] == list(whole)


def test_a_stream_keeps_its_format_shards_and_laziness(tok, dataset):
    stream = tokenize_dataset(dataset.to_iterable_dataset(num_shards=3).with_format("numpy"), tok)
    assert isinstance(next(iter(stream.skip(3)))["input_ids"], np.ndarray)
    shards = [stream.shard(3, index).with_format(None) for index in range(stream.num_shards)]
    assert [row for shard in shards for row in shard] == list(tokenize_dataset(dataset, tok))
    shuffled = stream.with_format(None).shuffle(seed=1, buffer_size=4)
    assert sorted(str(row["text"]) for row in shuffled) == sorted(map(str, TEXTS))

    def endless():
        while True:
            yield {"text": "a"}

    assert len(list(tokenize_dataset(IterableDataset.from_generator(endless), tok, pack=4).take(3))) == 3


def test_columns_that_come_and_go_in_a_stream(tok):
    rows = [{"text": "a"}] * 5 + [{"text": "a", "url": "u"}] + [{"text": "a"}] * 6
    packed = tokenize_dataset(IterableDataset.from_generator(lambda: iter(rows)), tok, pack=100)
    assert next(iter(packed))["url"] == [row.get("url") for row in rows]


@pytest.mark.parametrize("form", [None, "arrow"])
@pytest.mark.parametrize("options", [{}, WINDOWS, {"pack": 16}], ids=["plain", "windows", "packed"])
@pytest.mark.parametrize("source", ["arrow", "python"])
def test_a_stream_resumes_from_any_checkpoint(tok, dataset, source, options, form):
    def new_stream():
        stream = tokenize_dataset(streams_of(dataset.select(range(13)))[source], tok, **options)
        return stream.with_format(form) if form else stream

    stream = new_stream()
    rows, states = zip(*((row, stream.state_dict()) for row in stream), strict=True)
    resumed = new_stream()
    for done, state in enumerate(states, 1):
        resumed.load_state_dict(state)
        assert tuple(resumed) == rows[done:], done


def test_wrong_calls_are_refused_at_once(tok, dataset):
    with pytest.raises(ConfigError, match="no column is named 'body'"):
        tokenize_dataset(dataset.to_iterable_dataset(), tok, text_column="body")
    with pytest.raises(ConfigError, match="call Mapper"):
        tokenize_dataset(pa.table({"text": ["a"]}), tok)
    with pytest.raises(ConfigError, match=r"tokenmill\.load"):
        Mapper(len)
    with pytest.raises(ConfigError, match="input_columns"):
        dataset.map(Mapper(tok), batched=True, input_columns="text")


@pytest.mark.parametrize("kind", [pa.int32(), pa.int8()], ids=str)
def test_long_columns_become_the_same_python_lists(kind):
    limits = np.iinfo(str(kind))
    rows = [[1, 0] * 9000, [], [5, -100], [limits.max, 2], [limits.min], [min(2**18, limits.max)], [126]]
    assert list(to_python(pa.array([[9], *rows], pa.list_(kind))[1:])) == rows


def test_an_empty_batch_may_come_with_its_indices(sample_tokenizer):
    empty = pa.table({"text": pa.array([], pa.string())})
    assert tokenmill.Mapper(tokenmill.load(sample_tokenizer))(empty, []).num_rows == 0


@pytest.fixture
def tokenized(tok):
    """With the kinds of column that datasets have of their own under a tokenizer's names."""
    own = {"text": ["the mill"], "tokens": [["the", "mill"]], "spans": [[{"start": 4, "end": 8, "label": "A"}]]}
    options = {"span_column": "spans", "labels": ["A"], "word_ids": True, "attention_mask": True}
    return tokenize_dataset(Dataset.from_dict(own), tok, **options).add_column("url", ["u"])


@pytest.mark.parametrize(
    "again",
    [
        lambda data, tok, **options: tokenize_dataset(data, tok, **options),
        lambda data, tok, **options: tokenize_dataset(data.to_iterable_dataset(), tok, **options),
        lambda data, tok, **options: data.map(Mapper(tok, **options)),
        lambda data, tok, **options: data.map(Mapper(tok, **options), batched=True),
        lambda data, tok, **options: data.with_format("arrow").map(Mapper(tok, **options), batched=True),
    ],
)
def test_tokenizing_again_leaves_no_column_about_the_old_tokens(tok, tokenized, again):
    def columns(data, tokenizer, **options):
        return set(next(iter(again(data, tokenizer, **options).with_format(None)))) - {"text", "spans", "url"}

    assert columns(tokenized, tok, offsets=None) == {"tokens", "input_ids"}
    assert columns(tokenized, tok, offsets=None, keep=["word_ids"]) == {"word_ids", "input_ids"}
    words = tokenmill.load("whitespace")
    assert columns(tokenized, words) == {"token_starts", "token_ends", "tokens"}
    split = tokenize_dataset(tokenized.select_columns("text"), words).add_column("labels", [1])
    assert columns(split, tok, offsets=None) == {"labels", "input_ids"}


def test_an_extra_column_is_tokenized_again_only_if_named(tok):
    extra = {"extra_columns": {"title": {}}}
    once = tokenize_dataset(Dataset.from_dict({"text": ["a"], "title": ["b"]}), tok, **extra)
    names = tokenize_dataset(once, tok, offsets=None, **extra).column_names
    assert names == ["text", "title", "input_ids", "title_input_ids"]
    assert "title_token_starts" in tokenize_dataset(once, tok, offsets=None).column_names


def test_old_token_columns_that_map_would_merge_back_are_refused(tok, tokenized):
    mapper = Mapper(tok, word_ids=True)
    for source in (tokenized.with_format("numpy"), tokenized.to_iterable_dataset()):
        with pytest.raises(ConfigError, match=r"remove_columns\(\['attention_mask', 'labels'\]\)"):
            list(source.map(mapper, batched=True))


def test_a_cache_file_that_ends_early_is_made_again(tok, on_disk):
    path = tokenize_dataset(on_disk, tok, **WINDOWS).cache_files[0]["filename"]
    with pa.OSFile(path) as file:
        pa.ipc.open_stream(file).read_next_batch()
        os.truncate(path, file.tell())
    assert tokenize_dataset(on_disk, tok, **WINDOWS)["input_ids"][:] == build_rows(tok, TEXTS, **WINDOWS)["input_ids"]


@pytest.mark.parametrize("source", ["memory", "disk", "processes", "stream"])
def test_bad_records_are_skipped_and_reported(sample_tokenizer, dataset, on_disk, source, caplog):
    data = {"memory": dataset, "stream": dataset.to_iterable_dataset()}.get(source, on_disk)
    options = {"tokenizer_option": {"max_text_bytes": 35}, "num_proc": 2 if source == "processes" else None}
    bad = [row for row, text in enumerate(TEXTS) if text is None or len(text.encode()) > 35]
    for _ in range(2):  # the second time from the cache
        seen = {}
        result = tokenize_dataset(data, sample_tokenizer, on_error=seen.__setitem__, **options)
        assert [row["text"] for row in result] == [text for row, text in enumerate(TEXTS) if row not in bad]
        assert list(seen) == bad and len(bad) > 1 and seen[22] == "'text' is null"
    list(tokenize_dataset(data, sample_tokenizer, on_error="skip", **options))
    assert f"skipped row {bad[0]} " in caplog.text and f"{len(bad)} bad records were skipped" in caplog.text
    with pytest.raises(InputError, match=f"row {bad[0]} "):
        list(tokenize_dataset(data, sample_tokenizer, **options))


def test_text_that_spells_a_special_token_gets_a_note(tok, caplog):
    data = Dataset.from_dict({"text": [f"a{END}", "b"]})
    for call in (
        lambda: tokenize_dataset(data, tok),
        lambda: next(iter(tokenize_dataset(data.to_iterable_dataset(), tok))),
        lambda: data.map(Mapper(tok)),
    ):
        caplog.clear()
        call()
        assert caplog.text.count("were kept as text; match_special_tokens=True") == 1


@pytest.mark.parametrize("options", [{}, WINDOWS, {"pack": 8}])
def test_the_public_fallback_gives_the_same_rows(tok, dataset, options, monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    wanted = tokenize_dataset(dataset, tok, on_error="skip", **options)
    monkeypatch.setattr(streaming, "PRIVATE", ("_gone",))
    for source in (dataset.to_iterable_dataset(), dataset):
        result = tokenize_dataset(source, tok, on_error="skip", **options)
        assert (list(result), result.features) == (list(wanted), wanted.features)
        monkeypatch.setattr(stored, "PRIVATE", ("_gone",))


def every_way(data, tok, **options):
    """The rows from each way of calling."""
    mapper = Mapper(tok, input_features=data.features, **options)
    stream = data.to_iterable_dataset()
    yield from (list(tokenize_dataset(source, tok, **options)) for source in (data, stream))
    yield from (list(source.map(mapper, batched=True)) for source in (data, stream))
    yield mapper(data.data.table).to_pylist()


def test_nested_columns_and_dropped_rows_in_every_way(tok):
    data = Dataset.from_dict({"pair": [{"en": text} for text in ("a", "a b c", "b")], "id": [0, 1, 2]})
    for rows in every_way(data, tok, text_column="pair.en", min_length=2):
        assert [(row["id"], row["input_ids"]) for row in rows] == [(1, tok.encode("a b c", int))]


def test_the_names_of_a_class_label_decide_a_spans_tag(tok):
    span = {"start": Value("int32"), "end": Value("int32"), "label": ClassLabel(names=["LOC", "PER"])}
    features = Features({"text": Value("string"), "spans": List(span)})
    data = Dataset.from_dict({"text": ["a"], "spans": [[{"start": 0, "end": 1, "label": "PER"}]]}, features)
    options = {"span_column": "spans", "labels": ["PER", "LOC"]}
    for rows in (*every_way(data, tok, **options), data.map(Mapper(tok, **options))):
        assert rows[0]["labels"] == [1]
    with pytest.raises(ConfigError, match="input_features"):
        list(data.to_iterable_dataset().map(Mapper(tok, **options)))


@pytest.mark.parametrize("labels_first", [False, True])
def test_old_labels_never_stand_beside_new_ids(tok, labels_first):
    columns = {"text": ["a b"], "input_ids": [[5] * 15], "labels": [[1] * 15]}
    data = Dataset.from_dict(dict(reversed(columns.items())) if labels_first else columns)
    stream, untyped = data.to_iterable_dataset(), IterableDataset.from_generator(lambda: iter(data.to_list()))
    calls = [lambda source=source: tokenize_dataset(source, tok) for source in (data, stream, untyped)]
    for call in (*calls, lambda: data.map(Mapper(tok)), lambda: data.map(Mapper(tok), batched=True)):
        if labels_first:
            with pytest.raises(ConfigError, match="one item for each of the old input_ids"):
                list(call())
        else:
            assert "labels" not in next(iter(call()))
    with pytest.raises(ConfigError, match=r"remove_columns\(\['labels'\]\)"):
        list(stream.map(Mapper(tok), batched=True))


@pytest.mark.parametrize("options", [{}, WINDOWS, {"pack": 8}])
def test_string_views_and_categoricals(tok, options):
    plain = pa.table({"text": TEXTS[2:22], "kind": ["a", None] * 10, "tags": [["x"]] * 20})
    views = plain.cast(
        pa.schema({"text": pa.string_view(), "kind": pa.string_view(), "tags": pa.list_(pa.string_view())})
    )
    coded = pa.table({name: views[name].dictionary_encode() for name in ("text", "kind")} | {"tags": views["tags"]})
    wanted = list(tokenize_dataset(Dataset(plain), tok, **options))
    for table in (views, coded):
        assert build_rows(tok, dict(zip(table.schema.names, table.columns, strict=True)), **options) == build_rows(
            tok, plain.to_pydict(), **options
        )
        if "pack" not in options:
            assert Mapper(tok, **options)(table).to_pylist() == Mapper(tok, **options)(plain).to_pylist()
    for source in (Dataset(views), Dataset(views).to_iterable_dataset()):
        assert list(tokenize_dataset(source, tok, on_error="skip", **options)) == wanted


def test_chats_from_python_reach_the_template_as_they_are(tok, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ m | length }}" + END + "{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    records = [{"chat": turns, "id": 0}, {"chat": [turns[0] | {"name": "n"}, turns[1]], "id": 1}]
    options = {"chat_column": "chat", "chat_template": str(template), "loss_on": "all"}
    stream = IterableDataset.from_generator(lambda: iter(records))
    mapper = Mapper(tok, **options)
    for rows in (tokenize_dataset(stream, tok, **options), stream.map(mapper), stream.map(mapper, batched=True)):
        texts = [(row["id"], tok.decode(row["input_ids"], skip_special_tokens=False)) for row in rows]
        assert texts == [(n, f"user: a{2 + n}{END}assistant: b2{END}") for n in range(2)]
