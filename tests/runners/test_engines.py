"""What an engine that tokenmill starts may open, and how it ends."""

import ipaddress
import os
import signal
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import psutil
import pytest
from support.engines import OWN_ENGINE, wait_until

import tokenmill
from tokenmill.errors import ConfigError
from tokenmill.run_options import RunOptions
from tokenmill.runners import private_network
from tokenmill.runners.engines import Engine

# One element that says when it has started, and then waits.
DRIVER = """
import pathlib, sys, time
import apache_beam as beam
from tokenmill.run_options import RunOptions
from tokenmill.runners.engines import Engine

def wait(folder):
    pathlib.Path(folder, "started").touch()
    while not pathlib.Path(folder, "go on").exists():
        time.sleep(0.05)
    return folder

if __name__ == "__main__":
    folder, runner, *flags = sys.argv[1:]
    engine = Engine(RunOptions(runner=runner, workers=1, beam_options=tuple(flags)))
    engine.run(beam.Create([folder]) | beam.Map(wait))
    engine.close()
"""


@pytest.fixture
def start_driver(tmp_path):
    def start(runner, flags):
        (tmp_path / "driver.py").write_text(DRIVER)
        drivers.append(driver := psutil.Popen([sys.executable, tmp_path / "driver.py", tmp_path, runner, *flags]))
        wait_until(lambda: (tmp_path / "started").exists() or driver.poll() is not None, 300)
        assert driver.poll() is None
        return driver

    drivers = []
    yield start
    (tmp_path / "go on").touch()
    for driver in drivers:
        if driver.poll() is None:
            driver.kill()


def listening(process="self"):
    """The addresses at which anything listens in a process's network namespace."""
    found = set()
    for table in ("tcp", "tcp6"):
        for line in Path(f"/proc/{process}/net/{table}").read_text().splitlines()[1:]:
            _, local, _, state, *_ = line.split()
            words = bytes.fromhex(local.partition(":")[0])
            address = ipaddress.ip_address(b"".join(words[at : at + 4][::-1] for at in range(0, len(words), 4)))
            if state == "0A":
                found.add((getattr(address, "ipv4_mapped", None) or address, local.partition(":")[2]))
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_engine_of_our_own_listens_only_in_private_and_ends_with_its_driver(engine_name, start_driver, number):
    before = listening()
    driver = start_driver(engine_name, OWN_ENGINE[engine_name])
    family = driver.children(recursive=True)
    assert [address for address, _ in listening() - before if not address.is_loopback] == []
    assert any(listening(process.pid) - before for process in family)
    for process in family:
        if os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net"):
            routes = Path(f"/proc/{process.pid}/net/route").read_text().splitlines()[1:]
            assert [route for route in routes if not route.startswith("lo")] == []
    if engine_name == "dask" and number == signal.SIGKILL:
        return  # its workers wait for their scheduler to come back
    driver.send_signal(number)
    assert driver.wait(60) == -number
    wait_until(lambda: all(map(is_gone, family)), 60)


def test_ctrl_c_cancels_the_job_on_a_cluster(engine, start_driver):
    driver = start_driver(engine.name, engine.flags)
    assert engine.running_jobs() == 1
    driver.send_signal(signal.SIGINT)
    wait_until(lambda: engine.running_jobs() == 0, 60)


@pytest.mark.parametrize("runner", ["beam", "direct", "DirectRunner"])
def test_the_in_memory_runner_starts_nothing_and_listens_nowhere(runner, tmp_path):
    def look(_):
        me = psutil.Process()
        ports = {one.laddr.port for one in me.net_connections() if one.status == psutil.CONN_LISTEN}
        return repr((os.getpid(), ports, {child.pid for child in me.children()}))

    before = look(None)
    step = beam.Create([0]) | beam.Map(lambda _: (tmp_path / "seen").write_text(look(_)))
    Engine(RunOptions(runner=runner)).run(step)
    assert (tmp_path / "seen").read_text() == before


@pytest.mark.parametrize(
    ("runner", "flags", "inputs", "reason"),
    [
        ("flink", ["--flink_master=head:8081"], "in", "reach the cluster"),
        ("spark", ["--spark_master_url=spark://head:7077"], "in", "reach the cluster"),
        ("prism", ["--environment_type=DOCKER"], "in", "workers run elsewhere"),
        ("FlinkRunner", [], "s3://bucket/in", "remote storage"),
        ("direct", ["--direct_running_mode=multi_processing"], "in", "leave out --runner"),
        ("portable", ["--job_endpoint=embed"], "in", "leave out --runner"),
    ],
)
def test_an_engine_that_cannot_be_kept_private_is_refused(runner, flags, inputs, reason):
    job = tokenmill.TokenizeJob(inputs=inputs, tokenizer="whitespace", output="out", runner=runner, beam_options=flags)
    with pytest.raises(ConfigError, match=reason):
        Engine(job)


def test_without_network_namespaces_only_a_named_job_server_is_used(monkeypatch):
    monkeypatch.setattr(private_network.sys, "platform", "darwin")
    monkeypatch.setattr(subprocess, "Popen", None)
    with pytest.raises(ConfigError, match=r"only Linux.*--job_endpoint"):
        Engine(RunOptions(runner="spark"))
    Engine(RunOptions(runner="spark", beam_options=("--job_endpoint=127.0.0.1:1", "--environment_type=DOCKER")))


def test_workers_of_an_older_beam_that_listen_everywhere_are_refused(monkeypatch):
    from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer as Workers

    monkeypatch.setattr(Workers, "start", lambda port=0: None)
    with pytest.raises(ConfigError, match="LOOPBACK"):
        Engine(RunOptions(runner="flink", beam_options=("--job_endpoint=127.0.0.1:1",)))
