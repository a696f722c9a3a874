import json
import os
import pickle
import subprocess
import sys
from itertools import pairwise

import pytest
import sentencepiece
import tokenizers
from support.awkward import awkward_texts
from tokenizers import implementations, models, normalizers, pre_tokenizers

import tokenmill
from tokenmill.errors import InputError, ModelError

GPT2, T5, XLMR = "openai-community/gpt2", "google-t5/t5-small", "FacebookAI/xlm-roberta-base"
BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
TEXTS = awkward_texts(5, 400)
both_paths = pytest.mark.parametrize("engine", [True, False])


def row(tokenizer, text):
    found = tokenizer.encode_arrow([text]).to_pylist()[0]
    return found["input_ids"], list(zip(found["token_starts"], found["token_ends"], strict=True))


def assert_same(tokenizer, reference):
    for text in TEXTS:
        expected = reference.encode(text, add_special_tokens=False)
        assert tokenizer.encode_with_offsets(text, int) == (expected.ids, expected.offsets), text


@pytest.mark.parametrize("repo", [GPT2, BERT, ROBERTA])
@pytest.mark.parametrize("match", [True, False])
def test_a_tokenizer_json_gives_the_librarys_result(hub_file, repo, match):
    reference = tokenizers.Tokenizer.from_file(str(hub_file(repo)))
    reference.encode_special_tokens = not match
    tokenizer = tokenmill.load(hub_file(repo), match_special_tokens=match)
    assert_same(tokenizer, reference)
    assert dict(tokenizer.vocab.token_to_idx) == reference.get_vocab()


@pytest.mark.parametrize("options", [{}, {"lowercase": True}])
def test_the_older_formats_match_the_librarys_classes(make, models, options):
    for name, reference_class, more in [
        ("hf_bpe", implementations.CharBPETokenizer, {}),
        ("hf_bytebpe", implementations.ByteLevelBPETokenizer, {}),
        ("hf_bytebpe", implementations.ByteLevelBPETokenizer, {"add_prefix_space": True, "trim_offsets": True}),
        ("hf_bytebpe", implementations.ByteLevelBPETokenizer, {"unicode_normalizer": "nfkc", "trim_offsets": True}),
    ]:
        merges, files = models[name]
        reference = reference_class(files["vocab_file"], merges, **options, **more)
        assert_same(make(name, match_special_tokens=True, **options, **more), reference)
    options = {"lowercase": False, "strip_accents": False, **options}
    reference = implementations.BertWordPieceTokenizer(models["hf_wordpiece"][0], **options)
    assert_same(make("hf_wordpiece", match_special_tokens=True, **options), reference)


@both_paths
def test_truncation_and_padding_saved_in_the_file_are_ignored(hub_file, tmp_path, engine):
    saved = tokenizers.Tokenizer.from_file(str(hub_file(BERT)))
    saved.enable_truncation(8)
    saved.enable_padding(length=8)
    saved.save(str(tmp_path / "tokenizer.json"))
    tokenizer = tokenmill.load(tmp_path, engine=engine)
    markers = len(tokenizer.markers.single.before + tokenizer.markers.single.after)
    assert [len(row(tokenizer, text)[0]) + markers for text in ("red " * 20, "red")] == [22, 3]


@both_paths
def test_special_text_stays_text_after_pickling(hub_file, engine):
    gpt2, t5 = (pickle.loads(pickle.dumps(tokenmill.load(hub_file(repo), engine=engine))) for repo in (GPT2, T5))
    assert row(gpt2, "a<|endoftext|>b")[0] == [64, 27, 91, 437, 1659, 5239, 91, 29, 65]
    assert row(t5, "a</s>b")[0] == [3, 9, 2, 87, 7, 3155, 115]


def test_unigram_spells_out_special_text_as_sentencepiece_does(hub_file):
    for repo, file in [(T5, "spiece.model"), (XLMR, "sentencepiece.bpe.model")]:
        tokenizer = tokenmill.load(hub_file(repo))
        reference = sentencepiece.SentencePieceProcessor(model_file=str(hub_file(repo, file)))
        for text in ["a</s>b", "<s>", "x <pad><unk> <mask>", "<extra_id_0>", "＜/s＞", "<\x01/s>"]:
            assert tokenizer.encode(text) == reference.encode(text, return_type=str)
        assert tokenizer.encode_with_offsets("\x01\x02red fox")[1][-1] == (6, 9)


@both_paths
@pytest.mark.parametrize(
    "model",
    [
        models.WordLevel({"?": 0, "<e>": 1, "a": 2}, "?"),
        models.WordPiece({"?": 0, "<e>": 1, "a": 2}, unk_token="?"),
        models.BPE({"<": 0, "<e>": 1, "a": 2, "e": 3, ">": 4, "<e": 5}, [("<", "e"), ("<e", ">")]),
        models.BPE({"<": 0, "<e>": 1, "a": 2, "e": 3, ">": 4}, [], ignore_merges=True),
        models.Unigram([("<unk>", 0.0), ("<e>", 0.0), ("a", -1.0)], 0),
    ],
)
def test_no_kind_of_model_reaches_a_special_id_from_text(model, engine):
    source = tokenizers.Tokenizer(model)
    source.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    source.add_special_tokens(["<e>"])
    source.add_tokens(["plain"])
    tokenizer = tokenmill.wrap(source, engine=engine)
    ids, _ = row(tokenizer, "a <e> plain")
    assert 1 not in ids
    assert (ids[0], ids[-1], tokenizer.eos_id) == (2, source.token_to_id("plain"), 1)
    assert tokenizer.decode([2, 1]) == "a"
    assert row(tokenmill.wrap(source, match_special_tokens=True, engine=engine), "a <e>")[0] == [2, 1]


@both_paths
@pytest.mark.parametrize("variant", ["plain", "first", "after another step", "added token"])
def test_deleted_characters_never_shift_offsets(hub_file, variant, engine):
    source = tokenizers.Tokenizer.from_file(str(hub_file(T5)))
    if variant == "first":
        source.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    elif variant == "after another step":
        source.normalizer = normalizers.Sequence([normalizers.Strip(), source.normalizer])
    elif variant == "added token":
        source.add_tokens([tokenizers.AddedToken("@@", normalized=False)])
    tokenizer = tokenmill.wrap(source, engine=engine)
    for text in ["\x01\x02red dog", "\x7fé ﬁ dog", " \x01\x02red dog", "a@@\x01\x02\x03red dog", "a \x01b dog"]:
        ids, spans = row(tokenizer, text)
        assert ids == source.encode(text, add_special_tokens=False).ids
        assert text[slice(*spans[-1])].strip() == "dog"
    for text in TEXTS:
        if "<" not in text:
            assert tokenizer.encode(text, int) == source.encode(text, add_special_tokens=False).ids, text


def test_spans_may_overlap_but_lose_no_text(hub_file):
    assert row(tokenmill.load(hub_file(GPT2)), "a🦊b")[1] == [(0, 1), (1, 2), (1, 2), (1, 2), (2, 3)]
    assert row(tokenmill.load(hub_file(T5)), "It is a cat")[1] == [(0, 2), (3, 5), (6, 7), (6, 7), (8, 11)]
    tokenizer = tokenmill.load(hub_file(GPT2))
    for text, spans in zip(TEXTS, tokenizer.encode_with_offsets(TEXTS)[1], strict=True):
        cuts = [start for start, _ in spans] + [len(text)]
        assert "".join(text[start:end] for start, end in pairwise(cuts)) == text


def test_markers_and_roles_come_from_the_file(hub_file):
    roberta, bert, gpt2 = (tokenmill.load(hub_file(repo)) for repo in (ROBERTA, BERT, GPT2))
    single = roberta.markers.single
    assert [single.before[0].id, *roberta.encode("red", int), single.after[0].id] == [0, 2050, 2]
    assert (roberta.bos_id, roberta.eos_id, roberta.pad_id, roberta.max_id) == (0, 2, 1, 50264)
    assert (bert.eos_id, bert.pad_id, gpt2.eos_id, gpt2.pad_id) == (None, 0, 50256, None)
    pair = bert.markers.pair
    assert ([marker.type_id for marker in pair.before + pair.between + pair.after], pair.type_ids) == (
        [0, 0, 1],
        (0, 1),
    )


def test_the_config_beside_the_file_names_the_eos(sample_tokenizer, tmp_path):
    source = tokenizers.Tokenizer.from_file(str(sample_tokenizer))
    source.add_special_tokens(["<stop>"])
    source.save(str(tmp_path / "tokenizer.json"))
    without = tokenmill.load(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": {"content": "<stop>"}}))
    assert (without.eos_id, tokenmill.load(tmp_path).eos_id) == (None, source.token_to_id("<stop>"))
    assert tokenmill.load(tmp_path / "tokenizer.json").fingerprint != without.fingerprint


def test_a_given_vocabulary_must_match(sample_tokenizer):
    own = tokenmill.load(sample_tokenizer).vocab
    assert tokenmill.create("hf_tokenizer", sample_tokenizer, vocab=own).vocab == own
    with pytest.raises(ModelError, match="does not match"):
        tokenmill.create("hf_tokenizer", sample_tokenizer, vocab=tokenmill.Vocab(own.all_tokens[::-1]))


def test_a_lone_surrogate_is_named(make):
    for name in ("hf_tokenizer", "spm"):
        with pytest.raises(InputError, match="row 1: character 1 is a lone surrogate"):
            make(name).encode(["fine", "a\ud83db"])


AFTER_A_FORK = """
import os, sys, tokenmill
tokenizer, texts = tokenmill.load(sys.argv[1], engine=False), ["the mill"] * 500
tokenizer.library.encode_batch(texts)
before = [tokenizer.encode_arrow(texts, unit) for unit in ("char", "none")]
if os.fork() == 0:
    import signal
    signal.alarm(60)
    os._exit(before != [tokenizer.encode_arrow(texts, unit) for unit in ("char", "none")])
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_forked_child_does_not_wait_on_the_librarys_threads(sample_tokenizer):
    environment = {**os.environ, "TOKENIZERS_PARALLELISM": "true"}
    assert subprocess.run([sys.executable, "-c", AFTER_A_FORK, sample_tokenizer], env=environment).returncode == 0


def test_a_large_model_travels_compressed_and_arrives_whole(hub_file):
    tokenizer = tokenmill.load(hub_file(GPT2))
    pickled = pickle.dumps(tokenizer)
    assert len(pickled) < hub_file(GPT2).stat().st_size / 2
    check = "import pickle, sys; print(pickle.load(sys.stdin.buffer).encode('red fox', int))"
    done = subprocess.run([sys.executable, "-c", check], input=pickled, capture_output=True, check=True)
    assert json.loads(done.stdout) == tokenizer.encode("red fox", int)
