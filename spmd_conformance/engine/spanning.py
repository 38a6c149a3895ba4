"""Runs jobs on the devices of several hosts. This is the first host's side; see `agent`."""

import itertools
import platform
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from time import monotonic
from typing import Any

from spmd_conformance.backends.protocol import Hosts
from spmd_conformance.engine import wire
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.description import BackendUnavailable, Description, server_needed
from spmd_conformance.engine.executors import WorkerExecutor
from spmd_conformance.engine.groups import Group, gave_up, remove
from spmd_conformance.engine.outcomes import Outcome, Refused
from spmd_conformance.hosts.links import SLACK_SECONDS, HostLost, Link, label
from spmd_conformance.hosts.messages import (
    Abandon,
    Answer,
    End,
    Ended,
    Load,
    Loaded,
    Lost,
    Run,
    Start,
)
from spmd_conformance.programs.program import Job
from spmd_conformance.reports.schema import Environment
from spmd_conformance.sockets import free_port
from spmd_conformance.workers.client import Server, WorkerLost

_numbers = itertools.count()


class SpanningExecutor(WorkerExecutor):
    def __init__(
        self,
        choice: BackendChoice,
        server: Server,
        timeout: float,
        links: Sequence[Link],
        shared_folder: Path | None,
    ) -> None:
        super().__init__(choice, server, timeout)
        self._links, self._shared_folder = links, shared_folder
        self.hosts = [platform.node(), *(link.name for link in links)]
        if not self.description.spans_hosts:
            raise BackendUnavailable(
                f"backend {choice.name} cannot join the {choice.device_type} devices of several "
                "hosts: run it on one"
            )
        ours = self.description.environment
        load = Load(
            choice.name, ours.device_type, ours.options, choice.without, choice.claims_lacking
        )
        with server_needed(choice):
            for link in links:
                link.ask(load)
            for link in links:
                theirs = link.answer(Loaded, server.patience).environment
                if differences := list(_differences(theirs, ours)):
                    raise HostLost(f"{link} differs from the first host: {'; '.join(differences)}")

    def run(self, job: Job, meanwhile: Callable[[], object] | None = None) -> Outcome:
        try:
            wire.encode(job)
        except wire.Unsendable as error:
            return Refused(str(error))
        return super().run(job, meanwhile)

    def _new_group(self, devices: int | None, mode: str) -> Group:
        shared = None
        if self._shared_folder:
            try:
                shared = Path(tempfile.mkdtemp(prefix="spmd-", dir=self._shared_folder))
            except OSError as error:
                raise BackendUnavailable(f"cannot use --spmd-shared-dir: {error}") from None
        address = self._links[0].own_address
        hosts = Hosts(len(self.hosts), 0, address, address, free_port(address), shared)
        return SpanningGroup(self._server, self.description, devices, mode, hosts, self._links)


class SpanningGroup(Group):
    """This host's group, and its like on each other host. They live and die together."""

    def __init__(
        self,
        server: Server,
        about: Description,
        devices: int | None,
        mode: str,
        hosts: Hosts,
        links: Sequence[Link],
    ) -> None:
        super().__init__(server, about, devices, mode, hosts)
        self._number, self._links, self._shared = next(_numbers), links, hosts.shared_folder
        self._patience, self._alive_elsewhere = server.patience, True
        shared = str(self._shared) if self._shared else None
        for link in links:
            with suppress(HostLost):  # `receive` will find it lost.
                link.ask(Start(self._number, devices, mode, hosts.address, hosts.port, shared))

    @property
    def alive(self) -> bool:
        return super().alive and self._alive_elsewhere

    def send(self, job: Job, timeout: float) -> None:
        request = Run(self._number, wire.encode(job), timeout)
        for link in self._links:
            link.ask(request)
        super().send(job, timeout)

    def receive(self, timeout: float, abandoned: Callable[[], bool] = lambda: False) -> list[Any]:
        deadline = monotonic() + timeout + SLACK_SECONDS
        answers = _Answers(self._links)
        try:
            answers.add(0, super().receive(timeout, lambda: answers.collect(0) or abandoned()))
        except WorkerLost as lost:
            answers.add(0, _on(label(0, platform.node()), str(lost), lost.output, lost.timed_out))
        while answers.awaited:
            if monotonic() > deadline:
                raise answers.awaited[0].lost(f"no answer within {timeout + SLACK_SECONDS:g} s")
            answers.collect(1)
        self._alive_elsewhere = answers.all_alive
        return answers.replies()

    def tidy(self) -> None:
        super().tidy()
        for folder in self._shared.glob("*") if self._shared else ():
            remove(folder)

    def end(self) -> None:
        super().end()
        # All have ended before any starts again. If a host is lost, what it last said of its
        # processes is no fault of the backend's, so that must not become a result.
        try:
            for link in self._links:
                link.ask(End(self._number))
            for link in self._links:
                link.answer(Ended, self._patience)
        finally:
            if self._shared:
                remove(self._shared)


class _Answers:
    """What each host made of one request."""

    def __init__(self, links: Sequence[Link]) -> None:
        self.awaited, self.all_alive = list(links), True
        self._by_host: dict[int, list[Any] | WorkerLost] = {}
        self._failed = False

    def add(self, host: int, answer: list[Any] | WorkerLost) -> None:
        self._by_host[host] = answer
        if not self._failed and (isinstance(answer, WorkerLost) or any(map(gave_up, answer))):
            self._failed = True
            for link in self.awaited:
                link.send(Abandon())

    def collect(self, seconds: float) -> bool:
        """Takes the answers that have come. Returns whether any host has failed."""
        ready: list[Any] = wait(self.awaited, seconds)  # type: ignore[arg-type]
        for link in ready:
            self.awaited.remove(link)
            match link.answer((Answer, Lost), 0):
                case Answer(replies, alive):
                    self.all_alive &= alive
                    self.add(link.index, wire.decode(replies))
                case Lost(summary, output, timed_out):
                    self.add(link.index, _on(str(link), summary, output, timed_out))
        return self._failed

    def replies(self) -> list[Any]:
        """Those of all processes, unless one was lost."""
        answers: list[Any] = [self._by_host[host] for host in sorted(self._by_host)]
        lost = [answer for answer in answers if isinstance(answer, WorkerLost)]
        if not lost:
            return [reply for replies in answers for reply in replies]
        # When a hang has been ended on one host, the processes on others may die of that.
        lost = [each for each in lost if each.timed_out] or lost
        output = "\n".join(f"{each}:\n{each.output}" for each in lost if each.output)
        raise WorkerLost("; ".join(map(str, lost)), output, lost[0].timed_out)


def _on(host: str, summary: str, output: str, timed_out: bool) -> WorkerLost:
    return WorkerLost(f"{summary} on {host}", output, timed_out)


def _differences(theirs: Environment, ours: Environment) -> Iterator[str]:
    """One report describes all hosts, so they must agree in all that decides a result."""

    def facts(environment: Environment) -> dict[str, Any]:
        fields = ("profile", "precision", "patches", "without")
        named = {name: getattr(environment, name) for name in fields}
        return {**environment.packages, **environment.variables, **named}

    there, here = facts(theirs), facts(ours)
    for name in sorted(there.keys() | here.keys()):
        if there.get(name) != here.get(name):
            yield f"its {name} is {there.get(name, 'missing')}, not {here.get(name, 'missing')}"
