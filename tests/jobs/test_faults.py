import json
import subprocess
import sys
from contextlib import suppress
from itertools import count

import pytest
from support.jobs import checksums, documents, tokenize, write_jsonl

from tokenmill.cli.main import run
from tokenmill.storage.files import Storage


class Crash(BaseException):
    pass


@pytest.mark.skipif(sys.platform != "linux", reason="the script finds processes through /proc")
def test_the_short_fault_test(repo_root):
    script = repo_root / "scripts" / "fault_test.py"
    done = subprocess.run([sys.executable, script, "--kills", "3", "--quick"], capture_output=True, text=True)
    assert done.returncode == 0 and "3 kills" in done.stdout, done.stderr


@pytest.mark.parametrize("flags", [[], ["--shuffle", "1", "--pack", "16", "--shards", "2"]])
def test_a_crash_before_any_one_write_or_removal_is_recovered(tmp_path, monkeypatch, flags):
    """The job replaces an earlier one's output, so that removals are tested too."""
    corpus, output = write_jsonl(tmp_path / "in.jsonl", [*documents(30), None]), tmp_path / "out"
    flags = [*flags, "--chunk-size", "2kB", "--on-error", "skip"]
    assert tokenize(corpus, tmp_path / "unbroken", *flags) == 0
    steps_left, resumed = None, 0

    def crashing(method):
        def step(*arguments, **keywords):
            nonlocal steps_left
            if steps_left == 0:
                raise Crash
            steps_left = steps_left and steps_left - 1
            return method(*arguments, **keywords)

        return step

    for method in ("create", "move", "remove"):
        monkeypatch.setattr(Storage, method, crashing(getattr(Storage, method)))
    for steps in count():
        assert tokenize(corpus, output, "--chunk-size", "3kB", "--on-error", "skip", "--overwrite") == 0
        steps_left, status = steps, None
        with suppress(Crash):
            status = tokenize(corpus, output, *flags, "--overwrite")
        steps_left = None
        if (output / "__meta__" / "manifest.json").exists():
            assert run(["verify", str(output)]) == 0
        # Until its plan is replaced, the folder is the earlier job's, and only --overwrite may take it.
        is_ours = (
            json.loads((output / "__meta__" / "plan.json").read_text())["settings"]["options"]["chunk_size"] == "2kB"
        )
        resumed += is_ours
        assert tokenize(corpus, output, *flags) == (0 if is_ours else 5)
        assert is_ours or tokenize(corpus, output, *flags, "--overwrite") == 0
        assert checksums(output) == checksums(tmp_path / "unbroken")
        if status == 0:
            break
    assert steps > 15 and resumed > 5
