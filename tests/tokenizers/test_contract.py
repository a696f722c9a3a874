"""What every registered tokenizer must do."""

import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import pyarrow as pa
import pytest
from support.awkward import awkward_texts
from support.models import sample_texts

import tokenmill
from tokenmill.errors import ConfigError, InputError

NAMES = [name for name in tokenmill.list_all() if name != "mt3_vocab"]
TEXTS = [*awkward_texts(3, 250), *sample_texts()[::6]]


@pytest.fixture(scope="module")
def made(make):
    return cache(make)


@pytest.fixture(params=NAMES)
def tokenizer(request, made):
    return made(request.param)


def test_offsets_are_in_range_and_in_order(tokenizer):
    for text, tokens, spans in zip(TEXTS, *tokenizer.encode_with_offsets(TEXTS), strict=True):
        assert tokens == tokenizer.encode(text)
        assert len(spans) == len(tokens)
        assert all(0 <= start <= end <= len(text) for start, end in spans), text
        assert all(a[0] <= b[0] and a[1] <= b[1] for a, b in pairwise(spans)), text


def test_ids_agree_with_tokens(tokenizer):
    if not tokenizer.has_ids:
        with pytest.raises(ValueError, match="no vocabulary"):
            tokenizer.encode("a", int)
        return
    vocab = tokenizer.vocab
    unknown = vocab.unk_id if vocab is not None and vocab.has_unk else -1
    for text in TEXTS:
        tokens, spans = tokenizer.encode_with_offsets(text)
        ids = tokenizer.encode(text, int)
        assert tokenizer.encode_with_offsets(text, int) == (ids, spans)
        for token, index in zip(tokens, ids, strict=True):
            assert tokenizer.min_id <= index <= tokenizer.max_id
            assert index == unknown or token == (chr(index) if vocab is None else vocab.to_tokens(index))
            assert index == unknown or token not in tokenizer.special_tokens


@pytest.mark.parametrize("unit", ["char", "byte"])
def test_arrow_and_python_forms_agree(tokenizer, unit):
    found = tokenizer.encode_arrow(pa.array(TEXTS), unit, tokens=True, word_ids=True).to_pylist()
    for text, row in zip(TEXTS, found, strict=True):
        tokens, spans = tokenizer.encode_with_offsets(text)
        if unit == "byte":
            spans = [tuple(len(text[:at].encode()) for at in span) for span in spans]
        assert (row["tokens"], list(zip(row["token_starts"], row["token_ends"], strict=True))) == (tokens, spans), text
        assert row.get("input_ids") == (tokenizer.encode(text, int) if tokenizer.has_ids else None)
        assert len(row["word_ids"]) == len(tokens)
        assert row["word_ids"] == sorted(row["word_ids"])


def test_the_engine_changes_nothing(made, tokenizer, request):
    library = made(request.node.callspec.params["tokenizer"], engine=False)
    assert library.path_used == "library (the engine is off)"
    assert library.fingerprint == tokenizer.fingerprint
    for options in [("char", True, True), ("none", False, False)]:
        assert tokenizer.encode_arrow(TEXTS, *options).to_pylist() == library.encode_arrow(TEXTS, *options).to_pylist()


def test_empty_and_null_input(tokenizer):
    assert tokenizer.encode("") == tokenizer.encode([]) == []
    assert tokenizer.encode_with_offsets([""]) == ([[]], [[]])
    full = tokenizer.encode_arrow(pa.array(["", None, "a"]))
    for column in full.columns:
        assert column[:2].to_pylist() == [[], None]
    for nothing in (pa.array([], pa.string()), pa.chunked_array([], pa.string()), pa.nulls(2), [""]):
        assert tokenizer.encode_arrow(nothing).schema == full.schema
    if tokenizer.name not in ("spacy", "unicode_decode"):
        assert (tokenizer.decode([]), tokenizer.decode([[]])) == ("", [""])


