import random

import numpy as np
import pyarrow as pa
import pytest
from support.examples import END, build_rows, run_builder

from tokenmill.errors import ConfigError, InputError
from tokenmill.rows.predictions import spans_from_positions, spans_from_tags
from tokenmill.rows.spans import tag_names

BERT, GPT2 = "google-bert/bert-base-uncased", "openai-community/gpt2"
LABELS = ["PER", "LOC"]
TAGGING = {"span_column": "spans", "labels": LABELS}
TEXT = "Ada Quillfeather left Oslo 🦊"


def span(start, end, label="PER"):
    return {"start": start, "end": end, "label": label}


def named(rows, scheme="bio"):
    return [["-" if tag == -100 else tag_names(LABELS, scheme)[tag] for tag in row] for row in rows["labels"]]


def test_tags_follow_the_spans(model):
    columns = {"text": [TEXT, "nobody"], "spans": [[span(22, 26, "LOC"), span(0, 16)], None]}
    rows = build_rows(model(BERT), columns, tokens=True, **TAGGING)
    assert rows["tokens"][0] == [
        "[CLS]",
        "ada",
        "qui",
        "##ll",
        "##fe",
        "##ath",
        "##er",
        "left",
        "oslo",
        "[UNK]",
        "[SEP]",
    ]
    assert named(rows) == [["-", "B-PER", *["I-PER"] * 5, "O", "B-LOC", "O", "-"], ["-", "O", "-"]]
    rows = build_rows(model(BERT), columns, label_scheme="io", **TAGGING)
    assert named(rows, "io")[0] == ["-", *["PER"] * 6, "O", "LOC", "O", "-"]


def test_a_window_that_starts_inside_a_span_does_not_open_it_again(model):
    rows = build_rows(model(BERT), {"text": [TEXT], "spans": [[span(0, 16)]]}, max_length=6, overlap=1, **TAGGING)
    assert [row[1] for row in named(rows)] == ["B-PER", "I-PER", "O"]


def test_tokens_that_share_a_character_open_one_span(model):
    rows = build_rows(model(GPT2), {"text": ["a🦊b"], "spans": [[span(1, 2)]]}, **TAGGING)
    assert named(rows) == [["O", "B-PER", "I-PER", "I-PER", "O"]]


@pytest.mark.parametrize(
    "spans",
    [
        [{"start": [0, 22], "end": [3, 26], "label": ["PER", "LOC"]}],
        [[span(0, 3, 0), None, span(22, 26, 1)]],
        [[span(0.0, 3.0), span(22.0, 26.0, "LOC")]],
        [[[0, 3, 0], [22, 26, 1]]],
        [[["0", "3", "PER"], ["22", "26", "LOC"]]],
        ['[[0, 3, "PER"], [22, 26, "LOC"]]'],
    ],
    ids=["struct of lists", "numbered labels", "floats", "triples", "triples of text", "triples as JSON"],
)
def test_other_ways_to_store_spans(tok, spans):
    usual = build_rows(tok, {"text": [TEXT], "spans": [[span(0, 3), span(22, 26, "LOC")]]}, **TAGGING)
    assert build_rows(tok, {"text": [TEXT], "spans": spans}, **TAGGING) == usual


def test_wrong_spans_are_bad_records(tok):
    spans = [[span(0, 4)], [span(0, 3, "ORG")], [span(0, 2), span(1, 3)], [span(1, 1)], [span(None, 2)], [span(0, 3)]]
    rejects = {}
    rows = build_rows(tok, {"text": ["磨坊主"] * 6, "spans": spans, "id": range(6)}, rejects=rejects, **TAGGING)
    assert rows["id"] == [5]
    for row, words in enumerate(
        ["text of 3 characters", "'ORG' is not among", "overlap", "is empty", "lacks its start"]
    ):
        assert words in rejects[row]


def test_triples_as_datasets_loads_them_from_json(tok):
    items = pa.array(["0", "3", '"PER"'], pa.json_())
    spans = pa.ListArray.from_arrays([0, 1], pa.ListArray.from_arrays([0, 3], items))
    usual = build_rows(tok, {"text": [TEXT], "spans": [[span(0, 3)]]}, **TAGGING)
    assert build_rows(tok, {"text": [TEXT], "spans": spans}, **TAGGING) == usual


def test_an_unknown_scheme_is_not_taken_for_io():
    with pytest.raises(ConfigError, match="bio or io"):
        tag_names(LABELS, "BIO")


def test_wrong_triples_are_bad_records(tok):
    spans = ['[[0, 1, "PER"]]', "[[0, 1]]", "PER", None, "[]", '[[0, 99999999999999999999, "PER"]]']
    rejects = {}
    rows = build_rows(tok, {"text": ["a"] * 6, "spans": spans, "id": range(6)}, rejects=rejects, **TAGGING)
    assert rows["id"] == [0, 3, 4]
    assert "[start, end, label]" in rejects[1]


