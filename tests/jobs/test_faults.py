import subprocess
import sys
from contextlib import suppress
from itertools import count

import pytest
from support.jobs import checksums, documents, tokenize, write_jsonl

from tokenmill.cli.main import run
from tokenmill.runners import lane_pipeline
from tokenmill.storage.files import Storage


class Crash(BaseException):
    pass


@pytest.mark.skipif(sys.platform != "linux", reason="the script finds processes through /proc")
def test_the_short_fault_test(repo_root):
    script = repo_root / "scripts" / "fault_test.py"
    done = subprocess.run([sys.executable, script, "--kills", "3"], capture_output=True, text=True)
    assert done.returncode == 0 and "3 kills" in done.stdout, done.stderr


@pytest.mark.parametrize("flags", [[], ["--shuffle", "1"]])
def test_a_crash_before_any_one_write_or_removal_is_recovered(tmp_path, monkeypatch, flags):
    """The job replaces an earlier one's output, so that removals are tested too."""
    corpus, output = write_jsonl(tmp_path / "in.jsonl", [*documents(30), None]), tmp_path / "out"
    flags = [*flags, "--chunk-size", "2kB", "--on-error", "skip"]
    monkeypatch.setattr(lane_pipeline, "run_lanes", lambda lanes: lanes.run(0))  # Beam would be most of the time
    assert tokenize(corpus, tmp_path / "unbroken", *flags) == 0
    steps_left = None

    def crashing(method):
        def step(*arguments, **keywords):
            nonlocal steps_left
            if steps_left == 0:
                raise Crash
            steps_left = steps_left and steps_left - 1
            return method(*arguments, **keywords)

        return step

    monkeypatch.setattr(Storage, "create", crashing(Storage.create))
    monkeypatch.setattr(Storage, "remove", crashing(Storage.remove))
    for steps in count():
        assert tokenize(corpus, output, "--chunk-size", "1kB", "--on-error", "skip", "--overwrite") == 0
        steps_left, status = steps, None
        with suppress(Crash):
            status = tokenize(corpus, output, *flags, "--overwrite")
        steps_left = None
        if (output / "__meta__" / "manifest.json").exists():
            assert run(["verify", str(output)]) == 0
        # While the earlier job's receipts remain, only --overwrite may remove them.
        assert tokenize(corpus, output, *flags) == 0 or tokenize(corpus, output, *flags, "--overwrite") == 0
        assert checksums(output) == checksums(tmp_path / "unbroken")
        if status == 0:
            break
    assert steps > 15
