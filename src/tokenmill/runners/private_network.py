"""Run a Beam pipeline in a process that has a network of its own, with only loopback in it. Linux only.

Flink, Spark and Prism listen on every interface, ask for no password, and have no setting that changes this. Inside a
network namespace, only the engine and its workers can reach those ports. This module is the program of that process.
It imports Beam late, because Linux gives a user namespace only to a process that has one thread.
"""

import ctypes
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

_CLONE_NEWUTS, _CLONE_NEWUSER, _CLONE_NEWNET = 0x04000000, 0x10000000, 0x40000000  # from linux/sched.h
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def start(*arguments: str, **settings: Any) -> subprocess.Popen[bytes]:
    """Start this program in a process group of its own. With no arguments it only tries to make the namespace."""
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, start_new_session=True, **settings)


def why_unavailable() -> str | None:
    """Why this machine cannot make a network namespace, or None if it can."""
    if sys.platform != "linux":
        return "only Linux has network namespaces"
    process = start(stderr=subprocess.PIPE)
    complaint = process.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
    return f"this machine does not allow a network namespace ({complaint})" if process.returncode else None


def _enter() -> None:
    import fcntl

    unshare, user, group = ctypes.CDLL(None, use_errno=True).unshare, os.geteuid(), os.getegid()
    # Root needs no user namespace, and in one it could not read other users' files.
    if unshare(_CLONE_NEWNET | _CLONE_NEWUTS):
        if unshare(_CLONE_NEWNET | _CLONE_NEWUTS | _CLONE_NEWUSER):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    socket.sethostname("localhost")  # the engines look the name up, and its usual address is out of reach


def _end_with_driver() -> None:
    """The driver holds our standard input open, so this also notices one that was killed."""
    with suppress(OSError):
        os.read(0, 1)
    os.killpg(0, signal.SIGTERM)


def _run(folder: Path) -> None:
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.portability.api import beam_runner_api_pb2

    threading.Thread(target=_end_with_driver, daemon=True).start()
    runner, graph, flags = pickle.loads((folder / "pipeline").read_bytes())
    pipeline = beam_runner_api_pb2.Pipeline.FromString(graph)
    try:
        runner.run_portable_pipeline(pipeline, PipelineOptions(flags)).wait_until_finish()
    except Exception as error:
        (folder / "error").write_text(str(error), errors="replace")
        raise


if __name__ == "__main__":
    _enter()
    if sys.argv[1:]:
        _run(Path(sys.argv[1]))
