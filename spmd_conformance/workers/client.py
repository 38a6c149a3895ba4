"""pytest's side of the fork server and of a worker."""

import contextlib
import math
import os
import pickle
import selectors
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from spmd_conformance.workers.endings import clear_away, has_ended

_TAIL_BYTES = 3000
_POLL_SECONDS = 0.25
_GRACE_SECONDS = 1.0
_MAX_STACKS = 8
# A socket's path has room for about 100 bytes.
_MAX_TMPDIR_BYTES = 75

_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[3:]; from pathlib import Path; "
    "from spmd_conformance.workers.server import supervise; "
    "supervise(Path(sys.argv[1]), int(sys.argv[2]))"
)


class ServerLost(Exception):
    """The fork server died or does not answer."""


class WorkerLost(Exception):
    def __init__(self, summary: str, output: str, timed_out: bool) -> None:
        super().__init__(summary)
        self.output = output
        self.timed_out = timed_out


class Server:
    """A running fork server, reached through a socket in its private folder."""

    def __init__(self, folder: Path, patience: float) -> None:
        self.folder = folder
        self.patience = patience
        self._supervisor: subprocess.Popen[bytes] | None = None

    @classmethod
    def launch(cls, make_service: Callable[[], Any], patience: float) -> "Server":
        """Returns at once. Requests wait until `make_service`, which is pickled, has run."""
        fits = len(os.fsencode(tempfile.gettempdir())) <= _MAX_TMPDIR_BYTES
        server = cls(Path(tempfile.mkdtemp(prefix="spmd-", dir=None if fits else "/tmp")), patience)
        folder = server.folder
        (folder / "service").write_bytes(pickle.dumps((patience, make_service)))
        with socket.socket(socket.AF_UNIX) as listener, (folder / "log").open("ab") as log:
            listener.bind(str(folder / "socket"))
            listener.listen(socket.SOMAXCONN)
            server._supervisor = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, folder, str(listener.fileno()), *sys.path],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                env={**os.environ, "TMPDIR": str(folder), "PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )
        return server

    @property
    def ready(self) -> bool:
        """Whether a request would be answered without a wait."""
        return (self.folder / "ready").exists()

    def describe(self) -> Any:
        return self.request(("describe",))

    def new_folder(self) -> Path:
        """It is deleted with the server, at the latest."""
        try:
            return Path(tempfile.mkdtemp(prefix="", dir=self.folder))
        except OSError as error:
            raise ServerLost(f"cannot use its folder {self.folder}: {error.strerror}") from None

    def request(self, request: tuple[Any, ...], fds: Sequence[int] = ()) -> Any:
        try:
            with socket.socket(socket.AF_UNIX) as link:
                link.settimeout(self.patience)
                link.connect(str(self.folder / "socket"))
                socket.send_fds(link, [pickle.dumps(request)], fds)
                with link.makefile("rb") as reply:
                    return pickle.load(reply)
        except TimeoutError:
            raise ServerLost(f"no answer within {self.patience:g} s\n{self._log()}") from None
        except (OSError, EOFError):
            raise ServerLost(self._log() or "its process is gone") from None

    def _log(self) -> str:
        with contextlib.suppress(OSError), (self.folder / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return log.read().decode(errors="replace").strip()
        return ""

    def close(self) -> None:
        """Ends the server and all its workers, if this process launched it."""
        if self._supervisor:
            self._supervisor.communicate()
            if self._supervisor.returncode:  # It was killed before it could do this.
                clear_away(self._supervisor.pid, self.folder)
            self._supervisor = None


class Worker:
    """One or more processes that get each message together, and that live and die together."""

    def __init__(self, server: Server, processes: int) -> None:
        self._server = server
        self._channels: list[Connection] = []
        self._pids: list[int] = []
        self._names = [""] * processes
        self._output, self._stuck = b"", False
        self._log, log_end = os.pipe()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._log, selectors.EVENT_READ)
        # `receive` times the start of a reply. This bounds the wait for the rest of one.
        stall = struct.pack("ll", math.ceil(server.patience), 0)
        try:
            for index in range(processes):
                ours, theirs = socket.socketpair()
                with ours, theirs:
                    ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, stall)
                    self._pids.append(server.request(("fork",), [theirs.fileno(), log_end]))
                    self._channels.append(Connection(ours.detach()))
                self._selector.register(self._channels[-1], selectors.EVENT_READ, index)
        finally:
            os.close(log_end)

    @property
    def alive(self) -> bool:
        """Whether it can take another message."""
        return bool(self._channels) and not self._stuck

    def memory(self) -> int:
        """The resident bytes of the largest process."""
        with contextlib.suppress(psutil.Error):
            return max(psutil.Process(pid).memory_info().rss for pid in self._pids)
        return 0

    def send(self, messages: Sequence[Any]) -> None:
        """One message for each process."""
        self._output = b""
        for channel, message in zip(self._channels, messages, strict=True):
            with contextlib.suppress(OSError):  # `receive` will find the process dead.
                channel.send_bytes(pickle.dumps(message))

    def receive(
        self,
        timeout: float,
        gave_up: Callable[[Any], bool],
        abandoned: Callable[[], bool] = lambda: False,
    ) -> list[Any]:
        """The replies, by process.

        The others may wait for ever on a process that `gave_up`, or on another host that has
        `abandoned` the task. If they do not answer soon after that, the replies so far are
        returned, and the caller must end the worker. If it were ended before all hosts have
        answered, the others would raise errors of our making.
        """
        replies: dict[int, Any] = {}
        deadline, hopeless = time.monotonic() + timeout, False
        while len(replies) < len(self._pids):
            events = self._selector.select(_POLL_SECONDS)
            for key, _ in events:
                if key.data is None:
                    self._read_log()
                    continue
                replies[key.data] = self._read_reply(key.data)
            if not hopeless and (hopeless := any(map(gave_up, replies.values())) or abandoned()):
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            if not events:
                # A child of a dead process can keep its channel open.
                for index, pid in enumerate(self._pids):
                    if has_ended(pid):
                        raise self._crashed(index)
            if len(replies) < len(self._pids) and time.monotonic() > deadline:
                if not hopeless:
                    raise self._timed_out(timeout, set(range(len(self._pids))) - set(replies))
                self._stuck = True
                break
        return [reply for _, reply in sorted(replies.items())]

    def end(self) -> list[str]:
        """Kills the processes and their children, and says how each of them ended."""
        pids, channels = self._pids, self._channels
        if not channels:
            return []
        self._pids, self._channels = [], []
        try:
            return [self._server.request(("end", pid)) for pid in pids]
        finally:
            self._drain_log(0)
            self._selector.close()
            os.close(self._log)
            for channel in channels:
                channel.close()

    def _read_reply(self, index: int) -> Any:
        try:
            pickled = self._channels[index].recv_bytes()
        except (EOFError, OSError):
            raise self._crashed(index) from None
        try:
            self._names[index], reply = pickle.loads(pickled)
        except Exception as error:
            self.end()  # The other processes' replies would be taken for the next message's.
            summary = f"the worker's reply cannot be read: {error!r}"
            raise WorkerLost(summary, self._tail(), timed_out=False) from None
        return reply

    def _who(self, index: int) -> str:
        who = "the worker" if len(self._names) == 1 else f"process {index} of the worker"
        return f"{who} ({self._names[index]})" if self._names[index] else who

    def _crashed(self, index: int) -> WorkerLost:
        ending = self.end()[index]
        return WorkerLost(f"{self._who(index)} {ending}", self._tail(), timed_out=False)

    def _timed_out(self, timeout: float, silent: set[int]) -> WorkerLost:
        # The first may only be waiting for another. It comes last, where the log is not cut.
        for index in reversed(sorted(silent)[:_MAX_STACKS]):
            self._output += f"\n{self._who(index)} did not answer:\n".encode()
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pids[index], signal.SIGUSR1)  # It prints where it is stuck.
            self._drain_log(0.1)
        self.end()
        return WorkerLost(f"no answer within {timeout:g} s", self._tail(), timed_out=True)

    def _read_log(self) -> bytes:
        chunk = os.read(self._log, 1 << 16)
        self._output = (self._output + chunk)[-_TAIL_BYTES:]
        return chunk

    def _drain_log(self, wait: float) -> None:
        """Bounded, since something may still be flooding the pipe."""
        time.sleep(wait)
        os.set_blocking(self._log, False)
        with contextlib.suppress(BlockingIOError):
            for _ in range(16):
                self._read_log()

    def _tail(self) -> str:
        return self._output.decode(errors="replace").strip()
