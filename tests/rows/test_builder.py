import dataclasses
import pickle
import random
import string

import pyarrow as pa
import pytest
from support.examples import END, build_rows, run_builder

import tokenmill
from tokenmill.errors import ConfigError, InputError, TokenmillError
from tokenmill.rows import cuts, text_draft
from tokenmill.rows import run as run_module
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.kind import COLUMNS
from tokenmill.rows.options import ExampleOptions
from tokenmill.vocab.vocab import Vocab

GPT2, BERT, ROBERTA = "openai-community/gpt2", "google-bert/bert-base-uncased", "FacebookAI/roberta-base"


def test_plain_rows_are_the_tokenizers_own_buffers(tok, monkeypatch):
    batch = pa.record_batch({"text": ["the mill wheel", "", "turns"]})
    encoded = tok.encode_arrow(batch["text"])
    monkeypatch.setattr(type(tok), "encode_arrow", lambda *args, **kwargs: encoded)
    (rows,) = ExampleBuilder(tok).start().process(batch)
    assert rows == encoded
    for name in rows.schema.names:
        assert rows[name].values.buffers()[1].address == encoded[name].values.buffers()[1].address


def test_eos_keeps_bos_and_is_not_doubled(model):
    for options in ({"append_eos": True}, {"append_eos": True, "prepend_bos": True}):
        rows = build_rows(model(ROBERTA), ["red", ""], **options)
        assert rows["input_ids"] == [[0, 2050, 2], [0, 2]]
        assert rows["token_starts"][0] == [0, 0, 0] and rows["token_ends"][0] == [0, 3, 0]
    bare = build_rows(model(ROBERTA), ["red"], add_special_tokens=False, append_eos=True)
    assert bare["input_ids"] == [[2050, 2]]


def test_an_unknown_eos_is_refused_until_it_is_named(model):
    with pytest.raises(ConfigError, match="--eos-token"):
        ExampleBuilder(model(BERT), ExampleOptions(append_eos=True))
    with pytest.raises(ConfigError, match="'</s>' is not in the vocabulary"):
        ExampleBuilder(model(BERT), ExampleOptions(pack=8, eos_token="</s>"))
    assert build_rows(model(BERT), ["red"], append_eos=True, eos_token="[SEP]")["input_ids"] == [[101, 2417, 102]]


def test_truncation_keeps_the_eos(tok):
    rows, counts = run_builder(tok, ["one two three four five"], max_length=3, append_eos=True)
    ids = tok.encode("one two three four five", int)
    assert rows["input_ids"].to_pylist() == [[*ids[:2], tok.eos_id]]
    assert counts.truncated == len(ids) - 2


def test_no_window_is_lost(model):
    text = " ".join(string.ascii_lowercase[:20])
    ids = model(GPT2).encode(text, int)
    rows = build_rows(model(GPT2), [text], max_length=8, overlap=2)
    assert rows["input_ids"] == [ids[0:8], ids[6:14], ids[12:20]]
    assert rows["window"] == [0, 1, 2]
    assert [starts[0] for starts in rows["token_starts"]] == [0, 11, 23]


def test_high_ids_keep_their_value(model):
    tokenizer = model("FacebookAI/xlm-roberta-base")
    assert build_rows(tokenizer, ["Quality"], pack=8)["input_ids"] == [[0, 124604, 2]]
    assert ExampleBuilder(tokenizer).max_id == 250001


def slow_rows(ids, end, max_length, overlap, pad):
    room = max_length - 1
    runs = [ids[:room]]
    while overlap is not None and (len(runs) - 1) * (room - overlap) + room < len(ids):
        runs.append(ids[len(runs) * (room - overlap) :][:room])
    return [[*run, end] + [end] * (room - len(run) if pad else 0) for run in runs]


