"""An output resumes only while its fingerprint stays, so it must stay exactly as long as the rows do."""

import pytest
from support.examples import END

import tokenmill
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.options import ExampleOptions


def fingerprint(path, match_special_tokens=False, **options):
    tokenizer = tokenmill.load(path, match_special_tokens=match_special_tokens)
    own = {name: options.pop(name) for name in ("keep", "ids_only", "text_column") if name in options}
    return ExampleBuilder(tokenizer, ExampleOptions(**options), **own).fingerprint[:24]


@pytest.mark.parametrize(
    ("options", "released"),
    [
        ({}, "9805f5c231599ce731a68652"),
        ({"keep": ["id"], "append_eos": True}, "d36aacce8d6ebc08f254c6a2"),
        ({"pack": 8, "drop_remainder": True, "ids_only": True}, "d111c720ac777f1e9625cf2b"),
        (
            {"max_length": 9, "overlap": 2, "pad": True, "pad_token": END, "padding_side": "left"},
            "37eb3da6da86e61c2cf36530",
        ),
        ({"max_length": 9, "truncation_side": "left", "pair_column": "b", "tokens": True}, "13f6a7f63df55bb173ca607c"),
        ({"span_column": "s", "labels": ("A", "B"), "label_scheme": "io"}, "e224bdb18f324f29b0290c29"),
        ({"extra_columns": {"de": "whitespace"}, "text_column": "en"}, "e23aa8aeacd9f091210eabe8"),
        ({"match_special_tokens": True}, "5e14587641fbcd23bee89dde"),
    ],
)
def test_fingerprints_are_those_of_version_0_2_0(sample_tokenizer, options, released):
    assert fingerprint(sample_tokenizer, **options) == released
