"""Runs jobs on a backend: in this process, or in workers that may die."""

import logging
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from spmd_conformance.backends.protocol import Backend, Devices, Hosts, Setup
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.description import (
    BackendUnavailable,
    Description,
    describe,
    server_needed,
)
from spmd_conformance.engine.groups import Group, remove
from spmd_conformance.engine.loading import load
from spmd_conformance.engine.outcomes import Failed, Outcome, Refused, Returned, execute, merge
from spmd_conformance.engine.service import Reply
from spmd_conformance.hosts.links import HostLost
from spmd_conformance.programs.program import Job
from spmd_conformance.reports.schema import Runtime
from spmd_conformance.sockets import LOOPBACK, free_port
from spmd_conformance.spec.depth import MAX_DEVICES
from spmd_conformance.workers.client import Server, ServerLost, WorkerLost

# Backends keep caches that only grow. Replacing workers keeps memory flat, and histories short.
MAX_JOBS_PER_WORKER = 1000
MAX_WORKER_BYTES = 1200 << 20
_JOBS_BETWEEN_WEIGHINGS = 25
_START_ATTEMPTS = 3


class Executor:
    description: Description
    hosts: Sequence[str] = ()
    """Their names, if there are several."""

    def __init__(self) -> None:
        self.runtimes: set[Runtime] = set()
        self.history: list[Job] = []
        """What ran in the same worker before the last job, and that job."""

    def run(self, job: Job, meanwhile: Callable[[], object] | None = None) -> Outcome:
        """`meanwhile` may be called while the backend works, to use that time."""
        raise NotImplementedError

    def restart(self, job: Job) -> None:
        """Makes `job` the first that its worker sees."""

    def count_devices(self) -> int:
        raise BackendUnavailable("the reference runs on CPU only")

    def release_hardware(self) -> None:
        """Lets another process have the devices, until the next job."""

    def close(self) -> None:
        """Ends any workers."""


class InlineExecutor(Executor):
    def __init__(self, choice: BackendChoice) -> None:
        super().__init__()
        self._choice = choice
        self.description = describe(choice, load(choice))
        self._backends: dict[int, Backend] = {}
        # Made only while a checkpoint case runs, so that a killed run leaves nothing behind.
        self._folder = Path(tempfile.gettempdir(), f"spmd-{uuid.uuid4().hex}")

    def run(self, job: Job, meanwhile: Callable[[], object] | None = None) -> Outcome:
        self.history = [job]
        with self.session(job) as backend:
            return execute(backend, job)

    @contextmanager
    def session(self, job: Job) -> Iterator[Backend]:
        """The backend, ready for `job`. As in a worker, what it warns of or logs is not shown."""
        if job.devices not in self._backends:
            service = load(self._choice)
            self.runtimes.add(Runtime(*service.start(Setup(job.devices, job.mode, self._folder))))
            self._backends[job.devices] = service.backend
        # Idle OpenMP threads spin, on the cores that the backend needs.
        threads, silenced = torch.get_num_threads(), logging.root.manager.disable
        torch.set_num_threads(1)
        logging.disable()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield self._backends[job.devices]
        finally:
            logging.disable(silenced)
            torch.set_num_threads(threads)
            remove(self._folder)


@dataclass
class _Slot:
    group: Group
    history: list[Job] = field(default_factory=list)