@pytest.mark.parametrize("seed", range(25))
def test_rows_and_counts_do_not_depend_on_batches_or_pieces(tok, monkeypatch, seed):
    rng = random.Random(seed)
    texts = [rng.choice([None, "", "".join(rng.choices("ab é磨", k=rng.randrange(40)))]) for _ in range(30)]
    max_length, pad = rng.randint(2, 12), rng.random() < 0.5
    overlap = rng.choice([None, rng.randrange(max_length - 1)])
    options = {"max_length": max_length, "overlap": overlap, "append_eos": True, "tokens": True}
    options |= {"pad": True, "pad_token": END} if pad else {}
    whole, counts = run_builder(tok, texts, **options)
    expected = [
        [None] if text is None else slow_rows(tok.encode(text, int), tok.eos_id, max_length, overlap, pad)
        for text in texts
    ]
    assert whole["input_ids"].to_pylist() == [row for rows in expected for row in rows]
    assert whole["tokens"].to_pylist() == [row and tok.vocab.to_tokens(row) for rows in expected for row in rows]
    assert counts.made == sum(len(tok.encode(text or "")) for text in texts)
    assert counts.written == sum(len(row or ()) for rows in expected for row in rows)
    monkeypatch.setattr(run_module, "_PIECE_TOKENS", rng.randint(1, 30))
    assert run_builder(tok, texts, batch_rows=rng.randint(1, 9), **options) == (whole, counts)


def test_padding_comes_out_in_bounded_pieces(tok):
    builder = ExampleBuilder.from_keywords(tok, max_length=2**16, pad=True, pad_token=END, offsets="none")
    sizes = [rows.num_rows for rows in builder.start().process(pa.record_batch({"text": ["a"] * 200}))]
    assert sum(sizes) == 200 and max(sizes) * 2**16 <= 2**22


def test_the_balance_notices_a_lost_window(tok, monkeypatch):
    def without_the_last(*args):
        found = cuts.cut(*args)
        return found._replace(**{name: part[..., :-1] for name, part in list(found._asdict().items())[:4]})

    monkeypatch.setattr(text_draft, "cut", without_the_last)
    with pytest.raises(TokenmillError, match="do not balance"):
        run_builder(tok, ["one two three four five six"], max_length=4, overlap=1)


def test_bad_records_are_named_and_their_neighbours_kept(sample_tokenizer):
    limited = tokenmill.load(sample_tokenizer, max_text_bytes=10)
    texts = ["a", "x" * 11, "b", "c", "y" * 50, "d"]
    rejects = {}
    rows, counts = run_builder(limited, {"text": texts, "id": range(6)}, batch_rows=3, rejects=rejects)
    assert rows["id"].to_pylist() == [0, 2, 3, 5]
    assert list(rejects) == [1, 4] and rejects[4].startswith("a text of 50 bytes")
    assert (counts.documents, counts.made) == (4, 4)
    with pytest.raises(InputError, match=r"row 3 \(counting from 0\): a text of 50 bytes"):
        run_builder(limited, ["a", "b", "c", "y" * 50], batch_rows=2)


def test_a_pair_that_cannot_fit_is_a_bad_record(tok):
    rejects = {}
    columns = {"text": ["a", "q" * 20, "a", None], "b": ["z" * 20, "z", None, "z"]}
    rows, _ = run_builder(tok, columns, pair_column="b", max_length=8, overlap=2, rejects=rejects)
    assert "the first text has 20 tokens" in rejects[1]
    assert (rejects[2], rejects[3]) == ("'b' is null", "'text' is null")
    assert rows["window"].to_pylist() == [0, 1, 2, 3]


def test_special_text_is_counted(tok):
    rows, counts = run_builder(tok, [f"a{END}b", "plain"])
    assert counts.special_text == 1
    assert tok.eos_id not in rows["input_ids"][0].as_py()


def test_each_text_in_a_list_is_an_example(tok, monkeypatch):
    monkeypatch.setattr(run_module, "_PIECE_TOKENS", 2)
    nested = [[["a b c", None], []], None, [[""], None, ["d"]]]
    rows = build_rows(tok, {"text": nested}, append_eos=True, max_length=3)
    a, b, d, end = *tok.encode("a b", int), *tok.encode("d", int), tok.eos_id
    assert rows["input_ids"] == [[[[a, b, end], None], []], None, [[[end]], None, [[d, end]]]]
    with pytest.raises(ConfigError, match="pack needs one text in each record"):
        run_builder(tok, {"text": nested}, pack=4)


@pytest.mark.parametrize("kind", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())], ids=str)
def test_any_string_type_will_do(tok, kind):
    texts = ["the mill", None, "turns slowly on"]
    options = {"max_length": 3, "overlap": 1}
    assert build_rows(tok, {"text": pa.array(texts, kind)}, **options) == build_rows(tok, texts, **options)


