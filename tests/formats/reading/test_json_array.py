import json

import pytest
from support.reading import json_lines, read, save

from tokenmill.errors import InputError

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
