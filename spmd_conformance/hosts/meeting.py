"""How the hosts come together at the start of a run, and part at its end."""

import contextlib
import platform
import socket
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

from spmd_conformance import __version__
from spmd_conformance.errors import InputError
from spmd_conformance.hardware import import_torch_alone
from spmd_conformance.hosts.links import SLACK_SECONDS, HostLost, Link, label
from spmd_conformance.hosts.messages import Exit, Hello
from spmd_conformance.hosts.place import Place
from spmd_conformance.sockets import listen, resolve
from spmd_conformance.spec import manifest

_POLL_SECONDS = 0.1
_HELLO_SECONDS, _HELLO_BYTES = 5, 4096

T = TypeVar("T")


class Meeting:
    """`patience` is how long a host waits for the others."""

    def __init__(self, place: Place, patience: float) -> None:
        self._place, self._patience = place, patience
        self._deadline = time.monotonic() + patience
        suite = f"{__version__} {manifest.code_digest()[:19]}"
        self._hello = Hello(place.index, len(place.names), platform.node(), suite)
        self.links: list[Link] = []
        """On the first host: those that have arrived."""

    def join(self) -> Link:
        """For an agent."""
        place = self._place
        address, port = self._patiently(lambda: resolve(place.names[0])), place.port
        if store := self._store():
            store.set("address", address)
            port = int(self._await_key(store, "port"))
        connected = self._patiently(lambda: socket.create_connection((address, port), 5))
        link = Link(connected, 0, place.names[0])
        link.send(self._hello)
        return link

    def gather(self) -> None:
        """For the first host."""
        place, store = self._place, self._store()
        if store:  # On this host, its own name may stand for a loopback address.
            address, port = self._await_key(store, "address"), 0
        else:
            address, port = self._patiently(lambda: resolve(place.names[0])), place.port
        try:
            listener = listen(address, port)
        except OSError as error:
            raise InputError(f"cannot listen for the other hosts: {error}") from None
        with listener:
            if store:
                store.set("port", str(listener.getsockname()[1]))
            listener.settimeout(_POLL_SECONDS)
            # Those that come after a misfit are let in too, to be told why the run stops.
            misfits: list[str] = []
            while len(self.links) < len(place.names) - 1:
                misfits += self._admit(self._patiently(listener.accept)[0])
        if misfits:
            raise InputError("; ".join(misfits))
        self.links.sort(key=lambda link: link.index)

    def part(self, code: int, reason: str) -> None:
        """Gives the agents their exit code, and waits until they have ended their workers."""
        for link in self.links:
            with contextlib.suppress(HostLost):
                link.send(Exit(code, reason))
        for link in self.links:
            with contextlib.closing(link), contextlib.suppress(HostLost):
                while link.receive(SLACK_SECONDS):
                    pass

    def _admit(self, connected: socket.socket) -> Iterator[str]:
        """Yields what is wrong with the host. What is no host at all is ignored."""
        link, ours = Link(connected, -1, ""), self._hello
        theirs = None
        with contextlib.suppress(HostLost):
            theirs = link.receive(_HELLO_SECONDS, _HELLO_BYTES)
        if not isinstance(theirs, Hello):
            link.close()
            return
        link.index, link.name = theirs.index, theirs.name
        if theirs.count != ours.count or theirs.index not in self._absent():
            yield f"{link} of {theirs.count} has no place among the {ours.count} hosts of this run"
        if theirs.suite != ours.suite:
            yield f"{link} has suite {theirs.suite}, and the first host has {ours.suite}"
        self.links.append(link)

    def _absent(self) -> list[int]:
        if self._place.index:
            return [0]
        arrived = {link.index for link in self.links}
        return [index for index in range(1, len(self._place.names)) if index not in arrived]

    def _store(self) -> Any:
        place = self._place
        if place.store_prefix is None:
            return None
        import_torch_alone()
        import torch.distributed as dist

        limit = timedelta(seconds=self._patience)
        try:
            store = dist.TCPStore(place.names[0], place.port, timeout=limit)
        except dist.DistError as error:
            raise HostLost(f"{label(0, place.names[0])} is lost: {error}") from None
        return dist.PrefixStore(place.store_prefix, store)

    def _await_key(self, store: Any, key: str) -> str:
        def read() -> str:  # The store's own wait could not be interrupted.
            if not store.check([key]):
                raise TimeoutError
            return store.get(key).decode()

        return self._patiently(read)

    def _patiently(self, attempt: Callable[[], T]) -> T:
        while True:
            with contextlib.suppress(OSError):
                return attempt()
            if not time.monotonic() < self._deadline:
                names = [label(index, self._place.names[index]) for index in self._absent()]
                raise HostLost(
                    f"{' and '.join(names)} did not arrive within {self._patience:g} s. Run the "
                    "same command on every host; --spmd-start-timeout allows more time"
                )
            time.sleep(_POLL_SECONDS)