def test_a_tokenizer_without_ids_gives_tokens():
    words = tokenmill.create("whitespace")
    rows = build_rows(words, ["a bb c", "d"], pack=4, eos_token="</s>", pad=True, pad_token="_")
    assert rows["tokens"] == [["a", "bb", "c", "</s>"], ["d", "</s>", "_", "_"]]
    assert "input_ids" not in rows
    with pytest.raises(ConfigError, match="ids alone"):
        ExampleBuilder(words, ids_only=True)


def test_a_vocabulary_gives_ids_and_markers(tmp_path, tok):
    path = tmp_path / "vocab.json"
    Vocab(["a", "bb"], eos_token="</s>").save(path)
    words = tokenmill.create("whitespace")
    assert build_rows(words, ["bb zz a"], vocab=path, append_eos=True, offsets=None) == {"input_ids": [[1, 2, 0, 3]]}
    before = ExampleBuilder.from_keywords(words, vocab=path)
    Vocab(["bb", "a"], unk_token=None).save(path)
    assert ExampleBuilder.from_keywords(words, vocab=path).fingerprint != before.fingerprint
    rejects = {}
    assert build_rows(words, ["a", "zz", "bb"], vocab=path, rejects=rejects)["input_ids"] == [[1], [0]]
    assert list(rejects) == [1] and "zz" in rejects[1]
    with pytest.raises(ConfigError, match="has its own"):
        ExampleBuilder.from_keywords(tok, vocab=path)


def test_integer_lists_pass_through_the_same_options():
    vocabulary = tokenmill.create("mt3_vocab", 10)
    rejects = {}
    rows = build_rows(vocabulary, {"text": [[0, 9], [10], [4]]}, pack=4, rejects=rejects)
    assert rows == {"input_ids": [[3, 12, 1, 7], [1]], "document_lengths": [[3, 1], [1]]}
    assert list(rejects) == [1]
    with pytest.raises(ConfigError, match="takes integers"):
        ExampleBuilder.from_keywords(vocabulary, offsets="char")


def test_extra_columns_have_their_own_tokenizer_and_options(tok):
    extra = {"target": {"tokenizer": "whitespace", "max_length": 3, "eos_token": "</s>"}, "title": None}
    columns = {"text": ["the mill"], "target": ["die alte Mühle"], "title": ["a"]}
    rows, counts = run_builder(tok, columns, extra_columns=extra, append_eos=True)
    rows = rows.to_pylist()[0]
    assert rows["input_ids"] == [*tok.encode("the mill", int), tok.eos_id]
    assert (rows["target_tokens"], rows["target_token_ends"]) == (["die", "alte", "</s>"], [3, 8, 0])
    assert rows["title_input_ids"] == [*tok.encode("a", int), tok.eos_id]
    assert (counts.written, counts.written_extra, counts.truncated) == (len(rows["input_ids"]), 5, 1)


def test_ids_only_leaves_out_what_is_only_implied(tok):
    schema = pa.schema({"text": pa.string()})
    for options in (ExampleOptions(pack=4), ExampleOptions(max_length=4, overlap=1, pad=True, pad_token=END)):
        assert ExampleBuilder(tok, options, ids_only=True).schema(schema).names == ["input_ids"]


