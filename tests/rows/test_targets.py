"""Targets, prefixes and lengths, against transformers where it has a recipe."""

import random

import pytest
from support.examples import END, build_rows, run_builder

import tokenmill
from tokenmill.errors import ConfigError

WORDS = ["the", "mill", "unbelievably", "Straße", "river,", "12.5", "it's", "a", "(wheel)", "naïve"]


def pairs(count=50):
    rng = random.Random(1)
    return {name: [" ".join(rng.choices(WORDS, k=rng.randint(1, 9))) for _ in range(count)] for name in ("text", "de")}


@pytest.mark.parametrize("repo", ["google-t5/t5-small", "facebook/bart-base", "a small NLLB"])
def test_an_encoder_decoders_labels_are_those_of_transformers(hub_folder, repo, tmp_path):
    transformers = pytest.importorskip("transformers")
    languages = ("fra_Latn", "deu_Latn") if "NLLB" in repo else ()
    folder = tmp_path if languages else hub_folder(repo)
    if languages:
        vocab = ["<s>", "<pad>", "</s>", "<unk>", "▁", *sorted(set("".join(WORDS) + "translate:"))]
        transformers.NllbTokenizer({token: n for n, token in enumerate(vocab)}, []).save_pretrained(folder)
    tok = tokenmill.wrap(transformers.AutoTokenizer.from_pretrained(folder)) if languages else tokenmill.load(folder)
    codes = dict(zip(("src_lang", "tgt_lang"), languages, strict=False))
    theirs, data = transformers.AutoTokenizer.from_pretrained(folder, **codes), pairs()
    options = {"target_column": "de", "prefix": "translate: ", "max_length": 16, "max_target_length": 9, "pad": True}
    if languages:
        with pytest.raises(ConfigError, match="source_language and target_language"):
            build_rows(tok, data, **options)
    options |= dict(zip(("source_language", "target_language"), languages, strict=False))
    cut = {"truncation": True, "padding": "max_length"}
    expected = theirs(["translate: " + text for text in data["text"]], max_length=16, **cut)
    labels = theirs(text_target=data["de"], max_length=9, **cut)["input_ids"]
    labels = [[-100 if label == theirs.pad_token_id else label for label in row] for row in labels]
    assert build_rows(tok, data, **options) == {**expected, "labels": labels}


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("gap", [" ", "\n", "s"])
def test_a_completion_is_labelled_from_the_first_token_that_touches_it(tok, side, gap):
    data = pairs()
    data["text"] = [text + gap for text in data["text"]]
    options = {"target_column": "de", "max_length": 20, "truncation_side": side, "prefix": "é: ", "batch_rows": 7}
    rows, counts = run_builder(tok, data, **options)
    expected = []
    for prompt, completion in zip(data["text"], data["de"], strict=True):
        ids, spans = tok.encode_with_offsets("é: " + prompt + completion, int)
        labels = [token if end > len(prompt) + 3 else -100 for token, (_, end) in zip(ids, spans, strict=True)]
        ids, labels = ([*row, tok.eos_id][slice(20) if side == "right" else slice(-20, None)] for row in (ids, labels))
        if set(labels) != {-100}:
            expected.append({"input_ids": ids, "labels": labels, "attention_mask": [1] * len(ids)})
    assert rows.to_pylist() == expected
    assert counts.untrained == 50 - len(expected) and (counts.untrained > 0) == (side == "right")
    assert counts.trained == sum(label != -100 for row in expected for label in row["labels"])


def test_a_completion_has_one_bos_and_one_eos(sample_tokenizer):
    tok = tokenmill.load(sample_tokenizer, match_special_tokens=True)
    data = {"text": ["a", END + "a", "a"], "de": [" b", " b" + END, None]}
    rejects, end, (a, b) = {}, tok.eos_id, tok.encode("a b", int)
    options = {"prepend_bos": True, "bos_token": END, "max_length": 5, "pad": True, "pad_token": END}
    rows = build_rows(tok, data, target_column="de", rejects=rejects, **options)
    assert rows["input_ids"] == [[end, a, b, end, end]] * 2 and rows["labels"] == [[-100, -100, b, end, -100]] * 2
    assert rejects == {2: "'de' is null"}


@pytest.mark.parametrize("unit", ["char", "byte"])
def test_offsets_pass_over_a_prefix(tok, unit):
    rows = build_rows(tok, ["the mill", None], prefix="é: ", offsets=unit)
    assert rows["input_ids"] == [tok.encode("é: the mill", int), None]
    spans = zip(rows["token_starts"][0], rows["token_ends"][0], strict=True)
    assert "".join("the mill"[start:end] for start, end in spans) == "the mill"


@pytest.mark.parametrize("options", [{}, {"append_eos": True, "max_length": 9}, {"min_length": 12}])
def test_lengths_are_those_of_the_rows(tok, options):
    columns = {"text": [*pairs()["text"], None, ""], "id": range(52)}
    rows = build_rows(tok, columns, **options)
    lengths = [None if ids is None else len(ids) for ids in rows["input_ids"]]
    assert build_rows(tok, columns, lengths_only=True, **options) == {"token_count": lengths, "id": rows["id"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 2}, "use overlap"),
        ({"padding": True}, "use pad=True"),
        ({"remove_columns": ["a"]}, "use keep"),
        ({"return_length": True}, "use lengths_only"),
        ({"truncation": True}, "just set max_length"),
        ({"target_column": "de", "max_target_length": 4}, "when target_style is completion"),
        ({"target_column": "de", "target_style": "labels", "pack": 4}, "when target_style is labels"),
        ({"target_column": "de", "words_column": "w"}, "cannot be used with words_column"),
    ],
)
def test_a_wrong_option_is_answered_with_the_right_one(tok, options, message):
    with pytest.raises(ConfigError, match=message):
        tokenmill.ExampleBuilder.from_keywords(tok, **options)
