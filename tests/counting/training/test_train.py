import json
import random
from collections import Counter

import pyarrow as pa
import pytest
import sentencepiece
import tokenizers
from support.awkward import awkward_texts
from support.counting import in_vocab_order, prose, rows_of, table_of
from tokenizers import pre_tokenizers, trainers

import tokenmill
from tokenmill.counting.counters import count_column
from tokenmill.counting.options import TrainOptions
from tokenmill.counting.summary import WordTotals
from tokenmill.counting.tally import Tally
from tokenmill.counting.training.cutting import WordCounter
from tokenmill.counting.training.train import Trainer
from tokenmill.errors import ConfigError, InputError

ALGORITHMS = ["byte-bpe", "bpe", "wordpiece", "unigram"]
SEEN, UNSEEN = prose(1, 1000), prose(2, 500)


def words_of(texts, options):
    tally = Tally(False)
    count_column(WordCounter(options), tally, pa.array(texts), pytest.fail)
    return dict(in_vocab_order(dict(rows_of([tally.counts()]))))


def trained(texts, **settings):
    options = TrainOptions(**settings)
    return Trainer(options).train(table_of(words_of(texts, options)).blocks(500))


def library_form(result):
    return tokenizers.Tokenizer.from_buffer(result.files["tokenizer.json"])


def check_against_bpe_trainer(texts, **settings):
    ours = library_form(trained(texts, **settings))
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE())
    theirs.normalizer, theirs.pre_tokenizer = ours.normalizer, ours.pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=settings["vocab_size"],
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    theirs.train_from_iterator(texts, trainer)
    assert json.loads(ours.to_str())["model"] == json.loads(theirs.to_str())["model"]


@pytest.mark.parametrize("pattern", [None, "llama3", "qwen", "o200k", r"\w+|\s"])
@pytest.mark.parametrize("lowercase", [False, True])
def test_byte_bpe_equals_the_library(pattern, lowercase):
    check_against_bpe_trainer(
        SEEN[:200] + awkward_texts(3, 400), vocab_size=2500, split_pattern=pattern, lowercase=lowercase
    )


@pytest.mark.parametrize("seed", range(30))
def test_byte_bpe_equals_the_library_on_runs_and_ties(seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices(rng.choice(["ab", "aaab", "a", "abc "]), k=rng.randint(1, 80))) for _ in range(40)]
    check_against_bpe_trainer(texts, vocab_size=257 + 100)


@pytest.mark.parametrize("lowercase", [False, True])
def test_bert_words_equal_the_library(lowercase):
    texts, normalizer = awkward_texts(4, 2000), tokenizers.normalizers.BertNormalizer(lowercase=lowercase)
    split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    expected = Counter(word for text in texts for word, _ in split(normalizer.normalize_str(text)))
    assert words_of(texts, TrainOptions(algorithm="wordpiece", lowercase=lowercase)) == expected


@pytest.mark.parametrize(
    ("algorithm", "make"),
    [("bpe", tokenizers.CharBPETokenizer), ("wordpiece", lambda: tokenizers.BertWordPieceTokenizer(lowercase=False))],
)
def test_compresses_as_well_as_the_library(algorithm, make):
    theirs = make()
    theirs.train_from_iterator(SEEN, vocab_size=1000, show_progress=False)
    ours = library_form(trained(SEEN, algorithm=algorithm, vocab_size=1000))
    sizes = [sum(len(model.encode(text, add_special_tokens=False)) for text in UNSEEN) for model in (ours, theirs)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.01)


