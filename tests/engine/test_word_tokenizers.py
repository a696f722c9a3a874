"""The engine against the library paths of tokenizers that have no tokenizer.json."""

import io
import itertools
import random

import jieba
import pytest
import sacremoses
import spacy
from subword_nmt.learn_bpe import learn_bpe
from support.awkward import FUZZ_TEXTS, awkward_texts
from support.differential import assert_engine_agrees

import tokenmill
from tokenmill.arrays.batch import Wanted

TEXTS = awkward_texts(seed=9, count=FUZZ_TEXTS)
MOSES_TEXTS = TEXTS + awkward_texts(
    seed=10, count=FUZZ_TEXTS, extra=[*".',", " ", "No.", "DOTMULTI", "a", "1", "ⓐ", "ⅰ"]
)


def test_white_space():
    assert_engine_agrees(tokenmill.create("whitespace"), TEXTS)


@pytest.mark.parametrize("lang", ["en", "fr", "de", "zh"])
def test_moses(lang):
    tokenizer, library = tokenmill.create("moses", lang), sacremoses.MosesTokenizer(lang)
    assert_engine_agrees(tokenizer, MOSES_TEXTS)
    some = MOSES_TEXTS[-100:]
    assert tokenizer.encode_arrow(some)["tokens"].to_pylist() == [library.tokenize(text) for text in some]


@pytest.mark.parametrize("lang", ["en", "fr"])
def test_moses_on_every_short_text_of_the_characters_it_looks_across(lang):
    texts = ["".join(text) for size in range(1, 6) for text in itertools.product(" ,.'2aA(", repeat=size)]
    tokenizer = tokenmill.create("moses", lang)
    assert_engine_agrees(tokenizer, texts, [Wanted("char")])
    assert tokenizer.encode_arrow(["   ,2"])["tokens"].to_pylist() == [[",2"]]


def test_moses_for_chinese_pads_the_characters_that_its_library_does():
    ours, theirs = tokenmill.create("moses", "cjk").library, sacremoses.MosesTokenizer("cjk")
    assert ours.PAD_NOT_ISALNUM[0].pattern != theirs.PAD_NOT_ISALNUM[0].pattern
    members, everything = set(theirs.IsAlnum + ".'`,-"), "".join(map(chr, range(0x32000)))
    assert ours.PAD_NOT_ISALNUM[0].findall(everything) == [c for c in everything if not (c in members or c.isspace())]


@pytest.mark.parametrize("lang", ["en", "es", "de"])
def test_spacy(lang):
    tokenizer, rng = tokenmill.create("spacy", lang), random.Random(16)
    cases = sorted(spacy.blank(lang).tokenizer.rules)
    marked = [case for case in cases if not case.isalpha()]

    def part():
        case = rng.choice(rng.choice([marked, [case for case in marked[::7] if len(case) < 4], ["EE. UU."]]))
        cut = rng.randrange(len(case) + 1)
        return case[:cut] + rng.choice(["", "", " ", "  ", "\n"]) + case[cut:] + rng.choice(["", " ", " ", "(", "x"])

    texts = ["".join(part() for _ in range(3)) for _ in range(FUZZ_TEXTS // 2)]
    assert_engine_agrees(tokenizer, TEXTS[: FUZZ_TEXTS // 2] + texts, [Wanted("char")])


def test_spacy_names_the_row_of_a_word_that_it_cannot_afford():
    with pytest.raises(ValueError, match="row 1: from byte 4, spaCy cannot afford"):
        tokenmill.create("spacy").encode_arrow(["a", "the mill" + "!" * 5000, "b"])


def test_jieba():
    rng = random.Random(11)
    with jieba.get_dict_file() as lines:
        words = [line.split()[0].decode() for line in rng.sample(list(lines), 300)]
    words += [*"".join(words[:100]), *"+#&._%-", "AT&T", "C++", "云磨坊", "鿕", "丂", "3", "a", "\r\n"]
    chinese = ["".join(rng.choices(words, k=rng.choice([2, 5, 30]))) for _ in range(FUZZ_TEXTS // 2)]
    tokenizer = tokenmill.create("jieba", user_words={"云磨坊": None, "a.3": 5, "我们": 0, words[0]: 0})
    assert_engine_agrees(tokenizer, TEXTS + chinese)


@pytest.mark.parametrize("header", ["#version: 0.2\n", ""])
def test_subword_nmt(header, tmp_path):
    codes = io.StringIO()
    learn_bpe(io.StringIO(" ".join(" ".join(TEXTS[:600]).replace("</w>", "").split())), codes, 300)
    merges = codes.getvalue().split("\n", 1)[1]
    (tmp_path / "codes").write_bytes((header + merges if header else "a </w>\n. </w>\nt h\nth e\nthe </w>\n").encode())
    assert_engine_agrees(tokenmill.create("subword_nmt", tmp_path / "codes", suffix="@@"), TEXTS)


@pytest.mark.parametrize("lowercase", [False, True])
def test_original_bert(lowercase, hub_file):
    texts = TEXTS + awkward_texts(seed=12, count=FUZZ_TEXTS // 4, extra=["Σ", "Σ", ".", "'", "a", "\U0001d165"])
    vocab = hub_file("google-bert/bert-base-multilingual-cased", "vocab.txt")
    assert_engine_agrees(tokenmill.create("bert_basic", lowercase), texts)
    assert_engine_agrees(tokenmill.create("bert_full", vocab, lowercase), texts)


@pytest.mark.parametrize("name", ["bert_wordpiece", "ort_wordpiece"])
def test_wordpiece_alone(name, hub_file):
    vocab = hub_file("google-bert/bert-base-cased", "vocab.txt")
    assert_engine_agrees(tokenmill.create(name, vocab, max_input_chars_per_word=30), TEXTS)