class WorkerExecutor(Executor):
    """Keeps a worker for each device count and mode; on hardware, one at a time."""

    def __init__(self, choice: BackendChoice, server: Server, timeout: float) -> None:
        super().__init__()
        self._choice, self._server, self._timeout = choice, server, timeout
        self._slots: dict[tuple[int | None, str], _Slot] = {}
        self._refusals: dict[tuple[int, str], Refused] = {}
        self.description = describe(choice, server)

    def count_devices(self) -> int:
        """Asks the hardware's runtime."""
        with server_needed(self._choice):
            started = self._start(None, "spmd")
            if isinstance(started, Refused):
                raise BackendUnavailable(f"backend {self._choice.name}: {started.reason}")
            started[0].group.end()
        return len(started[1].names)

    def run(self, job: Job, meanwhile: Callable[[], object] | None = None) -> Outcome:
        with server_needed(self._choice):
            key = self._key(job)
            if key in self._refusals:
                return self._refusals[key]
            if key not in self._slots:
                self.release_hardware()
                started = self._start(job.devices, job.mode)
                if isinstance(started, Refused):
                    return self._refusals.setdefault(key, started)
                self._slots[key] = started[0]
            slot = self._slots[key]
            slot.history.append(job)
            self.history = slot.history
            try:
                outcome, reusable = self._ask(slot, job, meanwhile)
            except BaseException:
                # As when pytest-timeout interrupts: the next case would get this one's reply.
                with suppress(BackendUnavailable):
                    self.restart(job)
                raise
            slot.group.tidy()
            if not reusable or self._worn_out(slot):
                self.restart(job)
            return outcome

    def restart(self, job: Job) -> None:
        if slot := self._slots.pop(self._key(job), None):
            with server_needed(self._choice):
                slot.group.end()

    def release_hardware(self) -> None:
        if self._choice.hardware:
            self.close()

    def close(self) -> None:
        while self._slots:
            with suppress(ServerLost, HostLost):
                self._slots.popitem()[1].group.end()

    def _key(self, job: Job) -> tuple[int, str]:
        return job.devices, "" if self.description.modes_share_workers else job.mode

    def _ask(
        self, slot: _Slot, job: Job, meanwhile: Callable[[], object] | None
    ) -> tuple[Outcome, bool]:
        slot.group.send(job, self._timeout)
        if meanwhile:
            meanwhile()
        try:
            replies: list[Reply] = slot.group.receive(self._timeout)
        except WorkerLost as lost:
            return Failed("timeout" if lost.timed_out else "crash", str(lost), lost.output), False
        outcomes = [reply.outcome for reply in replies]
        # Processes that ended a case differently may be out of step in their collectives.
        in_step = len({None if isinstance(o, Returned) else o[:2] for o in outcomes}) == 1
        return merge(outcomes), slot.group.alive and in_step and all(r.reusable for r in replies)

    def _worn_out(self, slot: _Slot) -> bool:
        jobs = len(slot.history)
        return jobs >= MAX_JOBS_PER_WORKER or (
            jobs % _JOBS_BETWEEN_WEIGHINGS == 0
            and not self._choice.hardware
            and slot.group.memory() > MAX_WORKER_BYTES
        )

    def _new_group(self, devices: int | None, mode: str) -> Group:
        return Group(self._server, self.description, devices, mode, Hosts(port=free_port(LOOPBACK)))

    def _start(self, devices: int | None, mode: str) -> tuple[_Slot, Devices] | Refused:
        for attempt in range(1, _START_ATTEMPTS + 1):
            group = self._new_group(devices, mode)
            try:
                replies = group.receive(self._server.patience)
                break
            except BaseException as error:
                group.end()
                if not isinstance(error, WorkerLost):
                    raise
                # A stray kill deserves another try; a second wait for a hang does not.
                if error.timed_out or attempt == _START_ATTEMPTS:
                    raise self._cannot_start(devices, f"{error}\n{error.output}") from None
        for reply in replies:
            problem = self._problem(reply, devices)
            if problem or isinstance(reply, Refused):
                group.end()
                if problem:
                    raise self._cannot_start(devices, problem)
                return reply
        if len(counts := sorted({len(reply.names) for reply in replies})) > 1:
            group.end()
            raise self._cannot_start(devices, f"its processes count {counts} devices")
        if devices is not None:
            self.runtimes.add(Runtime(reply.type, tuple(reply.names), *reply[2:]))
        return _Slot(group), reply

    def _problem(self, reply: Any, devices: int | None) -> str | None:
        if isinstance(reply, Refused):
            return None
        if isinstance(reply, Failed):
            return f"{reply.summary}\n{reply.detail}"
        if not isinstance(reply, Devices):
            return f"its start method returned {reply!r}, not Devices"
        if reply.type.upper() != self._choice.device_type:
            return f"its runtime came up on {reply.type}, not on {self._choice.device_type}"
        if devices not in (None, len(reply.names)) or not 0 < len(reply.names) <= MAX_DEVICES:
            return f"its runtime reports {len(reply.names)} devices"
        return None

    def _cannot_start(self, devices: int | None, cause: str) -> BackendUnavailable:
        wanted = f"{devices or 'its'} {self._choice.device_type} device{'s' * (devices != 1)}"
        return BackendUnavailable(
            f"backend {self._choice.name} cannot start {wanted}: {cause}".strip()
        )
