"""The columns that chats, tagged words and translation read."""

import json
import pickle
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.reading import json_lines, read, save

from tokenmill.errors import InputError
from tokenmill.rows.kind import InputColumn

CHAT = [InputColumn("messages", "json"), InputColumn("tools", "json", optional=True)]
TAGGED = [InputColumn("words"), InputColumn("tags", "value")]
TURNS = [{"role": "user", "content": "é"}]


@pytest.mark.parametrize("compiled", [False, True])
def test_json_comes_as_its_own_text(tmp_path, compiled):
    lines = ['{"messages": [{"z": 1.0,  "a": {}}]}', '{"tools": [1], "messages": "a\\u00e9"}', '{"messages": null}']
    lines += ['{"messages": [NaN], "tools": null}']
    result = read(save(tmp_path / "a.jsonl", "\n".join(lines)), wanted=CHAT, on_error="skip", compiled=compiled)
    assert (result.texts, result.values("tools")) == (['[{"z": 1.0,  "a": {}}]', "aé", "[NaN]"], [None, "[1]", None])
    assert [reject.reason for reject in result.rejects] == ["'messages' is null or missing"]
    assert pickle.loads(pickle.dumps(result.plan.reading)) == result.plan.reading
    with pytest.raises(InputError, match=r"no column 'message'.*did you mean 'messages'"):
        read(tmp_path, wanted=[InputColumn("message", "json")])


def test_parquet_keeps_its_structs_unless_it_is_beside_json(tmp_path):
    pq.write_table(pa.table({"messages": [TURNS]}), tmp_path / "a.parquet")
    assert read(tmp_path, wanted=CHAT).table.select([0, 1]).to_pylist() == [{"messages": TURNS, "tools": None}]
    save(tmp_path / "b.jsonl", json_lines({"messages": TURNS}))
    assert list(map(json.loads, read(tmp_path, wanted=CHAT).texts)) == [TURNS, TURNS]


def test_class_label_names_reach_the_batches(tmp_path):
    import datasets

    def write(name, labels):
        features = {
            "words": datasets.List(datasets.Value("string")),
            "tags": datasets.List(datasets.ClassLabel(names=labels)),
        }
        datasets.Dataset.from_dict({"words": [["a"]], "tags": [[1]]}, datasets.Features(features)).to_parquet(
            tmp_path / name
        )

    write("a.parquet", ["O", "B-PER"])
    schema = read(tmp_path, wanted=TAGGED).table.schema
    assert datasets.Features.from_arrow_schema(schema)["tags"].feature.names == ["O", "B-PER"]
    assert not read(tmp_path, text_column="words").table.schema.metadata
    write("b.parquet", ["B-PER", "O"])
    with pytest.raises(InputError, match="labels of column 'tags' different names"):
        read(tmp_path, wanted=TAGGED)


@pytest.mark.parametrize(
    "content",
    [
        "-DOCSTART- -X- -X- O\n\nEU NNP B-NP B-ORG\n# # I-NP O\n\n\n#tag NN B-NP O\n",
        "\ufeff# id 7\tdomain=en\r\nEU\tB-ORG \r\n#\tO\r\n\t\r\n# a note\r\n#tag\tO",
        "B-ORG\tEU\nO\t#\n\nO\t#tag\n",
        "# sent_id = 1\n1\tEU\tB-ORG\t-\n2\t#\tO\t-\n\n# text = #tag\n1\t#tag\tO\t-\n",
        "1-2\tEU#*\n1\tEU\teu\tB-ORG+\n2\t#\t#\tO+\n2.1\tx*\n\n1\t#tag\t_\tO+\n".replace("*", "\t_" * 8).replace(
            "+", "\t_" * 6
        ),
    ],
)
@pytest.mark.parametrize("chunk_size", [None, "20"])
def test_conll_as_it_is_published(tmp_path, content, chunk_size):
    result = read(save(tmp_path / "a.conll", content), wanted=TAGGED, chunk_size=chunk_size)
    assert (result.texts, result.values("tags")) == ([["EU", "#"], ["#tag"]], [["B-ORG", "O"], ["O"]])


def test_conll_columns_in_no_usual_order_are_not_guessed(tmp_path):
    with pytest.raises(InputError, match="6 columns; name them"):
        read(save(tmp_path / "a.conll", "doc 0 0 EU NNP (ORG)\n"), wanted=TAGGED)


def test_a_conll_sentence_with_a_short_line_is_a_bad_record(tmp_path):
    path = save(tmp_path / "a.txt", "a X O\nb Y O\n\nc X O\nd O\n\ne Z O\n")
    result = read(path, input_format="conll", csv_header="w,p,t", text_column="w", keep=("p",), on_error="skip")
    assert (result.texts, result.values("p")) == ([["a", "b"], ["e"]], [["X", "Y"], ["Z"]])
    assert [(bad.line, bad.reason) for bad in result.rejects] == [(4, "line 2 of the sentence has 2 columns, not 3")]


@pytest.mark.parametrize("seed", range(20))
def test_parallel_files_never_drift(tmp_path, seed):
    chooser = random.Random(seed)
    lines = [b"", b" ", b"\xff", *(b"line %d\xe2\x80\xa8" % number * number for number in range(1, 9))]
    pairs = [(chooser.choice(lines), chooser.choice(lines)) for _ in range(60)] + [(b"a", b"b")]
    names, chosen = chooser.choice([("a.en-zh.%s", "auto"), ("%s.txt", "parallel"), ("%s/a.txt", "parallel")])
    for language, side in zip(("en", "zh"), zip(*pairs, strict=True), strict=True):
        save(tmp_path / (names % language), chooser.choice([b"\n", b"\r\n"]).join(side) + chooser.choice([b"", b"\n"]))
    options = {
        "text_column": "zh",
        "texts": ["en"],
        "input_format": chosen,
        "chunk_size": chooser.choice([None, "300"]),
    }
    result = read(tmp_path, on_error="skip", **options)
    good = [(en.decode(), zh.decode()) for en, zh in pairs if b"\xff" not in (en, zh) and (en + zh).strip()]
    assert list(zip(result.values("en"), result.values("zh"), strict=True)) == good
    assert [bad.line for bad in result.rejects] == [line for line, pair in enumerate(pairs, 1) if b"\xff" in pair]
    save(tmp_path / (names % "en"), b"a\n" * 62)
    assert read(tmp_path / (names % "en"), **options | {"text_column": "en"}).texts == ["a"] * 62
    with pytest.raises(InputError, match=r"same number of lines.* has 61 and .* has 62"):
        read(tmp_path, on_error="skip", **options)
    with pytest.raises(InputError, match=r"no file beside it .* 'zh'"):
        read(tmp_path / (names % "en"), **options)
