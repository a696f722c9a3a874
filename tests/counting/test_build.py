import io
import pickle
import random
from collections import Counter

import pyarrow as pa
import pytest
from support.counting import in_vocab_order, table_of

from tokenmill import Vocab
from tokenmill.counting.build import Selection, build_vocab
from tokenmill.counting.options import BuildOptions
from tokenmill.errors import ConfigError, InputError
from tokenmill.tokenizers.lookup import Lookup
from tokenmill.vocab.vocab_files import write_vocab

COUNTS = Counter(a=50, b=20, c=20, d=7, e=2, f=1)


def blocks(counter):
    return table_of(dict(in_vocab_order(counter))).blocks(2)


def build(counter, **options):
    return build_vocab(blocks(counter), Selection(BuildOptions(**options), counter.total()))


@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_vocab_made_from_a_counter(seed):
    rng = random.Random(seed)
    counter = Counter(rng.choices([*"abcdefg", "<unk>", "<pad>", "<s>"], k=30)) + Counter(a=4)
    size, least = rng.choice([None, 1, 3, 7]), rng.randint(1, 4)
    built = build(counter, max_size=size, min_count=least, special_token=("pad=<pad>", "bos_token=<s>"))
    assert built == Vocab(counter, size, least, pad_token="<pad>", bos_token="<s>")


@pytest.mark.parametrize(("share", "tokens"), [(0.5, "a"), (0.51, "ac"), (0.7, "ac"), (0.97, "acbd"), (1, "acbdef")])
def test_coverage_keeps_the_fewest_tokens(share, tokens):
    assert build(COUNTS, coverage=share, unk_token="").all_tokens == list(tokens)


def test_reserved_tokens_come_first_and_outside_the_size():
    options = BuildOptions(reserved_token=("<pad>", "c", "f"), special_token=("pad=<pad>",), max_size=2)
    selection = Selection(options, 105)
    chosen = [token for block in selection.tokens(blocks(COUNTS + Counter({"<pad>": 5}))) for token in block]
    assert chosen == ["<pad>", "c", "f", "a", "b", "<unk>"]
    assert (selection.size, selection.distinct, selection.covered) == (6, 7, 91)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"special_token": ("pad=<unk>",)}, "named twice"),
        ({"special_token": ("pad=a", "pad=b")}, "both 'a' and 'b'"),
        ({"special_token": ("<pad>",)}, "needs a role"),
        ({"reserved_token": ("a", "a")}, "named twice"),
        ({"reserved_token": "abc"}, "takes a list"),
        ({"coverage": 99}, "at most 1"),
        ({"min_count": 0}, "at least 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigError, match=message):
        BuildOptions(**options)


@pytest.mark.parametrize("tokens", [["\n"], ["a", "b\rc"], ["a "], [""], ["\u3000"], ["\ufeffa"], ['{"a":', "b"]])
def test_text_file_refuses_what_would_not_load_again(tokens):
    with pytest.raises(ConfigError, match=r"vocab\.txt cannot hold"):
        write_vocab([tokens], {}, io.BytesIO(), io.BytesIO())


def test_lookup_gives_the_unknown_id_to_other_text_and_to_text_that_spells_a_special_token():
    vocab = Vocab(["a", "", "a long token of many bytes"], pad_token="<pad>")
    tokens = pa.array(["skipped", "a long token of many bytes", "", "b", "<pad>", "a"])[1:]
    assert Lookup(vocab).ids(tokens).tolist() == [2, 1, 3, 3, 0]
    assert Lookup(vocab, match_special_tokens=True).ids(tokens).tolist() == [2, 1, 3, 4, 0]


def test_buckets_follow_the_published_values_of_fnv1a():
    lookup = pickle.loads(pickle.dumps(Lookup(Vocab(["x"]), hash_buckets=1000)))
    hashes = [0xAF63DC4C8601EC8C, 0x85944171F73967E8]
    assert lookup.ids(pa.array(["x", "a", "foobar"])).tolist() == [0, *(2 + value % 1000 for value in hashes)]
    assert lookup.max_id == 1001


def test_lookup_in_a_text_file(tmp_path):
    path = tmp_path / "vocab.txt"
    path.write_text("a\n<unk>\n")
    assert Lookup(path).ids(pa.array(["b", "a"])).tolist() == [1, 0]
    path.write_text("a\n")
    with pytest.raises(InputError, match="no id for 'b'"):
        Lookup(path).ids(pa.array(["b", "a"]))


def test_a_file_that_records_no_unknown_token_has_none(tmp_path):
    path = tmp_path / "vocab.json"
    Vocab(["a", "<unk>"], unk_token=None).save(path)
    assert Lookup(path).ids(pa.array(["<unk>"])).tolist() == [1]
    with pytest.raises(InputError, match="no id for 'b'"):
        Lookup(f"file://{path}").ids(pa.array(["a", "b"]))
