import json
import random

import pytest
from support.awkward import awkward_texts
from support.reading import damaged, json_lines, outcome, read, save

from tokenmill.errors import InputError
from tokenmill.formats.reading import blocks, json_array

RECORDS = [{"text": 'a ],[ "{ \\', "tags": ["x", "y"]}, {"text": "", "tags": []}, {"text": "水", "tags": None}]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_objects(tmp_path, indent):
    content = "\ufeff \n" + json.dumps(RECORDS, indent=indent).replace("\n", "\r\n") + "\r\n"
    result = read(save(tmp_path / "a.json", content), keep=("tags",), chunk_size="10")
    assert result.table.select(["text", "tags"]).to_pylist() == RECORDS


def test_json_lines_named_json_are_cut_like_any_others(tmp_path):
    result = read(save(tmp_path / "a.json", json_lines(*RECORDS)), chunk_size="30")
    assert result.texts == [record["text"] for record in RECORDS]
    assert len(result.plan.chunks) > 1


def test_empty_and_joined_arrays(tmp_path):
    assert read(save(tmp_path / "a.json", '[ ]\n[{"text": "a"}]\n[{"text": "b"}]')).texts == ["a", "b"]


def test_bad_elements_are_rejected_with_their_line(tmp_path):
    path = save(tmp_path / "a.json", '[{"text": "a"},\n7,\n{"text": nope},\n{"text": "b"}]')
    result = read(path, on_error="skip")
    assert result.texts == ["a", "b"]
    assert [(reject.line, reject.raw) for reject in result.rejects] == [(2, b"7"), (3, b'{"text": nope}')]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"text": "a"}, {"text": "b', "cut short"),
        ('[{"text": "a"},', "cut short"),
        ('[{"text": "a"}', "cut short"),
        ('[{"text": "a"},]', "a comma too many"),
        ('[{"text": "a"}}', "a brace closes"),
        ('[{"text": "a"}]\n{"text": "b"}', "more after the array"),
        ("[" * 100_000, "nested more than 128"),
    ],
    ids=lambda value: value[:30],
)
def test_a_damaged_array_is_an_error_even_when_skipping(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"a\.json, line \d.*{cause}"):
        read(save(tmp_path / "a.json", content), on_error="skip")


@pytest.mark.parametrize("indent", [None, 1])
def test_the_kernel_reads_all_but_the_last_element(tmp_path, monkeypatch, indent):
    left, split = [], json_array.json_rows
    monkeypatch.setattr(json_array, "json_rows", lambda source, raw: left.extend(raw.records) or split(source, raw))
    path = save(tmp_path / "a.json", " " + json.dumps(RECORDS * 5, indent=indent).replace("\n", "\r\n"))
    assert read(path, keep=("tags",), compiled=True).table.select([0, 1]).to_pylist() == RECORDS * 5
    assert len(left) == 1


def test_the_kernel_never_differs(tmp_path, monkeypatch, rounds=600):
    chooser, texts = random.Random(0), awkward_texts(0, 100)
    splices = [*(bytes([byte]) for byte in b'"\\{}[],,, \n\r7\xff'), b"][", b"},{", b"{},"]
    for _ in range(rounds):
        monkeypatch.setattr(blocks, "BATCH_BYTES", chooser.choice([64, 150, 4096]))
        records = [{"text": text[: chooser.randrange(9)], "n": [{}]} for text in chooser.sample(texts, 8)]
        form = chooser.choice([{}, {"indent": 1}, {"separators": (",", ":")}])
        content = json.dumps(records, ensure_ascii=chooser.random() < 0.5, **form).encode()
        path = save(tmp_path / "a.json", damaged(chooser, content, splices))
        limits = chooser.choice([{}, {}, {"max_json_depth": 2}, {"max_record_size": "60"}])
        assert outcome(path, compiled=True, **limits) == outcome(path, compiled=False, **limits), path.read_bytes()


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        "[" + ",\n".join(map(json.dumps, RECORDS)) + "]",
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        json.dumps({"version": 1, "authors": [{"name": "x"}], "data": RECORDS, "count": [3]}),
        json.dumps({"data": RECORDS}, indent=1),
    ],
)
def test_the_content_says_how_records_are_held(tmp_path, name, content, compiled):
    result = read(save(tmp_path / name, content), keep=("tags",), compiled=compiled)
    assert result.table.select(["text", "tags"]).to_pylist() == RECORDS


@pytest.mark.parametrize("indent", [None, 2])
def test_one_object_with_the_text_is_one_record(tmp_path, indent):
    content = json.dumps({"sentences": RECORDS, "text": "whole"}, indent=indent)
    assert read(save(tmp_path / "a.json", content)).texts == ["whole"]


@pytest.mark.parametrize("first", ["[1, 2]", '[{"text": "x"}]', '{"text": "cut', "{", '{"replies": [{"text": "x"}]}'])
def test_a_bad_first_line_is_only_a_bad_record(tmp_path, first):
    result = read(save(tmp_path / "a.jsonl", first.encode() + b"\n" + json_lines("a", "b")), on_error="skip")
    assert (result.texts, len(result.rejects)) == (["a", "b"], 1)


@pytest.mark.parametrize("size", [1, 20_000])
def test_no_array_of_records_is_passed_over(tmp_path, size):
    with pytest.raises(InputError, match=r"text in .* and in 'test'"):
        read(save(tmp_path / "a.json", json.dumps({"train": RECORDS * size, "test": RECORDS})))


@pytest.mark.parametrize("seed", range(20))
def test_an_array_in_pieces_reads_as_it_does_whole(tmp_path, seed):
    chooser = random.Random(seed)
    replies = [{"text": 'x"}, {"text": '}] * 4
    records = [{"text": text[:20], "replies": replies[: chooser.randrange(5)]} for text in awkward_texts(seed, 30)]
    content = json.dumps(chooser.choice([records, {"data": records, "n": 1}]), indent=chooser.choice([None, 1]))
    result = read(save(tmp_path / "a.json", content), chunk_size=str(chooser.randrange(50, 400)), compiled=seed < 10)
    assert result.texts == [record["text"] for record in records] and len(result.plan.chunks) > 2
