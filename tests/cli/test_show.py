import io
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from support.jobs import SAMPLE_TOKENIZER, reference

from tokenmill.cli.colour import width
from tokenmill.cli.main import run

HOSTILE = "a \x1b]0;title\x07 \x1b[2J \x9b1m \r \u202e z"


def show(*arguments):
    return run(["show", "--tokenizer", str(SAMPLE_TOKENIZER), *arguments])


def pipe_in(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def test_json_has_the_librarys_tokens(capsys):
    text = "The mill 水车 <|endoftext|>"
    assert show("--json", "--tokenizer", "whitespace", text) == 0
    model, words = (result["tokens"] for result in json.loads(capsys.readouterr().out))
    (expected,) = reference([text])
    assert [(one["id"], one["token"], (one["start"], one["end"])) for one in model] == list(
        zip(expected.ids, expected.tokens, expected.offsets, strict=True)
    )
    assert words[2] == {"id": None, "token": "水车", "start": 9, "end": 11}


def test_columns_line_up_beside_wide_characters(capsys):
    assert run(["show", "--tokenizer", "whitespace", "--tokenizer", "unicode_char", "水车水车水车 e\u0301 x"]) == 0
    lines = capsys.readouterr().out.split("\n\n")[-1].splitlines()[2:]
    assert len(lines) == 11
    assert len({width(line[: list(re.finditer(r"\d+:", line))[-1].start()]) for line in lines}) == 1


@pytest.mark.parametrize("flags", [(), ("--json",), ("--color", "always")])
def test_text_cannot_drive_the_terminal(flags, capsys):
    assert show("--tokenizer", "whitespace", *flags, HOSTILE) == 0
    printed = capsys.readouterr().out
    plain = re.sub(r"\x1b\[(38;5;16;48;5;\d+|0)m", "", printed)
    assert (plain != printed) == ("always" in flags)
    assert plain.replace("\n", "").isprintable()


def test_piped_text_and_text_that_looks_like_a_flag(monkeypatch, capsys):
    assert show("--", "-é") == 0
    expected = capsys.readouterr().out
    pipe_in(monkeypatch, "-é".encode("utf-8-sig"))
    assert show() == 0
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"ab\xff", "not UTF-8, at byte 2"), (b"a" * 200_000, "up to 100,000")],
    ids=["bytes", "long"],
)
def test_unsuitable_text_is_refused(content, words, monkeypatch, capsys):
    pipe_in(monkeypatch, content)
    assert show() == 3
    assert words in capsys.readouterr().err


def test_no_command_gives_the_help(capsys):
    assert run([]) == 2
    assert "inspect" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "expected"),
    [("ins", "inspect"), ("tokenize --shard-", "--shard-size"), ("tokenize --format meg", "megatron")],
)
def test_bash_completes(words, expected, capsys):
    assert run(["completion", "bash"]) == 0
    script = f"""{capsys.readouterr().out}
COMP_WORDS=(tokenmill {words}); COMP_CWORD={len(words.split())}
_shtab_tokenmill; echo "${{COMPREPLY[@]}}"
"""
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == [expected]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_accept_their_scripts(shell, capsys):
    assert run(["completion", shell]) == 0
    script = capsys.readouterr().out
    assert "shard-size" in script
    if shutil.which(shell):
        subprocess.run([shell, "-n"], input=script, text=True, check=True, timeout=60)


def test_an_encoding_that_lacks_a_character_is_no_error():
    command = [sys.executable, "-m", "tokenmill", "show", "--tokenizer", "whitespace", "a 水"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}, timeout=120)
    assert done.returncode == 0 and rb"\u6c34" in done.stdout


def test_a_name_in_an_error_cannot_reorder_its_line(capsys):
    assert run(["show", "--tokenizer", "./a\u202eb.json", "x"]) == 4
    assert "a\\u202eb.json" in capsys.readouterr().err
