"""Kill a job at seeded moments, fill its disk and remove its input; then resume it and compare every byte.

.venv/bin/python scripts/fault_test.py --kills 100
.venv/bin/python scripts/fault_test.py --kills 100 --tasks

It finds a job's processes through /proc, so it needs Linux.
"""

import argparse
import glob
import gzip
import hashlib
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

SAMPLES = Path(__file__).resolve().parents[1] / "samples"
HANG_SECONDS = 300
RECEIPTS = [f"{split}__meta__/{folder}/*.json" for split in ("", "*/") for folder in ("work", "receipts")]
KILLS = ("SIGKILL to the driver", "SIGKILL to a worker", "Ctrl-C")
# Between them, these go through every stage.
VARIANTS = (
    [],
    ["--pack", "512", "--shuffle", "7", "--token-budget", "1M", "--shards", "3", "--format", "megatron"],
    ["--split", "validation=0.1", "--shard-size", "1MB"],
)
TASKS = 2


def require(condition: object, message: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {message}")


def make_corpus(folder: Path, chooser: random.Random) -> None:
    """Plain and compressed files of a few megabytes in all, with one bad record in each."""
    words = [word for path in sorted((SAMPLES / "corpus").iterdir()) for word in path.read_text().split()]
    folder.mkdir()
    for number in range(8):
        lines = [json.dumps({"text": " ".join(chooser.choices(words, k=100))}) for _ in range(700)]
        lines[chooser.randrange(len(lines))] = "{broken"
        content = "\n".join(lines).encode()
        name, content = (
            (f"{number}.jsonl.gz", gzip.compress(content, 1)) if number % 4 == 1 else (f"{number}.jsonl", content)
        )
        (folder / name).write_bytes(content)


def checksums(folder: Path) -> dict[str, str]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


class Job:
    """The command, in a session of its own so that all its processes can be found."""

    def __init__(self, corpus: Path, output: Path, flags: list[str], before: Callable[[], None] | None = None) -> None:
        self._output = output
        self._receipts_before = self.receipts()
        command = [sys.executable, "-m", "tokenmill", "tokenize", corpus, "--tokenizer", SAMPLES / "tokenizer.json"]
        command += ["--output", output, "--workers", "2", "--chunk-size", "200kB", "--on-error", "skip", "-q", *flags]
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed in `end`
        self._driver = subprocess.Popen(command, stderr=self._errors, start_new_session=True, preexec_fn=before)

    def receipts(self) -> int:
        return sum(len(glob.glob(f"{self._output}/{name}")) for name in RECEIPTS)

    def processes(self) -> list[int]:
        found = []
        for status in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError, ValueError):
                state, _, _, session = status.read_text().rpartition(")")[2].split()[:4]
                if int(session) == self._driver.pid and state != "Z":
                    found.append(int(status.parent.name))
        return found

    def wait_for_receipts(self, count: int) -> None:
        deadline = time.monotonic() + HANG_SECONDS
        while self._driver.poll() is None and self.receipts() < self._receipts_before + count:
            require(time.monotonic() < deadline, "the job makes no progress")
            time.sleep(0.001)

    def kill(self, how: str, chooser: random.Random) -> bool:
        """Whether there was anything to kill."""
        workers = [pid for pid in self.processes() if pid != self._driver.pid]
        if self._driver.poll() is not None or (how == "SIGKILL to a worker" and not workers):
            return False
        with suppress(ProcessLookupError):
            if how == "Ctrl-C":
                os.killpg(self._driver.pid, signal.SIGINT)
            else:
                os.kill(chooser.choice(workers) if how == "SIGKILL to a worker" else self._driver.pid, signal.SIGKILL)
            return True
        return False

    def end(self) -> tuple[int, str]:
        """The exit status and stderr, once every process is gone."""
        with suppress(subprocess.TimeoutExpired):
            self._driver.wait(HANG_SECONDS)
        deadline = time.monotonic() + 30
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.01)
        for pid in left:
            os.kill(pid, signal.SIGKILL)
        require(not left, f"processes {left} hung or were left behind")
        with self._errors as errors:
            errors.seek(0)
            return self._driver.returncode, errors.read()