def test_a_span_with_no_token_of_its_own_is_counted(model):
    spans = [[span(0, 2), span(2, 4, "LOC")], [span(1, 2)]]
    _, counts = run_builder(model(BERT), {"text": ["oslo", "a b"], "spans": spans}, **TAGGING)
    assert counts.unplaced_spans == 2


def random_records(seed):
    rng = random.Random(seed)
    texts, spans = [], []
    for _ in range(40):
        words = rng.choices(["mill", "Quillfeather", "é", "磨坊", "of", "🦊"], k=rng.randint(1, 25))
        starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
        chosen = sorted(rng.sample(range(len(words)), rng.randint(0, min(len(words), 4))))
        texts.append(" ".join(words))
        spans.append([span(starts[word], starts[word + 1] - 1, rng.choice(LABELS)) for word in chosen])
    return texts, spans


@pytest.mark.parametrize("repo", [BERT, GPT2, "FacebookAI/roberta-base"])
def test_tags_map_back_to_the_spans(model, repo):
    texts, spans = random_records(0)
    rows, _ = run_builder(model(repo), {"text": texts, "spans": spans}, batch_rows=7, **TAGGING)
    assert spans_from_tags(rows, rows["labels"], LABELS, texts=texts).to_pylist() == spans
    matrix = np.full((len(texts), 200), 1)
    for row, tags in enumerate(rows["labels"].to_pylist()):
        matrix[row, : len(tags)] = np.where(np.equal(tags, -100), 3, tags)  # a model predicts for markers too
    assert spans_from_tags(rows, matrix, LABELS, texts=texts).to_pylist() == spans


def test_predicted_tags_need_not_be_well_formed(model):
    rows, _ = run_builder(model(BERT), ["a b c d", ""])
    assert spans_from_tags(rows, [[0, 2, 2, 4, 0, 0], [0, 0]], LABELS).to_pylist() == [
        [span(0, 3), span(4, 5, "LOC")],
        [],
    ]
    assert spans_from_tags(rows[1:], [[0, 0]], LABELS).to_pylist() == [[]]
    with pytest.raises(InputError, match="one tag for each token"):
        spans_from_tags(rows, [[0], [0, 0]], LABELS)
    with pytest.raises(InputError, match="tag id 5"):
        spans_from_tags(rows, [[0, 5, 0, 0, 0, 0], [0, 0]], LABELS)


@pytest.mark.parametrize("padding_side", ["right", "left"])
@pytest.mark.parametrize("repo", [BERT, "FacebookAI/roberta-base"])
def test_every_window_that_holds_the_answer_points_at_it(model, repo, padding_side):
    texts, spans = random_records(1)
    answers = [
        {"answer_start": [s["start"] for s in found], "text": [text[s["start"] : s["end"]] for s in found]}
        for text, found in zip(texts, spans, strict=True)
    ]
    columns = {"text": ["which mill?"] * len(texts), "context": texts, "answers": answers, "id": range(len(texts))}
    options = {"max_length": 24, "overlap": 8, "pad": True, "padding_side": padding_side, "keep": ["id", "context"]}
    rows, counts = run_builder(model(repo), columns, pair_column="context", answer_column="answers", **options)
    found = spans_from_positions(rows, rows["start_positions"], rows["end_positions"], texts=rows["context"])
    for row, back in zip(rows.to_pylist(), found.to_pylist(), strict=True):
        if back is None:
            assert row["start_positions"] == row["end_positions"] == row["attention_mask"].index(1)
        else:
            assert back == {bound: spans[row["id"]][0][bound] for bound in ("start", "end")}
    answered = rows["id"].filter(found.is_valid()).to_pylist()
    assert set(answered) == {record for record, chosen in enumerate(spans) if chosen}
    assert counts.unplaced_spans == 0


def test_an_answer_that_is_cut_off_is_counted_and_ignored(tok):
    columns = {"text": ["a b c d"] * 3, "answer": [{"start": 2, "end": 3}, {"start": 2, "end": 7}, None]}
    rows, counts = run_builder(tok, columns, answer_column="answer", max_length=3, pad=True, pad_token=END)
    assert rows["start_positions"].to_pylist() == rows["end_positions"].to_pylist() == [1, -100, -100]
    assert counts.unplaced_spans == 1


def test_an_answer_away_from_its_place_is_a_bad_record(tok):
    answers = [{"answer_start": [start], "text": ["mill"]} for start in (3, 2, 4, 99, -1)]
    rejects = {}
    columns = {"text": pa.array(["磨坊 mill"] * 5), "answers": answers}
    assert len(build_rows(tok, columns, answer_column="answers", rejects=rejects)["input_ids"]) == 1
    assert list(rejects) == [1, 2, 3, 4] and "not found at its answer_start" in rejects[1]