def test_unigram_compresses_as_well_as_sentencepiece_and_its_two_files_agree(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SEEN), model_prefix=tmp_path / "raw", vocab_size=1000, minloglevel=2
    )
    theirs = sentencepiece.SentencePieceProcessor(str(tmp_path / "raw.model")).encode(UNSEEN)
    result = trained(SEEN, algorithm="unigram", vocab_size=1000)
    ours = sentencepiece.SentencePieceProcessor(model_proto=result.files["tokenizer.model"]).encode(UNSEEN)
    assert sum(map(len, ours)) <= 1.01 * sum(map(len, theirs))
    assert [encoding.ids for encoding in library_form(result).encode_batch(UNSEEN)] == ours


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_result_loads_everywhere_with_its_special_tokens(algorithm, tmp_path):
    from transformers import AutoTokenizer

    specials = ("<pad>", "<|user, 1|>", "</s>")
    result = trained(SEEN[:200], algorithm=algorithm, vocab_size=400, special_token=specials, lowercase=True)
    result.save(tmp_path)
    library, ours, auto = library_form(result), tokenmill.load(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    first = algorithm != "byte-bpe"  # after the unknown token
    assert library.get_vocab_size() == len(auto) == 400
    assert [library.token_to_id(token) for token in specials] == [first, first + 1, first + 2]
    assert (ours.pad_id, ours.eos_id) == (auto.pad_token_id, auto.eos_token_id) == (first, first + 2)
    expected = [encoding.ids for encoding in library.encode_batch([text.lower() for text in UNSEEN[:50]])]
    assert ours.encode_arrow(pa.array(UNSEEN[:50]))["input_ids"].to_pylist() == expected
    assert auto(UNSEEN[:50])["input_ids"] == expected
    assert ours.path_used == "engine"


def test_ties_are_broken_by_the_lowest_ids():
    texts = ["mill milk silk silt tilt till"] * 10
    results = [trained(texts, algorithm="wordpiece", vocab_size=20) for _ in range(3)]
    assert results[0] == results[1] == results[2]
    tokens = list(json.loads(results[0].files["tokenizer.json"])["model"]["vocab"])
    assert tokens[5:] == [*"iklmst", "##i", "##k", "##l", "##t", "##il", "mil", "sil", "til", "milk"]


def test_counts_do_not_wrap():
    words = table_of({"cd": 2**40, "ab": 2**32 - 1, "ef": 2**31, "gh": 5})
    merges = json.loads(Trainer(TrainOptions(vocab_size=261)).train([words]).files["tokenizer.json"])["model"]["merges"]
    assert merges == [list("cd"), list("ab"), list("ef"), list("gh")]


def test_one_huge_word():
    text = "".join(random.Random(0).choices("acgt", k=2_000_000))
    model = library_form(trained([text], vocab_size=1000))
    assert model.decode(model.encode(text[:5000]).ids) == text[:5000]
    assert len(model.encode(text[:5000])) < 1700


def test_unigram_learns_from_all_of_a_huge_word():
    result = trained([*SEEN[:50], "ab" * 200_000 + "ж"], algorithm="unigram", vocab_size=100)
    assert result.figures.left_out == {}
    assert {"ab" * 8, "ж"} <= set(library_form(result).get_vocab())


def test_what_is_left_out_is_reported():
    words = table_of({"mill": 9, "milk": 5, "silk": 4, "silt": 1, "tilt": 1})
    result = Trainer(TrainOptions(vocab_size=261, min_count=2, train_memory="600")).train(words.blocks(2))
    assert result.figures.used == WordTotals(2, 14)
    assert result.figures.left_out == {
        "beyond --train-memory": WordTotals(1, 4),
        "rarer than --min-count": WordTotals(2, 2),
    }
    result = trained([*SEEN[:50], "a▅b a▅b"], algorithm="unigram", vocab_size=100)
    assert list(result.figures.left_out.values()) == [WordTotals(1, 2)]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_refused_size_comes_with_one_that_works(algorithm):
    for size, word in [(8, "least"), (50_000, "most")]:
        with pytest.raises(ConfigError, match=f"ask for at {word}") as refusal:
            trained(SEEN[:20], algorithm=algorithm, vocab_size=size)
        advised = int(str(refusal.value).partition(f"at {word} ")[2].partition(",")[0])
        assert library_form(trained(SEEN[:20], algorithm=algorithm, vocab_size=advised)).get_vocab_size() == advised


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"special_token": ("<s>", "<s>")}, "named twice"),
        ({"special_token": ("a",)}, "also a token of this corpus"),
        ({"special_token": ("ing",)}, "also a token of this corpus"),
        ({"special_token": ("a",), "algorithm": "unigram"}, "also a token of this corpus"),
        ({"split_pattern": "(a"}, "not a regular expression"),
        ({"split_pattern": "lama3"}, "one of gpt2"),
        ({"split_pattern": "gpt2", "algorithm": "unigram"}, "is for byte-bpe"),
        ({"min_count": 10**6}, "no word is left"),
    ],
)
def test_bad_options(settings, message):
    with pytest.raises((ConfigError, InputError), match=message):
        trained(SEEN[:50], vocab_size=300, **settings)
