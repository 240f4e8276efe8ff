"""Sending jobs to worker processes, through one fork server a backend."""

import contextlib
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any, Self

from studylib import host, paths
from studylib.backends import REGISTRY, failures, onednn  # noqa: F401 (onednn was released here)
from studylib.errors import StudyError, writing

GRACE_S = 2  # for a worker that was about to answer anyway


class Workers:
    def __init__(self) -> None:
        self._servers: dict[str, _Server] = {}

    def do(
        self,
        backend: str,
        job: str,
        payload: dict[str, Any],
        timeout_s: float = 300,
        memory_cap_bytes: float | None = None,
        ranks: Sequence[int] = (),
        is_moot: Callable[[], bool] = bool,
    ) -> dict[str, Any]:
        """A reply with `status`, and `value` or `reason`. A failed job is a reply, not an exception.

        A worker is forked for each of `ranks`. They are stopped soon after `is_moot` returns true.
        """
        if backend not in self._servers:
            self._servers[backend] = _Server(backend)
        server = self._servers[backend]
        cap = min(memory_cap_bytes or float("inf"), host.spare_memory_bytes())
        reply = None
        try:
            limits = {"timeout_s": timeout_s, "memory_cap_bytes": cap}
            reply = server.ask({"job": job, "payload": payload, "ranks": list(ranks), **limits}, is_moot)
        finally:
            if reply is None:
                last_words = self._servers.pop(backend).stop()
        if reply is None and is_moot():
            return {"status": "error", "reason": failures.STOPPED}
        return reply or {"status": "error", "reason": f"The {backend} process ended. {last_words}".strip()}

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Server:
    def __init__(self, backend: str) -> None:
        if not hasattr(os, "fork"):
            raise StudyError("Measuring needs Linux. On Windows, run it in WSL2.")
        with writing("the temporary folder", "TMPDIR"):
            self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (closed by stop)
        environment = {
            **os.environ,
            **REGISTRY[backend].environment(),
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(paths.PACKAGE.parent), os.getenv("PYTHONPATH")])),
        }
        # A notebook kernel names its own plotting backend, and Keras imports matplotlib.
        environment.pop("MPLBACKEND", None)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "studylib.running.server", backend],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=environment,
            start_new_session=True,  # Ctrl-C is the run's to handle, not a trial's failure
        )

    def ask(self, request: dict[str, Any], is_moot: Callable[[], bool]) -> dict[str, Any] | None:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
        while not select.select([self._process.stdout], [], [], 0.1)[0]:
            if is_moot() and not select.select([self._process.stdout], [], [], GRACE_S)[0]:
                return None
        line = self._process.stdout.readline()
        return json.loads(line) if line else None

    def stop(self) -> str:
        """Ends the server and its worker. Returns the last line that it printed."""
        with contextlib.suppress(subprocess.TimeoutExpired, BrokenPipeError):
            self._process.communicate(timeout=2)
        self._process.kill()
        self._process.wait()
        with self._log:
            self._log.seek(0)
            return self._log.read().strip().rpartition("\n")[2][-300:]
