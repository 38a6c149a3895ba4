"""Runs scripts, to see whether they fail.

They are forked from a server of their own, which has run a script's preamble and nothing of the
adapter. That is as `python FILE` would run them, without the seconds that the imports take.
"""

import os
import runpy
import traceback
from functools import partial
from pathlib import Path
from string import Template

from spmd_conformance.workers.client import Server, Worker, WorkerLost


class _Service:
    def __init__(self, preamble: str) -> None:
        exec(Template(preamble).substitute(devices=1), {})

    def describe(self) -> None:
        """There is nothing to say."""

    def handle(self, path: str) -> str | None:
        log = Path(path).with_suffix(".log")  # A rank's process may only print its error.
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
        try:
            runpy.run_path(path, run_name="__main__")
        except BaseException:
            return log.read_text(errors="replace") + traceback.format_exc()
        return None


class Trial:
    def __init__(self, preamble: str, patience: float) -> None:
        self._server = Server.launch(partial(_Service, preamble), patience)

    def failure(self, script: str, timeout: float) -> str | None:
        """How the script fails, or None if it passes."""
        path = self._server.new_folder() / "script.py"
        path.write_text(script, "utf-8")
        worker = Worker(self._server, 1)
        try:
            worker.send([str(path)])
            return worker.receive(timeout, lambda reply: False)[0]
        except WorkerLost as lost:
            return f"{lost}\n{lost.output}"
        finally:
            worker.end()

    def close(self) -> None:
        self._server.close()
