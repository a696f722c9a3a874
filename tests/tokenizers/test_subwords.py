import io
import random
from collections import Counter
from pathlib import Path

import pytest
import sentencepiece
import tiktoken
import tiktoken.load
import tokenizers
from subword_nmt.apply_bpe import BPE
from support.awkward import awkward_texts
from support.models import sample_texts

import tokenmill
from tokenmill.engine.split_patterns import PATTERNS
from tokenmill.errors import ConfigError
from tokenmill.tokenizers.merging import merge

TEXTS = [*awkward_texts(9, 400), *sample_texts()]


@pytest.mark.parametrize("name", ["spm", "t5"])
def test_sentencepiece_gives_the_librarys_result(make, models, name):
    tokenizer, reference = make(name, lowercase=False), sentencepiece.SentencePieceProcessor(model_file=models[name][0])
    for text in TEXTS:
        expected = reference.encode(text, return_type="offset_mapping")
        assert tokenizer.encode_with_offsets(text, int) == (expected["ids"], expected["offsets"])
        assert tokenizer.decode(expected["pieces"]) == reference.decode(expected["pieces"])


def test_lowercased_offsets_point_into_the_original(make):
    assert make("t5", lowercase=True).encode_with_offsets("İİİ The")[1][-1] == (3, 7)


def test_t5_numbers_its_sentinels_downwards_and_ends_a_text(make):
    t5 = make("t5", extra_ids=3)
    assert t5.vocab.all_tokens[-3:] == t5.vocab.special_tokens[-3:] == ["<extra_id_2>", "<extra_id_1>", "<extra_id_0>"]
    assert t5.decode([t5.max_id, *t5.encode("the", int)]) == t5.decode(["<extra_id_1>", "▁the"]) == "the"
    assert [marker.id for marker in t5.markers.single.after] == [t5.eos_id]


def as_subword_nmt_writes(tokens):
    return [token.removesuffix("</w>") if token.endswith("</w>") else f"{token}@@" for token in tokens]


@pytest.mark.parametrize("header", ["", "#version: 0.2\n"])
def test_subword_nmt_matches_its_package_on_any_order_of_merges(tmp_path, header):
    rng = random.Random(header)
    for _ in range(40):
        symbols, lines = ["a", "b", "a</w>", "b</w>", "</w>"], []
        for _ in range(25):
            left, right = rng.choice([symbol for symbol in symbols if ">" not in symbol]), rng.choice(symbols)
            symbols.append(left + right)
            lines.append(f"{left} {right}\n")
        rng.shuffle(lines)
        (tmp_path / "codes").write_bytes((header + "".join(lines)).replace("\n", "\r\n").encode("utf-8-sig"))
        tokenizer, reference = (
            tokenmill.create("subword_nmt", tmp_path / "codes"),
            BPE(io.StringIO(header + "".join(lines))),
        )
        for _ in range(20):
            text = "".join(rng.choices("aaabbb \t\n", k=25))
            assert as_subword_nmt_writes(tokenizer.encode(text)) == reference.segment_tokens(
                text.strip("\r\n ").split(" ")
            )


def test_subword_nmt_dropout_draws_as_its_package_does(tmp_path):
    codes, draws = "#version: 0.2\na a\naa a\na a</w>\n", 4000
    (tmp_path / "codes").write_text(codes)
    tokens = tokenmill.create("subword_nmt", tmp_path / "codes", bpe_dropout=0.4, seed=1).encode("aaaaa " * draws)
    ours = Counter(" ".join(as_subword_nmt_writes(tokens)).replace("@@ ", "-").split())
    random.seed(1)
    theirs = Counter(BPE(io.StringIO(codes)).segment("aaaaa " * draws, dropout=0.4).replace("@@ ", "-").split())
    assert len(ours) > 4
    assert all(abs(ours[split] - theirs[split]) < 0.04 * draws for split in ours | theirs)


def test_merging_one_at_a_time_takes_the_best_and_leftmost_pair():
    rng = random.Random(4)
    for _ in range(300):
        pairs = rng.sample([(left, right) for left in range(4) for right in range(4)], 8)
        rules = {pair: (rank, rng.randrange(4)) for rank, pair in enumerate(pairs)}
        word = rng.choices(range(4), k=12)
        slow = list(word)
        while found := [(rules[pair], at) for at in range(len(slow)) if (pair := tuple(slow[at : at + 2])) in rules]:
            (_, result), at = min(found)
            slow[at : at + 2] = [result]
        assert [symbol for _, symbol in merge(word, rules, in_rounds=False)] == slow


