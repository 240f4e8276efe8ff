"""A fork server: imports one backend once, then forks a fresh worker for each job.

It reads one JSON request a line and answers with one. It never starts a device itself, since a
started device does not survive a fork. When its standard input closes, because the run ended or was
killed, it kills the worker and exits.

`multiprocessing` has one fork server a process, and Keras fixes its backend at import: hence this one.
"""

import contextlib
import ctypes
import errno
import gc
import json
import os
import select
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn

from studylib import host
from studylib.backends import DEFAULT, backend_module, failures

POLL_S = 0.02
PR_SET_PDEATHSIG = 1

Reply = dict[str, Any]


def serve(backend: str = DEFAULT) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must not pass for a reply

    gc.disable()  # the imports leave little garbage, and looking for it slows them
    from studylib.running import worker

    backend_module(backend)
    gc.freeze()  # or each worker's first collection would touch, and so copy, every imported object
    gc.enable()
    for line in sys.stdin:
        print(json.dumps(_supervise(partial(worker.do, backend=backend), json.loads(line))), file=replies, flush=True)


def _supervise(do: Callable[..., Reply], request: dict[str, Any]) -> Reply:
    with tempfile.TemporaryFile("w+") as reply, tempfile.TemporaryFile("w+", errors="replace") as log:
        if (pid := os.fork()) == 0:
            _work(do, request, reply, log)
        try:
            ended, peak = _watch(pid, request)
        finally:
            _kill(pid)
        reply.seek(0)
        log.seek(0)
        output = log.read()[-4000:]
        if ended == 0 and (answer := reply.read()):
            ended = json.loads(answer)
        outcome = ended if isinstance(ended, dict) else _crash(ended, output)
        return {**outcome, "log": output, "peak_host_bytes": peak}


def _work(do: Callable[..., Reply], request: dict[str, Any], reply: IO[str], log: IO[str]) -> NoReturn:
    code = 1
    try:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            with contextlib.suppress(OSError):
                Path("/proc/self/oom_score_adj").write_text("1000")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        json.dump(do(request["job"], request["payload"]), reply)
        reply.flush()
        code = 0
    except OSError as error:
        code = error.errno or 1
    finally:
        os._exit(code)


def _watch(pid: int, request: dict[str, Any]) -> tuple[int | Reply, int]:
    """The worker's exit code, or the reason to stop it; and the most memory it was seen to hold."""
    deadline = time.monotonic() + request["timeout_s"]
    cap, peak = request["memory_cap_bytes"], 0
    while True:
        if select.select([sys.stdin], [], [], POLL_S)[0]:
            raise SystemExit  # no request arrives during a job, so this is the end of input
        ended, status, usage = os.wait4(pid, os.WNOHANG)
        # At the end the kernel knows the true peak, which polling can miss.
        peak = max(peak, usage.ru_maxrss * 1024 if ended and sys.platform == "linux" else host.resident_bytes(pid))
        if peak > cap:
            return {"status": "host oom", "reason": f"It needed more than {cap / 1e9:.1f} GB of host memory."}, peak
        if ended:
            return os.waitstatus_to_exitcode(status), peak
        if time.monotonic() > deadline:
            return {"status": "timeout", "reason": f"It did not end within {request['timeout_s']:.0f} s."}, peak


def _kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        if not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _crash(code: int, output: str) -> Reply:
    if code == -signal.SIGKILL:
        return {"status": "error", "reason": "The worker was killed (SIGKILL), by a user or by the system."}
    if code in (errno.ENOSPC, errno.EDQUOT):
        return {"status": "error", "reason": "The temporary folder is full. Free some space, or set TMPDIR."}
    how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
    last_line = output.strip().rpartition("\n")[2][-300:]
    cause = failures.status(output[-1000:])  # earlier lines may be of allocations that it got over
    status = cause if cause.endswith("oom") else "error"
    return {"status": status, "reason": f"The worker {how}. {last_line}".strip()}


if __name__ == "__main__":
    with contextlib.suppress(SystemExit, BrokenPipeError):
        serve(sys.argv[1])
    os._exit(0)  # the backends' own shutdown takes seconds
