"""Runs the first host's jobs on this host's devices. See `spanning` for the other side."""

from collections.abc import Mapping
from pathlib import Path

from spmd_conformance import hardware
from spmd_conformance.backends import registry
from spmd_conformance.backends.protocol import Hosts
from spmd_conformance.engine import wire
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.description import describe
from spmd_conformance.engine.groups import Group
from spmd_conformance.engine.loading import launch
from spmd_conformance.engine.outcomes import Broken
from spmd_conformance.engine.service import Reply
from spmd_conformance.errors import InputError
from spmd_conformance.hosts.links import Link, host_count
from spmd_conformance.hosts.messages import Answer, End, Ended, Load, Lost, Run, Start
from spmd_conformance.reports.privacy import HIDDEN
from spmd_conformance.workers.client import WorkerLost


def chosen(load: Load, own_backend: str, own_options: Mapping[str, str]) -> BackendChoice:
    """The first host chooses. Only this host's command line can name a module, or a secret."""
    if ":" in load.backend and load.backend != own_backend.strip():
        raise InputError(f"give --spmd-backend {load.backend} on this host too")
    options = dict(load.options)
    for name in (name for name, value in load.options.items() if value == HIDDEN):
        if name not in own_options:
            raise InputError(f"the option {name} is secret, so give it on this host too")
        options[name] = own_options[name]
    name, target = registry.resolve(load.backend)
    return BackendChoice(
        name, target, load.device_type, tuple(options.items()), load.without, load.claims_lacking
    )


class Agent:
    """It outlives the crashes of its workers."""

    def __init__(self, link: Link, index: int, choice: BackendChoice, patience: float) -> None:
        hardware.check_present(choice.device_type)
        self._link, self._index = link, index
        self._groups: dict[int, Group] = {}
        self._server = launch(choice, patience)
        try:
            self.description = describe(choice, self._server)
        except BaseException:
            self.close()
            raise

    def handle(self, request: Start | Run | End) -> Answer | Lost | Ended:
        match request:
            case Start():
                group = self._groups[request.worker] = self._start(request)
                return self._answer(group, self._server.patience)
            case Run(worker, job, timeout):
                self._groups[worker].send(wire.decode(job), timeout)
                return self._answer(self._groups[worker], timeout)
            case End(worker):
                if worker in self._groups:
                    self._groups.pop(worker).end()
                return Ended()

    def close(self) -> None:
        self._server.close()

    def _start(self, request: Start) -> Group:
        shared = Path(request.shared_folder) if request.shared_folder else None
        if shared and not shared.is_dir():  # Every checkpoint would seem to have lost shards.
            raise InputError(f"it does not see the first host's files in {shared.parent}")
        addresses = self._link.own_address, request.first_address
        hosts = Hosts(host_count(), self._index, *addresses, request.port, shared)
        return Group(self._server, self.description, request.devices, request.mode, hosts)

    def _answer(self, group: Group, timeout: float) -> Answer | Lost:
        try:
            # The first host speaks out of turn only if it has given the request up.
            replies = group.receive(timeout, self._link.waiting)
        except WorkerLost as lost:
            return Lost(str(lost), lost.output, lost.timed_out)
        group.tidy()
        try:
            return Answer(wire.encode(replies), group.alive)
        except wire.Unsendable as error:
            return Answer(wire.encode([Reply(Broken(str(error)), reusable=False)]), group.alive)
