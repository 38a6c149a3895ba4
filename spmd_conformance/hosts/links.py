"""The connection between the first host and one agent."""

import json
import os
import socket
import struct
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import TypeVar

import msgspec

from spmd_conformance.errors import InputError
from spmd_conformance.hosts.messages import Message, Request, Trouble

SLACK_SECONDS = 30
"""How much longer than its task an agent may take, before it counts as lost."""

_COUNT, _LINKS = "SPMD_CONFORMANCE_HOSTS", "SPMD_CONFORMANCE_LINKS"
_decoder = msgspec.msgpack.Decoder(tuple[int, Message])

M = TypeVar("M")


class HostLost(InputError):
    """The run cannot go on without that host."""


def label(index: int, name: str) -> str:
    return f"host {index} ({name})" if name else f"host {index}"


class Link:
    """Requests are numbered, so that the answer to an interrupted one is not taken for the next."""

    def __init__(self, connected: socket.socket, index: int, name: str) -> None:
        self.index, self.name = index, name
        """Of the host at the other end."""
        self.own_address: str = connected.getsockname()[0]
        connected.setblocking(True)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # For a stall in mid-message.
            connected.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", 600, 0))
        # A host that loses its power closes nothing. These probes find it within a minute.
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if sys.platform == "linux":
            for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
                connected.setsockopt(socket.IPPROTO_TCP, option, 5)
        self._connection = Connection(connected.detach())
        self._number = 0
        self._failure: HostLost | None = None

    def __str__(self) -> str:
        return label(self.index, self.name)

    def fileno(self) -> int:
        return self._connection.fileno()

    def waiting(self) -> bool:
        """Whether `receive` has something to do."""
        return self._connection.poll()

    def send(self, message: Message) -> None:
        try:
            self._connection.send_bytes(msgspec.msgpack.encode((self._number, message)))
        except OSError as error:
            raise self.lost(error.strerror) from None

    def receive(self, seconds: float | None = None, max_bytes: int | None = None) -> Message:
        started = time.monotonic()
        while True:
            left = seconds and max(0, started + seconds - time.monotonic())
            if not self._connection.poll(left):
                raise self.lost(f"no answer within {seconds:g} s")
            try:
                number, message = _decoder.decode(self._connection.recv_bytes(max_bytes))
            except (EOFError, OSError):
                raise self.lost("its connection has closed") from None
            except msgspec.DecodeError as error:
                raise self.lost(f"its message cannot be read: {error}") from None
            if number >= self._number or self.index == 0:  # Only answers can be out of date.
                self._number = number
                return message

    def ask(self, request: Request) -> None:
        if self._failure:
            raise self._failure
        self._number += 1
        self.send(request)

    def answer(self, kind: type[M] | tuple[type[M], ...], seconds: float) -> M:
        message = self.receive(seconds + SLACK_SECONDS)
        if isinstance(message, Trouble):
            raise HostLost(f"{self}: {message.reason}")
        if not isinstance(message, kind):
            raise self.lost(f"it answered {type(message).__name__}")
        return message

    def lost(self, cause: str | None) -> HostLost:
        self._failure = self._failure or HostLost(f"{self} is lost: {cause}")
        return self._failure

    def close(self) -> None:
        self._connection.close()


def publish(count: int, links: Sequence[Link] = ()) -> None:
    """For the rest of this process, and for the pytest that `certify` starts."""
    os.environ[_COUNT] = str(count)
    os.environ[_LINKS] = json.dumps([(link.fileno(), link.index, link.name) for link in links])


def host_count() -> int:
    return int(os.environ.get(_COUNT, "1"))


def link_descriptors() -> list[int]:
    return [descriptor for descriptor, _, _ in json.loads(os.environ.get(_LINKS, "[]"))]


def agents() -> list[Link]:
    """The first host's links to all others."""
    return [
        Link(socket.socket(fileno=os.dup(descriptor)), index, name)
        for descriptor, index, name in json.loads(os.environ.get(_LINKS, "[]"))
    ]
