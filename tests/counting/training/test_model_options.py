"""Byte fallback, token length, roles, markers and chat templates, as transformers sees them."""

import json

import pytest
from support.counting import command, prose
from support.jobs import write_jsonl

import tokenmill

TEXTS = [*prose(5, 120), *["def f():\n        return  12\n\n\tpass <0x41>"] * 20]
CHATML = "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"


@pytest.fixture
def train(tmp_path):
    def run(*flags, status=0):
        corpus = (
            write_jsonl(tmp_path / "in.jsonl", TEXTS) if not (tmp_path / "in.jsonl").exists() else tmp_path / "in.jsonl"
        )
        assert command("train", corpus, "--vocab-size", 500, "--output", tmp_path / "out", *flags) == status
        return tmp_path / "out"

    return run


def auto(folder):
    return pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
def test_byte_fallback_spells_characters_that_were_never_seen(train, algorithm):
    out = train("--algorithm", algorithm, "--byte-fallback")
    ours, theirs = tokenmill.load(out), auto(out)
    texts = [*TEXTS[:20], "a 🦀 ꙮ <0x41>", *[" two  spaces\r\n", TEXTS[-1]] * (algorithm == "bpe")]
    ids = ours.encode_arrow(texts)["input_ids"].to_pylist()
    assert (ours.path_used, len(theirs), ids) == ("engine", 500, theirs(texts)["input_ids"])
    assert theirs.batch_decode(ids) == ours.decode(ids) == texts
    assert ours.encode("a🦀")[-4:] == ["<0xF0>", "<0x9F>", "<0xA6>", "<0x80>"]
    assert "▁return" in ours.encode(TEXTS[-1]) or algorithm == "unigram"


@pytest.mark.parametrize("flags", ["byte-bpe", "bpe", "wordpiece", "unigram", "bpe --byte-fallback"])
def test_no_token_is_longer_than_the_limit(train, flags):
    tokenizer = tokenmill.load(train("--algorithm", *flags.split(), "--max-token-length", 4))
    learned = [token for token in tokenizer.vocab.non_special_tokens if not token.startswith("<0x")]
    assert max(len(token.removeprefix("##").removesuffix("</w>")) for token in learned) == 4
    assert len(tokenizer.vocab) == 500


def test_roles_markers_reserved_tokens_and_a_template(train, tmp_path):
    (template := tmp_path / "chat.jinja").write_text(CHATML)
    roles = ["--special-token", "bos=<a:b c>", "--special-token", "eos=<x=y>", "--special-token", "pad=<x=y>"]
    flags = [*roles, "--add-bos", "--reserved-special-tokens", 2, "--chat-template", template]
    theirs = auto(out := train(*flags))
    spare = ["<|reserved_special_token_0|>", "<|reserved_special_token_1|>"]
    assert theirs.convert_ids_to_tokens(range(6)) == ["<a:b c>", "<x=y>", "<|im_start|>", "<|im_end|>", *spare]
    assert (len(theirs), theirs.bos_token_id, theirs.eos_token_id, theirs.pad_token_id) == (500, 0, 1, 1)
    assert theirs("a", "b")["input_ids"] == [0, theirs.vocab["a"], 0, theirs.vocab["b"]]
    ids = theirs.apply_chat_template([{"role": "user", "content": "hi"}])["input_ids"]
    assert (ids[:2], ids[-2]) == ([0, 2], 3)
    assert tokenmill.load(out).chat_templates == {"default": CHATML}
    template.write_text(CHATML + "more")
    train(*flags, status=5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--add-bos"], "needs a token with that role"),
        (["--byte-fallback"], "needs --algorithm bpe or unigram"),
        (["--special-token", "eos=<a>", "--special-token", "eos=<b>"], "given to both"),
        (["--reserved-special-tokens", 400], "smaller than the alphabet"),
    ],
)
def test_options_that_cannot_work(train, capsys, flags, message):
    train(*flags, status=2)
    assert message in capsys.readouterr().err


def test_a_template_added_by_hand_passes_verify_and_other_edits_do_not(train):
    out = train()
    config = json.loads((file := out / "tokenizer_config.json").read_bytes())
    file.write_text(json.dumps({"chat_template": CHATML, **config}, indent=4, sort_keys=True))
    (out / "chat_template.jinja").write_text(CHATML)
    assert command("verify", out) == 0
    assert "chat_template" in (train() / "tokenizer_config.json").read_text()
    file.write_text(json.dumps({**config, "chat_template": CHATML, "eos_token": "a"}))
    assert command("verify", out) == 5
