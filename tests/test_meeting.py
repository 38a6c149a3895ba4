"""How hosts find each other, and what crosses the network between them."""

import contextlib
import os
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
from standins import tpu_host_fixture  # noqa: F401
from support import PATIENCE, drawing, reference_runner
from two_hosts import torchrun_variables

from spmd_conformance.catalog import all_checks
from spmd_conformance.engine import wire
from spmd_conformance.engine.agent import chosen
from spmd_conformance.errors import InputError
from spmd_conformance.hosts import meeting, place
from spmd_conformance.hosts.meeting import Meeting
from spmd_conformance.hosts.messages import Answer, End, Ended, Exit, Load
from spmd_conformance.hosts.place import Place, find_place
from spmd_conformance.plugin.hosts import fitted_to_hosts
from spmd_conformance.plugin.options import Settings
from spmd_conformance.programs.program import Job
from spmd_conformance.sockets import LOOPBACK, free_port


def test_torchruns_variables_give_the_place_and_reach_no_worker(monkeypatch):
    monkeypatch.setattr(os, "environ", {**torchrun_variables(1, 1234), "OTHER": "kept"})
    assert find_place("CPU") == Place(1, (LOOPBACK, ""), 1234)
    assert os.environ == {"OTHER": "kept"}


def test_several_agents_on_a_host_are_refused(monkeypatch):
    monkeypatch.setattr(os, "environ", {**torchrun_variables(1, 1234), "LOCAL_WORLD_SIZE": "2"})
    with pytest.raises(InputError, match="--nproc-per-node 1"):
        find_place("CPU")


@pytest.fixture
def metadata(tpu_host, monkeypatch):
    """What a stand-in for the metadata server answers, by key."""
    answers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            known = self.headers["Metadata-Flavor"] == "Google" and self.path[1:] in answers
            self.send_response(200 if known else 404)
            self.end_headers()
            self.wfile.write(answers.get(self.path[1:], "").encode())

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        monkeypatch.setattr(place, "METADATA", f"http://{LOOPBACK}:{server.server_port}")
        monkeypatch.delenv("TPU_SKIP_MDS_QUERY")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield answers
        server.shutdown()


def test_a_tpu_vm_learns_its_slice_from_the_metadata(metadata):
    with pytest.raises(InputError, match=r"cannot ask .* TPU_SKIP_MDS_QUERY=1"):
        find_place("TPU")
    metadata["tpu-env"] = "ACCELERATOR_TYPE: 'v4-16'\nWORKER_ID: '1'\n"
    metadata["worker-network-endpoints"] = "a:1:127.0.0.1,b:2:127.0.0.2"
    assert find_place("TPU") == Place(1, ("127.0.0.1", "127.0.0.2"), place.SLICE_PORT)
    assert find_place("CPU") is None
    metadata["worker-network-endpoints"] = "a:1:127.0.0.1"
    assert find_place("TPU") is None


def test_a_host_of_a_slice_must_know_its_place(tpu_host, monkeypatch):
    monkeypatch.setenv("TPU_WORKER_HOSTNAMES", "127.0.0.1,127.0.0.2")
    monkeypatch.setenv("TPU_WORKER_ID", "2")
    with pytest.raises(InputError, match=r"set TPU_WORKER_ID .* from 0 to 1; it is '2'"):
        find_place("TPU")


def hosts(count, patience=PATIENCE):
    names, port = tuple(f"127.0.0.{n + 1}" for n in range(count)), free_port(LOOPBACK)
    return lambda index: Meeting(Place(index, names, port), patience)


@contextlib.contextmanager
def met(first, *others):
    """Gives the links of the others, and what the first host's wait came to."""
    with ThreadPoolExecutor(1) as thread, contextlib.ExitStack() as stack:
        gathering = thread.submit(first.gather)
        links = [stack.enter_context(contextlib.closing(other.join())) for other in others]
        yield links, gathering.exception()


def test_a_host_that_never_arrives_is_named():
    host = hosts(3, patience=1)
    with met(host(0), host(1)) as (_, error):
        assert "host 2 (127.0.0.3) did not arrive within 1 s" in str(error)
    with pytest.raises(InputError, match=r"host 0 \(127.0.0.1\) did not arrive"):
        hosts(2, patience=0.1)(1).join()


def test_another_suite_is_named_and_all_hosts_are_told(monkeypatch):
    host = hosts(3)
    first, last = host(0), host(2)
    monkeypatch.setattr(meeting, "__version__", "0.0.1")
    with met(first, host(1), last) as (links, error):
        assert str(error).startswith("host 1 (")
        assert "has suite 0.0.1" in str(error)
        parting = threading.Thread(target=first.part, args=[4, "why"])
        parting.start()
        assert [link.receive(PATIENCE) for link in links] == [Exit(4, "why")] * 2
    parting.join()


def test_two_hosts_in_one_place_are_refused():
    host = hosts(3)
    with met(host(0), host(1), host(1)) as (_, error):
        assert "has no place among the 3 hosts" in str(error)


def test_a_visitor_that_is_no_host_is_ignored():
    port = free_port(LOOPBACK)
    first, second = (Meeting(Place(index, (LOOPBACK, ""), port), PATIENCE) for index in (0, 1))

    def join():
        while True:
            with (
                contextlib.suppress(OSError),
                socket.create_connection((LOOPBACK, port)) as visitor,
            ):
                visitor.sendall(b"GET / HTTP/1.1\r\n")
                with contextlib.suppress(ConnectionResetError):
                    assert visitor.recv(1) == b""
                return second.join()

    with met(first, SimpleNamespace(join=join)) as (_, error):
        assert (error, [link.index for link in first.links]) == (None, [1])


def test_the_answer_to_an_interrupted_request_is_not_taken_for_the_next():
    host = hosts(2)
    with met(first := host(0), host(1)) as ([to_first], _):
        [link] = first.links
        for answer in (Answer(b"", alive=True), Ended()):
            link.ask(End(0))
            to_first.receive(PATIENCE)
            to_first.send(answer)
        assert link.answer(Ended, PATIENCE) == Ended()
        with pytest.raises(InputError, match=r"host 1 .* is lost: no answer within 0.01 s"):
            link.receive(0.01)


@pytest.mark.parametrize("profile", ["gspmd", "dtensor"])
def test_every_test_can_be_sent_to_another_host(profile):
    for check in all_checks().values():
        if check.applies(profile, 4):
            job = check.job(check.draw(drawing(4, profile)), 4)
            assert repr(wire.decode(wire.encode(job))) == repr(job)


def test_readings_arrive_bit_for_bit():
    check = all_checks()["test_layout.py::test_each_device_holds_its_tile[float16]"]
    outcome = reference_runner().run(check.job(check.draw(drawing(4)), 4))
    odd = [np.array(-0.0), np.zeros((0, 2), bool), np.arange(6).reshape(2, 3).T, torch.Size([1])]
    sent = [outcome, odd, {1: (float("nan"), -0.0, [None])}]
    with np.printoptions(threshold=10**7, floatmode="unique"):
        assert repr(wire.decode(wire.encode(sent))) == repr(sent)


@pytest.mark.parametrize("value", [Job(drawing, {}, "spmd", 2), torch.ones(1), np.array([None])])
def test_only_plain_data_and_bundled_tests_are_sent(value):
    with pytest.raises(wire.Unsendable):
        wire.encode(value)


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps([1]),
        *map(
            msgspec.msgpack.encode,
            [
                ["test", "os.getpid"],
                ["test", "test_layout.any_tensor"],
                ["Path"],
                ["array", "O", [1], b"0" * 8],
            ],
        ),
    ],
)
def test_nothing_else_is_read(data):
    with pytest.raises((KeyError, ValueError, msgspec.DecodeError)):
        wire.decode(data)


def test_only_a_hosts_own_command_line_names_a_module_or_a_secret():
    load = Load("acme:Backend", "CPU", {"key": "***", "mode": "fast"}, (), claims_lacking=False)
    with pytest.raises(InputError, match="give --spmd-backend acme:Backend on this host too"):
        chosen(load, "", {"key": "k"})
    with pytest.raises(InputError, match="key is secret"):
        chosen(load, "acme:Backend", {})
    assert dict(chosen(load, "acme:Backend", {"key": "k"}).options) == {"key": "k", "mode": "fast"}


def test_device_counts_are_shared_equally(monkeypatch):
    def fitted(counts, typed):
        fields = dict.fromkeys(Settings.__dataclass_fields__)
        fields |= {"choice": SimpleNamespace(inline=False), "device_counts": counts}
        config = SimpleNamespace(option=SimpleNamespace(spmd_devices=typed))
        return fitted_to_hosts(config, Settings(**fields)).device_counts

    monkeypatch.setenv("SPMD_CONFORMANCE_HOSTS", "2")
    assert fitted((1, 2, 4, 8), None) == (2, 4, 8)
    with pytest.raises(InputError, match="multiples of 2"):
        fitted((3, 4), "3,4")