def test_every_layout_of_a_column_gives_the_same(tokenizer):
    texts = ["naïve mill", None, "", "我们 🦊", "the end"]
    expected = tokenizer.encode_arrow(pa.array(texts))
    expected.validate(full=True)
    for column in [
        pa.array(texts, pa.large_string()),
        pa.array(texts, pa.string_view()),
        pa.array(["é skipped", None, "x", *texts, "too"])[3:-1],
        pa.chunked_array([texts[:2], [], texts[2:]], pa.string()),
        pa.array(texts).dictionary_encode(),
    ]:
        assert tokenizer.encode_arrow(column) == expected
    for kind in (pa.list_, pa.large_list, pa.list_view):
        nested = pa.array([[["x"]], [texts[:2], []], None, [None, texts[2:]]], kind(kind(pa.string())))[1:]
        for name, rows in expected.to_pydict().items():
            assert tokenizer.encode_arrow(nested)[name].to_pylist() == [[rows[:2], []], None, [None, rows[2:]]]


def test_bad_calls_name_their_cause(tokenizer):
    with pytest.raises(ConfigError, match="str or int"):
        tokenizer.encode("a", float)
    with pytest.raises(ConfigError, match="char, byte or none"):
        tokenizer.encode_arrow(["a"], "word")
    with pytest.raises(InputError, match="not int64"):
        tokenizer.encode_arrow(pa.array([1]))
    if tokenizer.has_ids and tokenizer.vocab is not None:
        for index in (tokenizer.max_id + 1, -2):
            with pytest.raises(ValueError, match=f"id {index} is out of range"):
                tokenizer.decode([0, index])


def test_threads_may_share_one(tokenizer):
    batches = [TEXTS[start::6] for start in range(6)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(tokenizer.encode_arrow, batches)) == list(map(tokenizer.encode_arrow, batches))


@pytest.mark.parametrize("name", NAMES)
def test_a_text_over_the_limit_is_refused_by_row(make, name):
    with pytest.raises(InputError, match=r"row 1: a text of 12 bytes .* limit of 10"):
        make(name, max_text_bytes=10, engine=False).encode_arrow([["short"], ["short", "éééééé"]])


IN_A_FRESH_PROCESS = """
import pickle, sys
texts, tokenizers = pickle.load(sys.stdin.buffer)
found = [(repr(each), each.vocab, each.encode_with_offsets(texts)) for each in tokenizers]
pickle.dump((found, "numba" in sys.modules), sys.stdout.buffer)
"""


def test_a_fresh_process_needs_no_file_and_no_numba_for_short_texts(models, model_folder, tmp_path):
    def moved(value):
        return value.replace(str(model_folder), str(tmp_path / "gone")) if isinstance(value, str) else value

    shutil.copytree(model_folder, tmp_path / "gone")
    tokenizers = [
        tokenmill.load(moved(file) or name, kind=name, **{key: moved(value) for key, value in options.items()})
        for name, (file, options) in models.items()
        if name in NAMES
    ]
    shutil.rmtree(tmp_path / "gone")
    sent = pickle.dumps((TEXTS[:40], tokenizers))
    child = subprocess.run([sys.executable, "-c", IN_A_FRESH_PROCESS], input=sent, capture_output=True, check=True)
    expected = [(repr(each), each.vocab, each.encode_with_offsets(TEXTS[:40])) for each in tokenizers]
    assert pickle.loads(child.stdout) == (expected, False)


def test_a_loop_over_documents_moves_to_the_engine(make, monkeypatch):
    monkeypatch.setattr("tokenmill.tokenizers.base._WORTH_BUILDING", 2500)
    tokenizer, document = make("hf_tokenizer"), "the mill, " * 100
    expected = [tokenizer.encode_with_offsets(document, int) for _ in range(2)]
    assert "_engine" not in vars(tokenizer)
    monkeypatch.setattr(type(tokenizer), "_split", None)
    assert [tokenizer.encode_with_offsets(document, int) for _ in range(2)] == expected


