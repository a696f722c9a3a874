"""Words with tags give what transformers' token-classification recipe gives."""

import json
import random

import pyarrow as pa
import pytest
from datasets import ClassLabel, Dataset, Features, List, Value
from support.examples import build_rows, run_builder

import tokenmill
from tokenmill import Mapper, tokenize_dataset
from tokenmill.errors import ConfigError
from tokenmill.rows import word_cache
from tokenmill.rows.predictions import tags_by_word

BERT, ROBERTA, XLMR = "google-bert/bert-base-uncased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
WORDS = ["the", "Ada", "unbelievably", "Straße", "river,", "12.5", "磨坊", "🦊", "New York", "(", " x", "", "\u200b"]
NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
COLUMNS = {"words_column": "words", "tags_column": "tags"}


def tagged(count=60):
    rng = random.Random(0)
    words = [rng.choices(WORDS, k=rng.randint(1, 12)) for _ in range(count)]
    return {"words": words, "tags": [rng.choices(range(5), k=len(row)) for row in words]}


@pytest.mark.parametrize("repo", [BERT, ROBERTA, XLMR])
def test_ids_word_ids_and_labels_are_those_of_transformers(model, hub_folder, repo):
    transformers = pytest.importorskip("transformers")
    spaced = {"add_prefix_space": True} if repo == ROBERTA else {}
    data = tagged()
    theirs = transformers.AutoTokenizer.from_pretrained(hub_folder(repo), **spaced)(
        data["words"], is_split_into_words=True, truncation=True, max_length=20, padding="max_length"
    )
    word_ids = [[-1 if word is None else word for word in theirs.word_ids(row)] for row in range(len(data["words"]))]
    for every in (False, True):
        ours = build_rows(model(repo), data, **COLUMNS, labels=NAMES, label_all_tokens=every, max_length=20, pad=True)
        assert (ours["input_ids"], ours["word_ids"]) == (theirs["input_ids"], word_ids)
        for words, tags, labels in zip(word_ids, data["tags"], ours["labels"], strict=True):
            later = [tag + tag % 2 if every else -100 for tag in tags]
            pairs = zip([-1, *words], words, strict=False)
            assert labels == [-100 if now < 0 else later[now] if now == before else tags[now] for before, now in pairs]


def test_predictions_map_back_to_words(model):
    data = tagged()
    rows, counts = run_builder(model(BERT), data, **COLUMNS)
    expected = [
        [None if word in ("", "\u200b") else tag for word, tag in zip(*record, strict=True)]
        for record in zip(data["words"], data["tags"], strict=True)
    ]
    assert tags_by_word(rows, rows["labels"], words=data["words"]) == expected
    assert counts.unplaced_spans == sum(row.count(None) for row in expected)


def test_offsets_count_within_each_word(tok):
    rows = build_rows(tok, {"words": [["a", " b"], []]}, words_column="words", offsets="char")
    assert rows["input_ids"] == [tok.encode(" a b", int), []]
    assert (rows["token_starts"][0], rows["token_ends"][0]) == ([0, 0], [1, 2])
    bare = build_rows(tok, {"words": [["a", "b"]]}, words_column="words", space_words=False)
    assert bare["input_ids"] == [tok.encode("a", int) + tok.encode("b", int)]


def test_bad_records_give_their_cause(tok):
    data = {"words": [["a"], ["a", "b"], ["a"], None, [None]], "tags": [["I-PER"], ["O"], ["B-X"], [], ["O"]]}
    rejects = {}
    assert build_rows(tok, data, **COLUMNS, labels=NAMES, rejects=rejects)["labels"] == [[2]]
    assert rejects[1] == "there are 2 words but 1 tags" and rejects[2].startswith("the tag 'B-X' is not among")
    assert (rejects[3], rejects[4]) == ("'words' is null", "'words' holds a null")
    with pytest.raises(ConfigError, match="so far give --labels I-PER"):
        run_builder(tok, {name: values[:1] for name, values in data.items()}, **COLUMNS)
    with pytest.raises(ConfigError, match="a list with an item for each word"):
        Mapper(tok, words_column="words")(pa.table({"words": ["a b"]}))


def test_class_names_carry_through_and_decide(tok):
    features = Features({"words": List(Value("string")), "tags": List(ClassLabel(names=NAMES))})
    data = Dataset.from_dict({"words": [["a", "b"]], "tags": [[1, 3]]}, features)
    for source in (data, data.to_iterable_dataset()):
        result = tokenize_dataset(source, tok, **COLUMNS)
        assert result.features["labels"].feature.names == NAMES and next(iter(result))["labels"] == [1, 3]
        assert next(iter(tokenize_dataset(source, tok, **COLUMNS, labels=["B-LOC", "B-PER"])))["labels"] == [1, 0]
    assert data.map(Mapper(tok, **COLUMNS, labels=["B-LOC", "B-PER"]), batched=True)[0]["labels"] == [1, 0]
    assert data.map(Mapper(tok, **COLUMNS))[0]["labels"] == [1, 3]


def test_rows_do_not_depend_on_which_words_were_seen_before(sample_tokenizer, monkeypatch):
    limited, data = tokenmill.load(sample_tokenizer, max_text_bytes=11), tagged()
    options = {**COLUMNS, "tokens": True, "offsets": "char"}
    rejects = {}
    whole = build_rows(limited, data, rejects=rejects, **options)
    assert list(rejects) == [row for row, words in enumerate(data["words"]) if "unbelievably" in words]
    assert build_rows(limited, data, batch_rows=2, rejects={}, **options) == whole
    monkeypatch.setattr(word_cache, "_MOST_BYTES", 0)
    assert build_rows(limited, data, batch_rows=7, rejects={}, **options) == whole


def test_a_tokenizer_that_samples_cuts_each_word_anew(sample_tokenizer, tmp_path):
    model = json.loads(sample_tokenizer.read_bytes())
    model["model"]["dropout"] = 0.3
    (tmp_path / "dropout.json").write_text(json.dumps(model))
    rows = build_rows(tokenmill.load(tmp_path / "dropout.json"), {"words": [["there"]] * 200}, words_column="words")
    assert len(set(map(tuple, rows["input_ids"]))) > 1
