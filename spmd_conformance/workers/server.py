"""The supervisor, the fork server and the workers' loop."""

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import pickle
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, Protocol

from spmd_conformance.imports import quick_imports
from spmd_conformance.workers.endings import clear_away, describe_ending

# At Python's default, a tenth of DTensor's planning is spent on looking for garbage.
_OBJECTS_PER_COLLECTION = 50_000


class Service(Protocol):
    def describe(self) -> Any:
        """The answer to `Server.describe`."""

    def handle(self, message: Any) -> Any:
        """Answers one message in a worker."""


def supervise(folder: Path, listener_fd: int) -> NoReturn:
    """Standard input is a pipe from pytest, which closes even if pytest is killed."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    server = _fork(lambda: _serve(folder, socket.socket(fileno=listener_fd)))

    def note_ending(*_: object) -> None:
        with contextlib.suppress(ChildProcessError):
            pid, status = os.waitpid(server, os.WNOHANG)
            if pid:
                print(f"the process {describe_ending(status)}", file=sys.stderr, flush=True)
                os.close(listener_fd)  # Only now do clients see that nobody will answer.

    signal.signal(signal.SIGCHLD, note_ending)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        note_ending()
        sys.stdin.buffer.read()
    finally:
        clear_away(os.getpid(), folder)
        os._exit(0)


def _fork(body: Callable[[], None]) -> int:
    pid = os.fork()
    if pid:
        return pid
    try:
        body()
        os._exit(0)
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            os._exit(stop.code or 0)
        print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _serve(folder: Path, listener: socket.socket) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    faulthandler.enable(all_threads=False)
    patience, make_service = pickle.loads((folder / "service").read_bytes())
    # Shortly before clients give up, the log says where the import is stuck.
    faulthandler.dump_traceback_later(patience * 0.8)
    with quick_imports():
        service: Service = make_service()
    faulthandler.cancel_dump_traceback_later()
    (folder / "ready").touch()
    while True:
        client, _ = listener.accept()
        # A client that was killed in mid-request must not take the server with it.
        with client, contextlib.suppress(OSError, EOFError):
            request, fds, _, _ = socket.recv_fds(client, 1024, 2)
            match pickle.loads(request):
                case ("describe",):
                    reply = service.describe()
                case ("fork",):
                    reply = _fork(lambda: _work(service, [listener, client], *fds))  # noqa: B023
                    os.setpgid(reply, reply)
                case ("end", pid):
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(pid, signal.SIGKILL)
                    reply = describe_ending(os.waitpid(pid, 0)[1])
            for fd in fds:
                os.close(fd)
            client.sendall(pickle.dumps(reply))


def _work(service: Service, inherited: list[socket.socket], channel_fd: int, log_fd: int) -> None:
    for unused in inherited:
        unused.close()
    os.dup2(log_fd, 1)
    os.dup2(log_fd, 2)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    # The original stays open until the exit, or pytest would kill a process that is still ending.
    channel = Connection(os.dup(channel_fd))
    process = multiprocessing.current_process()
    process.name = ""  # A service may set it, and crashes and hangs are then reported under it.
    while True:
        try:
            message = channel.recv_bytes()
        except EOFError:
            return
        reply = service.handle(pickle.loads(message))
        channel.send_bytes(pickle.dumps((process.name, reply)))