class Trial:
    """One command, and what an unbroken run of it writes."""

    def __init__(self, corpus: Path, output: Path, flags: list[str]) -> None:
        self.corpus, self.output, self.flags = corpus, output, flags
        self.start().end()  # compiles, so that the next run's time is the usual one
        shutil.rmtree(output)
        started = time.monotonic()
        job = self.start()
        status, errors = job.end()
        require(status == 0, errors)
        self.seconds, self.receipts, self.expected = time.monotonic() - started, job.receipts(), checksums(output)
        shutil.rmtree(output)

    def start(self, before: Callable[[], None] | None = None, task: int | None = None) -> Job:
        return Job(self.corpus, self.output, self.flags + ["--task", f"{task}/{TASKS}"] * (task is not None), before)

    def check_claims(self, status: int) -> None:
        """A manifest must mean that all is there, and success that there is a manifest."""
        if status == 0 or (self.output / "__meta__" / "manifest.json").exists():
            require(self.expected.items() <= checksums(self.output).items(), "success was claimed for a wrong output")

    def resume(self, after: str) -> None:
        status, errors = self.start().end()
        require(status == 0, f"resuming after {after}: {errors}")
        differences = self.expected.items() ^ checksums(self.output).items()
        require(not differences, f"after {after}, these differ: {sorted({name for name, _ in differences})}")
        shutil.rmtree(self.output)

    def expect_failure(self, job: Job, words: str) -> None:
        status, errors = job.end()
        require(status != 0 and words in errors and "Traceback" not in errors, f"status {status}, and: {errors}")
        self.check_claims(status)


def kill_once(trial: Trial, how: str, chooser: random.Random, as_tasks: bool) -> str | None:
    """How far the job had come, or None if it ended first. Of array tasks, one is killed while the others run."""
    job, *others = (
        [trial.start(task=task) for task in chooser.sample(range(TASKS), TASKS)] if as_tasks else [trial.start()]
    )
    if chooser.random() < 0.25:
        time.sleep(chooser.uniform(0.1, 1) * trial.seconds)
    else:  # most of a small job is start-up, so aim at the part that writes
        job.wait_for_receipts(chooser.randint(1, max((trial.receipts - job.receipts()) // (1 + as_tasks), 1)))
        time.sleep(chooser.uniform(0, 0.01))
    killed = job.kill(how, chooser)
    status, errors = job.end()
    for other_status, other_errors in [other.end() for other in others]:
        require(other_status == 0, f"a task failed beside one that was killed: {other_errors}")
    trial.check_claims(1 if as_tasks else status)
    if not killed:
        return None
    require("Traceback" not in errors or "KeyboardInterrupt" in errors, f"{how} gave a traceback: {errors}")
    return (
        "before the first receipt"
        if not job.receipts()
        else "midway"
        if job.receipts() < trial.receipts
        else "after the last"
    )


def fill_disk(trial: Trial, small_disk: Path | None) -> None:
    if small_disk is None:
        limit = (20_000, 20_000)  # more than the plan, less than a shard
        trial.expect_failure(trial.start(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)), "cannot write")
        trial.resume("a failed write")
        return
    usual, trial.output, ballast = trial.output, small_disk / "fault-test", small_disk / "fault-test-ballast"
    ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - 1_000_000))
    trial.expect_failure(trial.start(), "No space left")
    ballast.unlink()
    trial.resume("a full disk")
    trial.output = usual


def remove_input(trial: Trial) -> None:
    job = trial.start()
    while not (trial.output / "__meta__" / "work").exists() and job.processes():
        time.sleep(0.001)
    hidden = trial.corpus.rename(trial.corpus.with_name("away"))
    trial.expect_failure(job, f"{trial.corpus}/")  # the words depend on the moment, but they name the file
    hidden.rename(trial.corpus)
    trial.resume("a removed input")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path, help="a filesystem of about 50 MB to fill; else a file size limit")
    parser.add_argument("--tasks", action="store_true", help="kill array tasks, and not the pool")
    parser.add_argument("--quick", action="store_true", help="try only the job that has the most stages")
    arguments = parser.parse_args()
    if arguments.small_disk and shutil.disk_usage(arguments.small_disk).total > 10**9:
        parser.error("--small-disk is filled to the brim, so it must be a filesystem of its own, under 1 GB")
    chooser = random.Random(arguments.seed)
    kills: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory(prefix="tokenmill-faults-") as scratch:
        make_corpus(corpus := Path(scratch, "corpus"), chooser)
        trials = [
            Trial(corpus, Path(scratch, "out"), flags) for flags in (VARIANTS[1:2] if arguments.quick else VARIANTS)
        ]
        fill_disk(trials[0], arguments.small_disk)
        remove_input(trials[0])
        while kills.total() < arguments.kills:
            trials.append(trials.pop(0))
            for _ in range(min(chooser.randint(1, 2), arguments.kills - kills.total())):  # a resumed run is killed too
                how = KILLS[kills.total() % len(KILLS)]
                if moment := kill_once(trials[0], how, chooser, arguments.tasks):
                    kills[how, moment] += 1
            for status, errors in [
                job.end() for job in [trials[0].start(task=n) for n in range(TASKS) if arguments.tasks]
            ]:
                require(status == 0, f"a task that was run again failed: {errors}")
            trials[0].resume(f"kill {kills.total()}")
    for (how, moment), count in sorted(kills.items()):
        print(f"{count:4}  {how}, {moment}")
    print(f"Every resumed run gave the same bytes: {kills.total()} kills, a failed write and a removed input.")


if __name__ == "__main__":
    main()
