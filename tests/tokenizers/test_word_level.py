import importlib.util
import io
import pickle
import random

import jieba
import pytest
import sacremoses
import spacy
from support.awkward import awkward_texts

import tokenmill
from tokenmill.errors import ConfigError, InputError, ModelError


def test_moses_tokens_span_their_source():
    moses = tokenmill.create("moses", "en")
    assert list(zip(*moses.encode_with_offsets('R&D "x" a\x01b'), strict=True)) == [
        ("R", (0, 1)),
        ("&amp;", (1, 2)),
        ("D", (2, 3)),
        ("&quot;", (4, 5)),
        ("x", (5, 6)),
        ("&quot;", (6, 7)),
        ("ab", (8, 11)),
    ]
    assert moses.encode_with_offsets("say DOTMULTI now") == (["say", ".", "now"], [(0, 3), (4, 12), (13, 16)])


@pytest.mark.parametrize("lang", ["en", "fr", "de", "zh"])
def test_moses_gives_sacremoses_tokens_and_spans_that_read_as_them(lang):
    moses, reference = tokenmill.load(f"moses:{lang}"), sacremoses.MosesTokenizer(lang)
    for text in awkward_texts(1, 300, extra=["DOT", "MULTI", "DOTMULTI", "&amp;", "\x02"]):
        tokens, spans = moses.encode_with_offsets(text)
        assert tokens == reference.tokenize(text)
        for token, (start, end) in zip(tokens, spans, strict=True):
            source = "".join(character for character in text[start:end] if character >= " ")
            assert reference.escape_xml(reference.restore_multidots(source)) == token, text


def test_jieba_user_words_travel_and_instances_stay_apart():
    taught, forgetful, plain = (tokenmill.create("jieba") for _ in range(3))
    taught.add_word("云磨坊")
    forgetful.del_word("杭研")
    assert pickle.loads(pickle.dumps(taught)).encode("我爱云磨坊") == ["我", "爱", "云磨坊"]
    assert "杭研" not in forgetful.encode("他来到了网易杭研大厦")
    assert "杭研" in plain.encode("他来到了网易杭研大厦")
    assert "云磨坊" not in plain.encode("我爱云磨坊")
    assert not jieba.finalseg.Force_Split_Words


def test_jieba_dictionaries_work_as_in_the_library(tmp_path, monkeypatch):
    rng, letters = random.Random(0), "我们云磨坊来到大厦"
    words = ["".join(rng.choices(letters, k=rng.randint(1, 3))) for _ in range(40)]
    main = "".join(f"{word} {rng.randint(1, 99)} n\n" for word in words[:25])
    user = "".join(f"{word}{rng.choice(['', ' 0', ' 50', ' 7 nz', ' nz'])}\n" for word in words[20:])
    (tmp_path / "clean.txt").write_bytes(main.encode())
    (tmp_path / "main.txt").write_bytes((main + "\n").replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "user.txt").write_bytes(user.encode("utf-8-sig"))
    tokenizer = tokenmill.create("jieba", tmp_path / "main.txt", user_dictionary=tmp_path / "user.txt")
    texts = ["".join(rng.choices(letters + "a，", k=20)) for _ in range(300)]
    found = tokenizer.encode(texts)
    monkeypatch.setattr(jieba.finalseg, "Force_Split_Words", set())
    reference = jieba.Tokenizer(str(tmp_path / "clean.txt"))
    reference.tmp_dir = str(tmp_path)
    reference.load_userdict(io.StringIO(user))
    assert found == list(map(reference.lcut, texts))


def test_jieba_refuses_a_run_that_the_library_would_take_minutes_over():
    with pytest.raises(InputError, match="20,000 Chinese characters"):
        tokenmill.create("jieba", engine=False).encode("龘靐" * 100_000)


def test_spacy_takes_a_saved_pipelines_rules(tmp_path):
    pipeline = spacy.blank("de")
    pipeline.tokenizer.add_special_case("mühlrad", [{"ORTH": "mühl"}, {"ORTH": "rad"}])
    pipeline.to_disk(tmp_path)
    tokenizer = tokenmill.create("spacy", model=tmp_path)
    assert tokenizer.lang == "de"
    assert tokenizer.encode_with_offsets("mühlrad  z.B.") == (
        ["mühl", "rad", " ", "z.B."],
        [(0, 4), (4, 7), (8, 9), (9, 13)],
    )
    with pytest.raises(NotImplementedError):
        tokenizer.decode(["a"])
    with pytest.raises(ModelError, match="spacy download no_such_pipeline"):
        tokenmill.create("spacy", model="no_such_pipeline")


def test_spacy_refuses_a_run_of_marks_that_it_would_take_minutes_over():
    tokenizer = tokenmill.create("spacy")
    assert len(tokenizer.encode(f"({'a' * 50_000}).")) == 4
    with pytest.raises(InputError, match="50,000 marks"):
        tokenizer.encode("look" + "!" * 50_000)


def test_missing_spacy_names_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"pip install 'tokenmill\[spacy\]'"):
        tokenmill.create("spacy")


@pytest.mark.parametrize("engine", [True, False])
def test_a_token_with_no_id_is_named(engine):
    tokenizer = tokenmill.create("whitespace", vocab=tokenmill.Vocab(["a"], unk_token=None), engine=engine)
    assert tokenizer.encode("a b") == ["a", "b"]
    with pytest.raises(InputError, match=r"row 1: .* 'b'"):
        tokenizer.encode_arrow(["a", "a b"])
    with pytest.raises(KeyError):
        tokenizer.encode("b", int)


def test_moses_keeps_a_long_run_of_its_own_marker():
    text = "DOT" * 200_000  # sacremoses' own pattern would take minutes over this
    assert tokenmill.create("moses").encode_with_offsets(f"{text} DOTDOTMULTI")[0] == [text, ".."]


@pytest.mark.parametrize("values", [["a", "a\ud83d"], ["a", 1]])
def test_values_that_make_no_column_are_an_input_error(values):
    with pytest.raises(InputError, match="do not make a column"):
        tokenmill.create("whitespace").encode_arrow(values)