def test_yttm_word_marks_cover_one_separator(tmp_path):
    (tmp_path / "model").write_text("3 2\n97 5\n9601 4\n98 6\n5 6 7\n4 7 8\n1 0 2 -1\n")
    tokenizer, text = tokenmill.load(tmp_path / "model"), "  ab \t▁bxyab"
    assert tokenizer.encode_with_offsets(text) == (
        ["▁ab", "▁", "b", "xy", "ab"],
        [(2, 4), (6, 7), (7, 8), (8, 10), (10, 12)],
    )
    assert tokenizer.decode(tokenizer.encode(text, int)) == "ab b<UNK>ab"
    assert (tokenizer.bos_id, tokenizer.eos_id, tokenizer.path_used) == (2, None, "engine")


@pytest.mark.parametrize("pattern", sorted(PATTERNS))
def test_rank_files_give_tiktokens_ids(make, models, monkeypatch, pattern):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    ranks = tiktoken.load.load_tiktoken_bpe(models["tiktoken"][0])
    reference = tiktoken.Encoding("test", pat_str=PATTERNS[pattern], mergeable_ranks=ranks, special_tokens={})
    tokenizer = make("tiktoken", pattern=pattern)
    expected = [reference.encode_ordinary(text) for text in TEXTS]
    assert tokenizer.encode(TEXTS, int) == tokenizer.encode_arrow(TEXTS)["input_ids"].to_pylist() == expected
    assert tokenizer.decode(expected) == TEXTS
    assert (tokenizer.eos_id, tokenizer.path_used) == (1000, "engine")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": None}, "option pattern to gpt2, cl100k"),
        ({"pattern": "cl200k"}, "not 'cl200k'"),
        ({"pattern": "(a"}, "not a regular expression"),
        ({"pattern": "(?s:.)"}, "in another way"),
        ({"special_tokens": {"<s>": 5}}, "an id of its own"),
    ],
)
def test_a_rank_file_asks_for_what_it_does_not_hold(make, options, message):
    with pytest.raises(ConfigError, match=message):
        make("tiktoken", **options)


@pytest.mark.parametrize("lowercase", [True, False])
def test_bert_full_agrees_with_the_tokenizers_library_where_their_rules_do(hub_file, lowercase):
    file = hub_file(f"google-bert/bert-base-{'uncased' if lowercase else 'cased'}", "vocab.txt")
    tokenizer = tokenmill.load(file, kind="bert_full", do_lower_case=lowercase)
    reference = tokenizers.implementations.BertWordPieceTokenizer(str(file), lowercase=lowercase)
    for text in [*sample_texts(), "İstanbul ca\u200bfe\u0301s, 한글 \x00x\x85y 中文!"]:
        expected = reference.encode(text, add_special_tokens=False)
        assert tokenizer.encode_with_offsets(text, int) == (expected.ids, expected.offsets)
        assert tokenizer.encode_arrow([text], word_ids=True)["word_ids"][0].as_py() == expected.word_ids
    assert [marker.id for marker in tokenizer.markers.all()[:2]] == [101, 102]
    assert len(tokenizer.vocab) == Path(file).read_bytes().count(b"\n")


def test_ort_keeps_the_start_of_a_stuck_word_and_groups_rows():
    tokenizer = tokenmill.create("ort_wordpiece", ["[UNK]", "mill", "##s"])
    assert tokenizer.tokenize(["millsX  mill", "", "?"], [0, 2, 3]) == (
        ["mill", "##s", "[UNK]", "mill", "[UNK]"],
        [1, 2, -1, 1, -1],
        [0, 4, 5],
    )
    assert tokenizer.tokenize([]).row_splits == [0]
    assert tokenizer.decode([1, 2, -1]) == "mills [UNK]"
    for rows in ([1, 2], [0, 1], [0, 0, 2]):
        with pytest.raises(ConfigError, match="existing_rows"):
            tokenizer.tokenize(["a", "b"], rows)
