"""The processes that hold a backend's devices on this host."""

import pickle
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from spmd_conformance.backends.protocol import Devices, Hosts, Setup
from spmd_conformance.engine.description import Description
from spmd_conformance.engine.outcomes import Returned
from spmd_conformance.engine.service import Reply
from spmd_conformance.programs.program import Job
from spmd_conformance.workers.client import Server, Worker


class Group:
    """Once made, it is starting its devices, and `receive` tells how that went."""

    def __init__(
        self, server: Server, about: Description, devices: int | None, mode: str, hosts: Hosts
    ) -> None:
        counts = about.rank_processes if mode == "ranks" else about.processes
        self._processes = counts[devices and devices // hosts.count]
        self._folder = server.new_folder()
        self._worker = Worker(server, self._processes)
        self._worker.send(
            [Setup(devices, mode, self._folder, index, hosts) for index in range(self._processes)]
        )

    @property
    def alive(self) -> bool:
        return self._worker.alive

    def memory(self) -> int:
        return self._worker.memory()

    def send(self, job: Job, timeout: float) -> None:
        """`timeout` is what `receive` will be given."""
        self._worker.send([pickle.dumps(job)] * self._processes)

    def receive(self, timeout: float, abandoned: Callable[[], bool] = lambda: False) -> list[Any]:
        """As `Worker.receive`."""
        return self._worker.receive(timeout, gave_up, abandoned)

    def tidy(self) -> None:
        """Deletes the files of the last case."""
        remove(self._folder / "case")

    def end(self) -> None:
        self._worker.end()
        remove(self._folder)


def gave_up(reply: Any) -> bool:
    outcome = reply.outcome if isinstance(reply, Reply) else reply
    return not isinstance(outcome, Devices | Returned)


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder, ignore_errors=True)
