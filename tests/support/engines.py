"""Real engines with two workers each, for tests and benchmarks. Start them only under `scripts/isolated`."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

ENGINES = ["dask", "prism", "flink", "spark"]
FETCHED = Path(__file__).parents[2] / ".cache" / "runners"
# Beam's flags for an engine that tokenmill starts itself.
OWN_ENGINE = {
    "dask": [],
    "prism": [f"--prism_location={FETCHED / 'prism'}"],
    "flink": [f"--flink_job_server_jar={FETCHED / 'flink.jar'}", "--flink_version=1.20"],
    "spark": [f"--spark_job_server_jar={FETCHED / 'spark.jar'}"],
}


@dataclass
class Engine:
    name: str
    flags: list[str]
    workers: list[subprocess.Popen] = field(default_factory=list)

    @property
    def command_line(self):
        return ["--runner", self.name, "--", *self.flags]

    def running_jobs(self):
        address = self.flags[0].partition("=")[2]
        if self.name == "dask":
            from distributed import Client

            with Client(address, set_as_default=False) as client:
                return int(any(client.processing().values()))
        import grpc
        from apache_beam.portability.api import beam_job_api_pb2 as api
        from apache_beam.portability.api import beam_job_api_pb2_grpc as stubs

        with grpc.insecure_channel(address) as channel:
            jobs = stubs.JobServiceStub(channel).GetJobs(api.GetJobsRequest()).job_info
        return sum(job.state == api.JobState.RUNNING for job in jobs)

    def pipeline(self, *flags):
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions

        from tokenmill.runners.dask_runner import DASK_RUNNER

        return beam.Pipeline(DASK_RUNNER if self.name == "dask" else self.name, PipelineOptions([*self.flags, *flags]))


@contextmanager
def started(name, folder):
    """The engine's processes work in `folder`, which is not the driver's working folder, and leave their log there."""
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("ab"))

        def start(*command, port=None):
            arguments = [str(argument) for argument in command]
            process = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            if port:
                wait_until(lambda: process.poll() is not None or _listens(port))
                assert process.poll() is None, (folder / "log").read_text()[-3000:]
            return process

        yield _dask(start) if name == "dask" else _job_server(name, start)


def _dask(start):
    from distributed import Client

    address = f"tcp://127.0.0.1:{(port := _free_port())}"
    dask, local = [sys.executable, "-m", "dask"], ["--host=127.0.0.1", "--no-dashboard"]
    start(*dask, "scheduler", *local, f"--port={port}", port=port)
    workers = [start(*dask, "worker", address, *local, "--nthreads=1", "--no-nanny") for _ in range(2)]
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
    return Engine("dask", [f"--dask_client_address={address}"], workers)


def _job_server(name, start):
    port = _free_port()
    if name == "prism":
        start(FETCHED / "prism", f"--job_port={port}", "--serve_http=false", port=port)
    else:
        from apache_beam.runners.portability.spark_runner import SPARK_JAR_JOB_SERVER_JVM_ARGS

        master = ["--spark-master-url=local[2]"] if name == "spark" else []
        java = ["java", "-Xmx2g", *SPARK_JAR_JOB_SERVER_JVM_ARGS, "-jar", FETCHED / f"{name}.jar"]
        start(*java, f"--job-port={port}", "--artifact-port=0", "--expansion-port=0", *master, port=port)
    flags = [f"--job_endpoint=127.0.0.1:{port}", "--environment_type=LOOPBACK"]
    return Engine(name, flags + ["--parallelism=2"] * (name == "flink"))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
