"""What every benchmark needs: samples of the corpora, peers, a timed subprocess and a table."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"
TOKENMILL = [sys.executable, "-m", "tokenmill"]
MB = 1_000_000


@dataclass(frozen=True)
class Bench:
    """The settings of one run. `scratch` is an empty folder that is removed afterwards."""

    corpora: Path
    quick: bool
    scratch: Path

    def sample(self, corpus: str, megabytes: float | None = None) -> Path:
        """A JSON Lines file with the first `megabytes` of a corpus, in whole lines; the whole corpus for None."""
        source = self.corpora / f"{corpus}.jsonl"
        if megabytes is None or megabytes * MB >= source.stat().st_size:
            return source
        target = self.scratch / f"{corpus}-{megabytes:g}MB.jsonl"
        if not target.exists():
            with source.open("rb") as lines:
                target.write_bytes(lines.read(int(megabytes * MB)) + lines.readline())
        return target

    def texts(self, corpus: str, megabytes: float | None = None) -> list[str]:
        with self.sample(corpus, megabytes).open("rb") as lines:
            return [json.loads(line)["text"] for line in lines]

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    peak_mib: float  # of the largest process in the tree
    stdout: str


def time_command(command: Sequence[object], env: Mapping[str, str] | None = None) -> Timing:
    """Run a command to its end, start-up included. A failure ends the benchmark and shows the command's stderr."""
    # Linux starts a child's peak memory at its parent's, so a small process in between does the measuring.
    with tempfile.NamedTemporaryFile("r") as report:
        measured = [sys.executable, __file__, report.name, *map(str, command)]
        done = subprocess.run(measured, env={**os.environ, **(env or {})}, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-4000:]}")
        return Timing(*json.load(report), done.stdout)


def _measure(report: str, command: Sequence[str]) -> int:
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    Path(report).write_text(json.dumps([time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_mib]))
    return os.waitstatus_to_exitcode(status)


def peer_python(name: str, *requirements: str) -> Path:
    """The Python of an environment that holds `requirements`. It is made on first use and kept."""
    home = CACHE / "peers" / name
    python, stamp = home / "bin" / "python", home / "requirements.txt"
    wanted = "\n".join(requirements)
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {', '.join(requirements)} in {home}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        stamp.write_text(wanted)
    return python


class Table:
    """A Markdown table of our figure beside another, printed a row at a time."""

    def __init__(self, title: str) -> None:
        print(f"\n### {title}\n\n| Case | tokenmill | Compared with | Its figure | Ratio | Target | Met |")
        print("|---|---:|---|---:|---:|---:|---|", flush=True)

    def compare(
        self,
        case: str,
        ours: float,
        peer: str,
        theirs: float,
        *,
        unit: str = "MB/s",
        target: float | None = None,
        lower_is_better: bool = False,
    ) -> None:
        """The ratio says how many times better our figure is. `target` is the least it should be."""
        ratio = theirs / ours if lower_is_better else ours / theirs
        verdict = ("", "") if target is None else (f"{target:g}x", "yes" if ratio >= target else "**no**")
        self._row(case, _figure(ours, unit), peer, _figure(theirs, unit), f"{ratio:.2f}x", *verdict)

    def measure(self, case: str, ours: float, *, unit: str, at_most: float | None = None) -> None:
        """A figure with no peer, and perhaps a ceiling."""
        verdict = ("", "") if at_most is None else (f"≤ {at_most:g} {unit}", "yes" if ours <= at_most else "**no**")
        self._row(case, _figure(ours, unit), "", "", "", *verdict)

    def _row(self, *cells: str) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)


def _figure(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


if __name__ == "__main__":
    sys.exit(_measure(sys.argv[1], sys.argv[2:]))
