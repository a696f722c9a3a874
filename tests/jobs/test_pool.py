import logging
import os
import subprocess
import sys

import pytest
from support import tasks

from tokenmill.errors import InputError
from tokenmill.runners.pool import Pool, WorkerError
from tokenmill.runners.progress import Progress, announce_compiling

LARGE = 10**8


class Recorded(Progress):
    def __init__(self):
        self.advances = []

    def advance(self, input_bytes, tokens):
        self.advances.append((input_bytes, tokens))


def run(task, count, workers, progress=None):
    with Pool(workers, progress := progress or Progress()) as runner, announce_compiling(progress.note):
        return runner.map(task, range(count), sizes=[LARGE] * count, label="Testing")


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_chunks_are_spread_over_processes_that_end_with_the_job():
    progress = Recorded()
    squares, pids, prepared, has_beam = zip(*run(tasks.Square(), 12, 3, progress), strict=True)
    assert squares == tuple(number * number for number in range(12))
    assert len(set(pids) - {os.getpid()}) == 3
    assert all(prepared) and not any(has_beam)
    assert sorted(progress.advances) == [(10, number) for number in range(12)]
    assert not any(map(is_running, pids))


def test_the_largest_chunk_goes_first_and_results_come_in_order():
    begun = []
    with Pool(1, Progress()) as runner:
        results = runner.map(lambda n, _: begun.append(n) or -n, range(3), sizes=[5, 9, 1], label="")
    assert (begun, results) == ([1, 0, 2], [0, -1, -2])


def test_a_note_on_compiling_comes_once():
    progress, notes = Progress(), []
    progress.note = notes.append
    run(lambda *_: logging.getLogger("tokenmill.compile").info("compiling"), 1, 1, progress)
    assert notes == ["compiling"]


def test_one_worker_needs_no_process():
    assert {pid for _, pid, _, _ in run(tasks.Square(), 3, 1)} == {os.getpid()}


def test_the_same_processes_serve_each_step():
    with Pool(2, Progress()) as runner:
        first, second = (
            runner.map(tasks.Square(), range(count), sizes=[LARGE] * count, label="Testing") for count in (2, 5)
        )
    assert {result[1] for result in first} == {result[1] for result in second}


@pytest.mark.parametrize("workers", [1, 2])
def test_an_error_comes_back_as_itself_and_stops_the_other_workers(workers):
    with pytest.raises(InputError) as caught:
        run(tasks.fail_on_three, 50, workers)
    assert str(caught.value) == "three is bad"


def test_a_dead_worker_fails_the_job():
    with pytest.raises(WorkerError, match="died"):
        run(tasks.die_on_three, 50, 2)


def test_an_error_that_cannot_be_pickled_keeps_its_message():
    with pytest.raises(RuntimeError, match="Unpicklable: very odd"):
        run(tasks.fail_oddly, 2, 2)


def test_a_script_needs_no_main_guard_and_opens_no_port(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import sys
def refuse(event, arguments):
    if event == "socket.connect" or (event == "socket.bind" and arguments[1] != ("::1", 0)):  # urllib3's IPv6 check
        print(event, arguments)
sys.addaudithook(refuse)
from tokenmill.runners.pool import Pool
from tokenmill.runners.progress import Progress
def square(number, report):
    return number * number
with Pool(2, Progress()) as runner:
    print(runner.map(square, [2, 3], sizes=[10**8] * 2, label=""))
""")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.stdout == "[4, 9]\n", done.stderr
