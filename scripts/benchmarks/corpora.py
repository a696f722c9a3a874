"""Write the benchmark corpora from the text in Debian 12 packages. Needs apt's lists; installs nothing."""

import gzip
import html
import json
import random
import re
import struct
import subprocess
import tarfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.harness import MB, Bench

MANUAL, PAGE, DICTIONARY, CATALOGUE = "*/man[1-8]/*.gz", "*.html", "*.dict.dz", "*.mo"
# For the scripts in which Debian has little prose, the translated messages of large programs.
TRANSLATED = "gnome-control-center-data evolution-common gimp-data libgtk-3-common vlc-l10n"
PACKAGES = {
    "en": {
        DICTIONARY: "dict-gcide dict-wn",
        "*.rst.gz": "linux-doc-6.1",
        "*.rst.txt": "python3.11-doc",
        "*.pod": "perl-doc",
        PAGE: "postgresql-doc-15",
    },
    "code": {"*.go": "golang-1.19-src", "*.py": "libpython3.11-stdlib", "*.rs": "rust-src"},
    "multi": {PAGE: "debian-handbook libreoffice-help-ru libreoffice-help-ko", MANUAL: "manpages-de manpages-ja"},
    "zh": {"*/chinese": "fortunes-zh", MANUAL: "manpages-zh", PAGE: "libreoffice-help-zh-cn"},
    "ja": {PAGE: "libreoffice-help-ja", MANUAL: "manpages-ja"},
    "ko": {PAGE: "libreoffice-help-ko", CATALOGUE: "libreoffice-l10n-ko"},
    **{
        language: {CATALOGUE: f"libreoffice-l10n-{language}", f"*/{language}/*.mo": TRANSLATED}
        for language in ("th", "ar", "hi", "bn")
    },
    "unseen": {
        "*.el.gz": "emacs-el",
        "*.erl": "erlang-src",
        "*.h": "libcgal-dev",
        DICTIONARY: "dict-jargon dict-freedict-eng-hin dict-freedict-eng-ara dict-freedict-jpn-eng",
        MANUAL: "manpages-fr manpages-pl manpages-uk",
        PAGE: "libreoffice-help-el libreoffice-help-vi libreoffice-help-zh-tw racket-doc r-doc-html",
    },
}


def _files(package: str, pattern: str, folder: Path) -> Iterator[str]:
    subprocess.run(["apt-get", "--quiet=2", "download", package], cwd=folder, check=True, stderr=subprocess.DEVNULL)
    (archive,) = folder.iterdir()
    unpacking = subprocess.Popen(["dpkg-deb", "--fsys-tarfile", archive], stdout=subprocess.PIPE)
    with unpacking, tarfile.open(fileobj=unpacking.stdout, mode="r|") as members:
        for member in members:
            if member.isfile() and fnmatch(member.name, pattern):
                content = members.extractfile(member).read()
                if member.name.endswith(".mo"):
                    yield _translations(content)
                    continue
                text = str(gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content, "utf-8", "ignore")
                yield _prose(text) if pattern == PAGE else text
        unpacking.stdout.read()


def _translations(catalogue: bytes) -> str:
    """The distinct messages of a little-endian gettext catalogue, without the marks for shortcut keys."""
    count, _, table = struct.unpack_from("<3I", catalogue, 8)
    places = struct.iter_unpack("<2I", catalogue[table : table + 8 * count])
    messages = dict.fromkeys(str(catalogue[start : start + size], "utf-8", "ignore") for size, start in places)
    return "".join(re.sub("[~_&\0]", "", message) + "\n" for message in messages if not message.isascii())


def _prose(page: str) -> str:
    for unwanted in (r"<script.*?</script>", r"<style.*?</style>", r"<[^>]*>"):
        page = re.sub(unwanted, "", page, flags=re.DOTALL)
    return "".join(line for line in html.unescape(page).splitlines(keepends=True) if not line.isspace())


def _documents(text: str, rng: random.Random) -> Iterator[str]:
    """Whole lines, in sizes with a median of 3,000 characters and a long tail."""
    lines, missing = [], 0.0
    for line in text.splitlines(keepends=True):
        if not lines:
            missing = 3000 * rng.lognormvariate(0, 1)
        lines.append(line)
        if (missing := missing - len(line)) <= 0:
            yield "".join(lines)
            lines = []
    yield "".join(lines)


def run(bench: Bench) -> None:
    bench.corpora.mkdir(parents=True, exist_ok=True)
    for corpus, sources in PACKAGES.items():
        if not (path := bench.corpora / f"{corpus}.jsonl").exists():
            rng = random.Random(0)
            distinct = {
                document
                for pattern, packages in sources.items()
                for package in packages.split()
                for text in _files(package, pattern, bench.new_folder())
                for document in _documents(text, rng)
                if document.strip()
            }
            shuffled = rng.sample(sorted(distinct), len(distinct))
            with path.open("w", encoding="utf-8") as file:
                for number, text in enumerate(shuffled):
                    file.write(json.dumps({"id": f"{corpus}-{number}", "text": text}, ensure_ascii=False) + "\n")
        print(f"{path}: {path.stat().st_size / MB:.0f} MB")