def test_copies_share_what_is_built_but_not_changes(make):
    original = make("moses")
    first, second = (pickle.loads(pickle.dumps(original)) for _ in range(2))
    assert first.library is second.library
    first.set_vocab(None)
    assert second.vocab == original.vocab
    assert first.fingerprint != second.fingerprint == original.fingerprint


def test_use_does_not_change_the_pickle(make):
    tokenizer = make("hf_tokenizer")
    before = pickle.dumps(tokenizer)
    tokenizer.encode_arrow(["a mill"], tokens=True)
    assert pickle.dumps(tokenizer) == before


@pytest.mark.parametrize("name", ["spm", "t5", "yttm", "hf_bpe", "hf_bytebpe", "hf_wordpiece", "hf_tokenizer"])
def test_a_models_own_vocabulary_cannot_be_replaced(made, name):
    with pytest.raises(NotImplementedError):
        made(name).set_vocab(tokenmill.Vocab(["a"]))


SAMPLING = [
    ("yttm", {"bpe_dropout": 0.3}),
    ("subword_nmt", {"bpe_dropout": 0.3}),
]


@pytest.mark.parametrize(("name", "options"), SAMPLING)
def test_a_seed_fixes_each_records_sample_wherever_it_runs(make, name, options):
    texts = sample_texts()[:12]
    tokenizer = make(name, seed=7, **options)
    expected = tokenizer.encode(texts)
    assert tokenizer.encode_arrow(texts[::-1], tokens=True)["tokens"].to_pylist() == expected[::-1]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(tokenizer.encode, texts)) == expected
    sent = pickle.dumps((texts, [tokenizer]))
    child = subprocess.run([sys.executable, "-c", IN_A_FRESH_PROCESS], input=sent, capture_output=True, check=True)
    assert pickle.loads(child.stdout)[0][0][2][0] == expected
    assert make(name, seed=8, **options).encode(texts) != expected
    unseeded = make(name, **options)
    assert unseeded.encode(texts) != unseeded.encode(texts)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hf_bpe", {"dropout": 0.3}),
        ("hf_bytebpe", {"dropout": 0.3}),
        ("spm", {"nbest": -1, "alpha": 0.3}),
        ("t5", {"nbest": -1, "alpha": 1.0}),
        ("t5", {"nbest": 8, "alpha": 0.1}),
    ],
)
def test_sampling_that_cannot_be_seeded_refuses_a_seed(make, name, options):
    with pytest.raises(ConfigError, match="cannot seed"):
        make(name, seed=1, **options)
    tokenizer, texts = make(name, **options), sample_texts()
    assert tokenizer.encode_arrow(texts) != tokenizer.encode_arrow(texts)


@pytest.mark.parametrize(
    ("name", "special"),
    [
        ("t5", "<extra_id_3>"),
        ("spm", "</s>"),
        ("yttm", "<EOS>"),
        ("bert_full", "[MASK]"),
        ("hf_wordpiece", "[MASK]"),
        ("tiktoken", "<|endoftext|>"),
        ("whitespace", "<pad>"),
        ("moses", "</s>"),
    ],
)
def test_special_text_is_matched_only_when_asked(made, name, special):
    text, index = f"the {special} end", made(name).token_id(special)
    assert index not in made(name).encode_arrow([text])["input_ids"][0].as_py()
    assert made(name).count_special_text(pa.array([special[:-1], text, None, special * 2, special[-1]])) == 2
    row = made(name, match_special_tokens=True).encode_arrow([text], word_ids=True).to_pylist()[0]
    at = row["input_ids"].index(index)
    assert text[row["token_starts"][at] : row["token_ends"][at]] == special
    assert row["word_ids"].count(row["word_ids"][at]) == 1
    assert row["token_ends"][-1] == len(text)
