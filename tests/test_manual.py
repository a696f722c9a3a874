"""The examples in the README and the manual run, a page at a time and in order, in a copy of the repository's root.

A `console` block must print what it shows, and so must a line `print(...)  # result`. A block is left out if
`<!-- not run: REASON -->` stands on the line before it.
"""

import importlib.util
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import yaml

from tokenmill.cli.main import run
from tokenmill.tokenizers import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
HUB_NAME = re.compile(r"\b(?:openai-community|google-bert|google-t5|FacebookAI|HuggingFaceTB)/[\w-]+")
PROJECT_SCRIPT = re.compile(r"(?:\.venv/bin/python )?(scripts/\S+)")


def blocks(page):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, code) for left_out, language, code in found if language in RUNNERS and not left_out]


def run_shell(code, names):
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if script := PROJECT_SCRIPT.match(line):  # CI runs these on their own
            assert (ROOT / script[1]).is_file()
        elif words[:1] == ["tokenmill"] and not {"|", ">", "<", "&", "&&"} & set(words):
            assert run(words[1:]) == 0, line
        elif words:
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            subprocess.run(
                ["bash", "-eo", "pipefail", "-c", line], check=True, timeout=600, env=os.environ | {"PATH": path}
            )


def run_console(code, names):
    for example in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]:
        command, _, shown = example.partition("\n")
        with redirect_stdout(io.StringIO()) as printed:
            run_shell(command, names)
        assert re.fullmatch(re.escape(shown.strip()).replace("…", ".*"), printed.getvalue().strip(), re.DOTALL), (
            printed.getvalue()
        )


def prints(expected, *values):
    assert " ".join(map(str, values)) == expected


def run_python(code, names):
    if "import tensorflow" in code:  # in a process of its own, as it brings its own builds of several libraries
        python = os.environ.get("TOKENMILL_TENSORFLOW_PYTHON")
        if python or os.environ.get("CI") or importlib.util.find_spec("tensorflow"):
            subprocess.run([python or sys.executable, "-c", code], check=True, timeout=600)
        return
    checked = re.sub(r"print\((.*)\)  # (.*)", lambda line: f"prints({line[2]!r}, {line[1]})", code)
    exec(checked, names)


def check_yaml(code, names):
    assert isinstance(yaml.safe_load(code), dict)


RUNNERS = {"sh": run_shell, "console": run_console, "python": run_python, "yaml": check_yaml}


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, hub_folder):
    for name in sorted({name for _, code in blocks(page) for name in HUB_NAME.findall(code)}):
        hub_folder(name)
    for folder in ("configs", "pipelines", "samples", "transforms"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    names = {"__name__": "manual", "prints": prints}
    for language, code in blocks(page):
        RUNNERS[language](code, names)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text(encoding="utf-8"))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []
