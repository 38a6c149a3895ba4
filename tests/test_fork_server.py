"""The fork server says why it cannot serve, and leaves nothing behind."""

import contextlib
import signal
import socket
import tempfile

import psutil
import pytest
import tiny_services
from scripted import choice_of, write_script
from support import PATIENCE, leftovers, serving, wait_until

from spmd_conformance.catalog import all_checks
from spmd_conformance.engine.check_runner import CheckRunner
from spmd_conformance.engine.executors import WorkerExecutor
from spmd_conformance.workers.client import Server, ServerLost, Worker


@pytest.fixture
def temporary(scratch, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield scratch
    assert leftovers(scratch) == []


def launched(make_service=tiny_services.Echo, patience=PATIENCE):
    return contextlib.closing(Server.launch(make_service, patience))


def ask(worker, *messages):
    worker.send(messages)
    return worker.receive(PATIENCE, lambda reply: False)


@pytest.mark.parametrize(
    ("service", "cause"),
    [
        (tiny_services.aborts_at_import, "was killed by SIGABRT"),
        (tiny_services.exits_at_import, "no accelerator library"),
        (tiny_services.raises_at_import, "ImportError: undefined symbol"),
    ],
)
def test_a_death_at_import_gives_its_cause(temporary, service, cause):
    with launched(service) as server, pytest.raises(ServerLost, match=cause):
        server.describe()


def test_a_hang_at_import_says_where(temporary):
    with launched(tiny_services.hangs_at_import, patience=0.5) as server:
        wait_until((server.folder / "log").read_bytes)
        with pytest.raises(ServerLost, match=r"(?s)no answer within 0\.5 s.*in hangs_at_import"):
            server.describe()


def test_large_messages_reach_their_own_processes(temporary):
    with launched() as server:
        messages = [bytes([index]) * (4 << 20) for index in range(3)]
        assert ask(Worker(server, 3), *messages) == messages


def test_closing_ends_workers_and_their_children(temporary):
    with launched() as server:
        ask(Worker(server, 1), "leave a child")
        assert len(leftovers(temporary)) == 5  # The folder and four processes.


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_supervisor_leaves_nothing(temporary, how):
    with launched() as server:
        ask(Worker(server, 1), "leave a child")
        psutil.Process(server.describe()).parent().send_signal(how)


def test_a_client_that_dies_in_mid_request_does_no_harm(temporary):
    with launched() as server:
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(str(server.folder / "socket"))
        assert ask(Worker(server, 1), "still here") == ["still here"]


def test_only_the_user_can_reach_the_socket(temporary):
    with launched() as server:
        assert server.folder.stat().st_mode & 0o077 == 0


def test_a_tmpdir_too_long_for_a_socket(tmp_path, monkeypatch):
    long = tmp_path / ("é" * 60)
    long.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    with launched() as server:
        assert ask(Worker(server, 1), "hello") == ["hello"]
    assert not server.folder.exists()


def test_a_killed_server_stops_the_run_with_the_cause(temporary, tmp_path):
    check = all_checks()["test_layout.py::test_scalar_is_replicated"]
    choice = choice_of(write_script(tmp_path / "script", "kill the server"))
    with (
        serving(choice) as server,
        contextlib.closing(WorkerExecutor(choice, server, 60)) as runner,
    ):
        checks = CheckRunner(choice, runner)
        assert [checks.run(check, 2).status for _ in range(2)] == ["error"] * 2
    assert "the process was killed by SIGKILL" in checks.stopped
