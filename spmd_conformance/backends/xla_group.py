"""Long-lived ranks in processes that a launcher starts, and the worker that coordinates them.

Nothing here imports torch_xla. Ranks connect to a Unix socket, then get one function per case.
"""

import contextlib
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from multiprocessing.connection import Client, Connection, Listener, wait
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from torch import Tensor

from spmd_conformance.backends.protocol import RankFunction, Unsupported

_GRACE_SECONDS = 1.0
_ENDING_SECONDS = 10.0


class Member(NamedTuple):
    rank: int
    devices: tuple[str, ...]
    """Those of the whole group."""
    pid: int


class Raised(NamedTuple):
    """An exception as text, since not all of them can be pickled."""

    name: str
    text: str
    trace: str
    unsupported: bool

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        trace = "".join(traceback.format_exception(error))
        return cls(type(error).__name__, str(error), trace, isinstance(error, Unsupported))


class RankGroup:
    """Calls `launch(address)` in a thread. It forks the ranks, and each of them calls `serve`."""

    def __init__(self, launch: Callable[[str], None], size: int, folder: Path) -> None:
        self._ended = False
        self._links: dict[Any, Member] = {}
        self._processes: set[Any] = set()
        address = str(folder / "ranks")
        with Listener(address, "AF_UNIX", backlog=2 * size) as listener:
            threading.Thread(target=_watch, args=(launch, address), daemon=True).start()
            while len(self._links) < size:
                self._admit(listener.accept(), size)
        self.devices = next(iter(self._links.values())).devices
        # A worker is asked where it is stuck. Its ranks say that, and its own stack would bury it.
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)

    def _admit(self, link: Any, size: int) -> None:
        self._processes.update(multiprocessing.active_children())
        member = self._receive(link)
        if member is None:  # The launcher has lost a process.
            self._die()
        if isinstance(member, Raised):
            self._raise(member, "while the ranks started")
        taken = [other.rank for other in self._links.values()]
        if len(member.devices) != size or member.rank in taken:
            self._end()
            raise RuntimeError(
                f"the launch should give one group of {size} ranks, but a process came up as "
                f"rank {member.rank} of {len(member.devices)}, after ranks {sorted(taken)}"
            )
        self._links[link] = member

    def run(self, function: RankFunction) -> dict[int, dict[str, Tensor]]:
        message = pickle.dumps(function)
        for link in self._links:
            with contextlib.suppress(OSError):  # Its reply will be found missing.
                link.send_bytes(message)
        replies: dict[int, Any] = {}
        silent, patience = set(self._links), None
        while silent and (ready := wait(silent, patience)):
            for link in ready:
                silent.remove(link)
                reply = replies[self._links[link].rank] = self._receive(link)
                if isinstance(reply, Raised):
                    patience = _GRACE_SECONDS  # The others may wait for it for ever.
        replies = dict(sorted(replies.items()))
        for rank, reply in replies.items():
            if isinstance(reply, Raised):
                self._raise(reply, f"on rank {rank}")
        return replies

    def check_alive(self) -> None:
        if self._ended:
            raise RuntimeError("a rank failed, and that ended its group")

    def _receive(self, link: Any) -> Any:
        try:
            return pickle.loads(link.recv_bytes())
        except (EOFError, OSError):
            self._die()

    def _raise(self, raised: Raised, where: str) -> NoReturn:
        self._end()
        # Under its own name, so that a known deviation reads the same as on emulated devices.
        kind = type(raised.name, (Unsupported if raised.unsupported else Exception,), {})
        raise kind(raised.text) from RuntimeError(f"{where}:\n{raised.trace}")

    def _die(self) -> NoReturn:
        """Ends this process as the rank's ended, so that the case is reported as that crash."""
        account, code = self._first_ending()
        print(account, file=sys.stderr, flush=True)
        self._end()
        if code < 0:
            with contextlib.suppress(OSError):  # SIGKILL has no handler to remove.
                signal.signal(-code, signal.SIG_DFL)
            signal.raise_signal(-code)
        os._exit(code)

    def _first_ending(self) -> tuple[str, int]:
        deadline = time.monotonic() + _ENDING_SECONDS
        while self._processes and time.monotonic() < deadline:
            for process in self._processes:
                # The launcher's pool sends SIGTERM to the survivors.
                if (code := process.exitcode) not in (None, -signal.SIGTERM):
                    ranks = sorted(m.rank for m in self._links.values() if m.pid == process.pid)
                    who = " and ".join(f"rank {rank}" for rank in ranks) or "a rank"
                    ending = signal.strsignal(-code) if code < 0 else f"exit status {code}"
                    return f"the process of {who} ended: {ending}", code
            time.sleep(0.01)
        return "the process of a rank ended", 1

    def _end(self) -> None:
        self._ended = True
        for process in multiprocessing.active_children():
            process.kill()


def serve(
    address: str,
    rank: int,
    devices: tuple[str, ...],
    run: Callable[[RankFunction], dict[str, Tensor]],
) -> None:
    """One rank's life, on the thread that drives its device."""
    with Client(address, "AF_UNIX") as link, contextlib.suppress(EOFError):
        _send(link, Member(rank, devices, os.getpid()))
        while True:
            message = link.recv_bytes()
            try:
                with _saying_where(rank):
                    _send(link, run(pickle.loads(message)))
            except BaseException as error:
                _send(link, Raised.of(error))


@contextlib.contextmanager
def reporting(address: str) -> Iterator[None]:
    """A launcher keeps one process's exception to itself while the others wait for that process."""
    try:
        yield
    except BaseException as error:
        with contextlib.suppress(OSError), Client(address, "AF_UNIX") as link:
            _send(link, None if isinstance(error, BrokenExecutor) else Raised.of(error))
        raise


def _watch(launch: Callable[[str], None], address: str) -> None:
    with contextlib.suppress(BaseException), reporting(address):
        launch(address)
        raise RuntimeError("the launch returned before every rank had started")


def _send(link: Connection, message: object) -> None:
    link.send_bytes(pickle.dumps(message))  # `send` would put tensors in shared memory.


@contextlib.contextmanager
def _saying_where(rank: int) -> Iterator[None]:
    """Writes to the log, which is shown if the case times out, where a slow rank is."""
    done, thread = threading.Event(), threading.get_ident()

    def watch() -> None:
        seconds = 1
        while not done.wait(seconds):
            frame = traceback.extract_stack(sys._current_frames()[thread], 1)[0]
            place = f"{frame.name} ({Path(frame.filename).name}:{frame.lineno})"
            sys.stderr.write(f"rank {rank} is still in {place}\n")
            seconds *= 2

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