def test_the_fingerprint_follows_every_option_and_survives_pickling(tok):
    switches = COLUMNS - {"offsets"} | {"add_special_tokens", "prepend_bos", "append_eos"}
    base = {"max_length": 9, "pad": True, "pad_token": END}
    changes = [
        *({field.name: not field.default} for field in dataclasses.fields(ExampleOptions) if field.name in switches),
        *({}, {"offsets": "byte"}, {"max_length": 10}, {"overlap": 0}, {"pack": 9}, {"pad_token": "a"}),
        *({"text_column": "body"}, {"keep": []}, {"extra_columns": {"b": None}}, {"extra_columns": {"c": None}}),
    ]
    builders = [ExampleBuilder.from_keywords(tok, **base | change) for change in changes]
    assert len({builder.fingerprint for builder in builders}) == len(changes)
    assert all(pickle.loads(pickle.dumps(builder)).fingerprint == builder.fingerprint for builder in builders)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overlap": 0}, "overlap needs max_length"),
        ({"max_length": 0}, "max_length must be a whole number"),
        ({"max_length": "nine"}, "max_length has the wrong type"),
        ({"max_length": 4, "overlap": 4}, "must be less than max_length"),
        ({"max_length": 4, "overlap": 3, "append_eos": True}, "it must be at least 5"),
        ({"max_length": 4, "overlap": 1, "pack": 4}, "pack cannot be used with overlap"),
        ({"pad": True}, "pad needs max_length or pack"),
        ({"pad": True, "max_length": 4}, "--pad-token"),
        ({"eos_token": END}, "no effect without append_eos"),
        ({"drop_remainder": True}, "needs pack"),
        ({"offsets": "word"}, "one of auto, char, byte, none"),
        ({"max_lenght": 4}, "did you mean 'max_length'"),
        ({"span_column": "id"}, "span_column needs labels"),
        ({"span_column": "id", "labels": ["A"]}, "must hold objects with the fields start, end, label"),
        ({"answer_column": "id", "offsets": "byte"}, "count characters"),
        ({"text_column": "body"}, r"no column is named 'body'; the columns are \['text', 'id', 'tokens'\]"),
        ({"text_column": "id"}, "column 'id' cannot be tokenized"),
        ({"tokens": True}, r"\['tokens'\] cannot be kept"),
        ({"extra_columns": {"id": {"pack": 4}}}, "cannot have its own pack"),
    ],
)
def test_what_cannot_work_is_refused_before_any_data(tok, options, message):
    schema = pa.schema({"text": pa.string(), "id": pa.int64(), "tokens": pa.int64()})
    with pytest.raises(ConfigError, match=message):
        ExampleBuilder.from_keywords(tok, **options).schema(schema)


@pytest.mark.parametrize("options", [{}, {"max_length": 5}, {"pack": 64}, {"pair_column": "b"}])
def test_a_marker_that_the_text_spells_is_not_doubled(hub_folder, model, options):
    matching = tokenmill.load(hub_folder(ROBERTA), match_special_tokens=True)
    bare = ["hi", "hi there you all", "", "a"]
    spelled = ["<s>hi</s>", "<s>hi there you all</s>", "<s></s>", "a</s>"]
    rows = build_rows(matching, {"text": spelled, "b": [text + "</s>" for text in bare]}, keep=[], **options)
    assert rows["input_ids"] == build_rows(matching, {"text": bare, "b": bare}, keep=[], **options)["input_ids"]
    assert "markers are not doubled" in ExampleBuilder.from_keywords(matching, **options).kind.identity()


def test_a_models_own_sides_are_followed(sample_tokenizer, tok, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes(sample_tokenizer.read_bytes())
    (tmp_path / "tokenizer_config.json").write_text('{"padding_side": "left", "truncation_side": "left"}')
    left, texts, options = tokenmill.load(tmp_path), ["a", "a b c d"], {"max_length": 3, "pad": True, "pad_token": END}
    sides = ("padding_side", "truncation_side")
    assert build_rows(left, texts, **options) == build_rows(tok, texts, **options, **dict.fromkeys(sides, "left"))
    assert build_rows(tok, texts, **options) == build_rows(left, texts, **options, **dict.fromkeys(sides, "right"))
    followed, right = (ExampleBuilder.from_keywords(left, **options, padding_side=side) for side in ("auto", "right"))
    assert followed.fingerprint != right.fingerprint


def test_token_kinds_tell_the_text_from_all_else():
    options = {"max_length": 4, "overlap": 1, "append_eos": True, "eos_token": "</s>", "pad": True, "pad_token": "_"}
    rows = build_rows(tokenmill.create("whitespace"), ["a b c d"], token_kinds=True, **options)
    assert rows["tokens"] == [["a", "b", "c", "</s>"], ["c", "d", "</s>", "_"]]
    assert rows["token_kinds"] == [[0, 0, 0, 4], [1, 0, 4, 2]]


def test_a_span_must_cover_its_own_text(tok):
    def spans(*triples):
        return [{"start": start, "end": end, "label": "A", "text": text} for start, end, text in triples]

    found = [spans((6, 7, "c"), (0, 2, "é磨"), (3, 5, None)), spans((0, 2, "é磨"), (4, 6, "ab")), spans((3, 4, "ab"))]
    for options in ({"span_column": "spans", "labels": ["A"]}, {"answer_column": "spans"}):
        rejects = {}
        run_builder(tok, {"text": ["é磨 ab c"] * 3, "spans": found}, rejects=rejects, **options)
        assert rejects[2] == "span (3, 4) covers 'a', but its text is 'ab'"
        assert list(rejects) == ([1, 2] if "labels" in options else [2])
