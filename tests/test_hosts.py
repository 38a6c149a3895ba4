"""Whole runs on two loopback hosts. Each costs several imports of torch, so they are shared."""

import importlib.util
import os
import platform
import sys

import pytest
from standins import pci_tree
from support import ROOT, TESTS, leftovers, read_report, wait_until
from two_hosts import (
    COMMAND,
    SPANNING,
    as_by_torchrun,
    by_torchrun,
    ended,
    run_on_both,
    started,
)

from spmd_conformance.reports import journal
from spmd_conformance.sockets import LOOPBACK, free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="hardware runs need Linux")

NAME = platform.node()
SECOND = f"host 1 ({NAME})"
QUICK = ("--spmd-depth=quick", "--spmd-shrink=0", "--spmd-report=report.json")


def processes_left(folder):
    return [left for left in leftovers(folder / "tmp") if hasattr(left, "pid")]


def test_dtensor_on_two_hosts_of_two_devices(scratch):
    (shared := scratch / "shared").mkdir()
    options = ["--spmd-backend=dtensor", "--spmd-devices=4", f"--spmd-shared-dir={shared}"]
    selection = ["-k", "test_hosts or (COLL-8 and large) or test_operator[embedding-cpu4]"]
    # In the last, one rank raises while the others wait for it. They must add no error.
    hosts = run_on_both(scratch, by_torchrun(), *COMMAND, "run", *options, *QUICK, *selection)
    assert [host.code for host in hosts] == [0, 0], hosts
    report = read_report(scratch / "host0" / "report.json")
    assert report.hosts == [NAME, NAME]
    passed = {result.requirement for result in report.results if result.status == "pass"}
    assert passed >= {"OP-1", "TRAIN-6", "COLL-2", "COLL-8", "CKPT-4"}
    assert not (scratch / "host1" / "report.json").exists()
    assert (list(shared.iterdir()), processes_left(scratch)) == ([], [])


@pytest.fixture(scope="module")
def on_a_slice(tmp_path_factory):
    """`pytest -m tpu` on each host, with nothing that torchrun would set."""
    folder, port = tmp_path_factory.mktemp("slice"), free_port(LOOPBACK)
    pci_tree(folder, chips=2)

    def host_of_slice(index):
        variables = {"FAKE_SLICE_FOLDER": str(folder), "FAKE_SLICE_PORT": str(port)}
        variables |= {"TPU_SKIP_MDS_QUERY": "1", "TPU_WORKER_ID": str(index)}
        return [], {**variables, "TPU_WORKER_HOSTNAMES": f"{LOOPBACK},{LOOPBACK}"}

    selected = ["LAYOUT-10", "LAYOUT-11", "LAYOUT-13", "LAYOUT-16", "CKPT-3", "test_hosts"]
    hosts = run_on_both(
        folder,
        host_of_slice,
        *("-m", "pytest", ROOT / "suites", "-p", "fake_slice", "-p", "no:cacheprovider"),
        *("-m", "tpu", "-k", " or ".join(selected), "-n", "2", SPANNING, *QUICK),
        *("--spmd-option=faults=yes", "--spmd-option=token=token-of-host-{host}"),
        "--spmd-timeout=8",
    )
    report = read_report(folder / "host0" / "report.json")
    assert report, hosts
    return folder, hosts, report


def outcomes(report, requirement):
    return [(r.status, r.message) for r in report.results if r.requirement == requirement]


def test_a_slice_needs_no_launcher_and_its_hosts_end_alike(on_a_slice):
    folder, hosts, report = on_a_slice
    assert [host.code for host in hosts] == [1, 1]
    assert (report.hosts, report.device_counts, report.not_run) == ([NAME, NAME], [4], [])
    assert f"spmd hosts: {NAME}, {NAME}" in hosts[0].output
    assert leftovers(folder / "tmp") == []


@pytest.mark.parametrize(
    ("requirement", "status", "words"),
    [
        ("LAYOUT-10", "crash", f"killed by SIGABRT on {SECOND}"),
        ("LAYOUT-11", "timeout", f"no answer within 8 s on {SECOND}"),
        ("LAYOUT-13", "fail", "observed"),
        ("LAYOUT-16", "fail", "ZeroDivisionError"),
        ("CKPT-4", "unsupported", "--spmd-shared-dir"),
    ],
)
def test_what_goes_wrong_on_the_second_host_is_one_result(on_a_slice, requirement, status, words):
    found = outcomes(on_a_slice[2], requirement)
    assert {each for each, _ in found} == {status}, found
    assert all(words in message for _, message in found), found


@pytest.mark.parametrize("requirement", ["CKPT-3", "OP-1", "TRAIN-6", "COLL-2"])
def test_the_hosts_shards_are_joined_before_and_after_those(on_a_slice, requirement):
    assert {status for status, _ in outcomes(on_a_slice[2], requirement)} == {"pass"}


def with_package(folder, name, version):
    (folder / f"{name}-0.dist-info").mkdir()
    (folder / f"{name}-0.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    return {"PYTHONPATH": os.pathsep.join(map(str, [folder, ROOT, TESTS]))}


def test_another_version_of_the_backend_stops_the_run(scratch):
    second = with_package(scratch, "spanning_runtime", "2.0")
    hosts = run_on_both(scratch, as_by_torchrun(), *COMMAND, "run", SPANNING, second=second)
    assert [host.code for host in hosts] == [pytest.ExitCode.USAGE_ERROR] * 2
    assert f"{SECOND} differs from the first host: its spanning-runtime is 2.0" in hosts[0].output
    assert leftovers(scratch / "tmp") == []


@pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="needs torch_xla")
def test_a_backend_that_cannot_span_hosts_is_refused(scratch):
    hosts = run_on_both(scratch, as_by_torchrun(), *COMMAND, "run", "test_hosts.py")
    assert [host.code for host in hosts] == [pytest.ExitCode.USAGE_ERROR] * 2
    assert "backend xla cannot join the CPU devices of several hosts" in hosts[0].output


@pytest.mark.slow
def test_doctor_examines_every_host(scratch):
    second = with_package(scratch, "hypothesis", "1.0")
    hosts = run_on_both(scratch, as_by_torchrun(), *COMMAND, "doctor", second=second)
    assert [host.code for host in hosts] == [1, 1]
    assert f"FAULT: on {SECOND}, hypothesis is 1.0;" in hosts[0].output


@pytest.mark.slow
def test_certify_goes_on_after_a_host_was_lost(scratch):
    path = scratch / "host0" / "out" / "journal.jsonl"

    def kept():
        return path.read_bytes().count(b'"Finding"') if path.exists() else 0

    def until_lost(host, *options):
        before, words = kept(), (*COMMAND, "certify", "--out=out", SPANNING, *options)
        with started(scratch, as_by_torchrun(), *words) as processes:
            wait_until(lambda: kept() > before or processes[0].poll() is not None)
            processes[host].kill()
            hosts = ended(scratch, processes)
        assert kept() > before, hosts
        wait_until(lambda: not leftovers(scratch / "tmp"))
        return hosts[1 - host]

    first = until_lost(1, "--spmd-devices=2")
    assert (first.code, f"{SECOND} is lost" in first.output) == (3, True), first.output
    assert "--resume --spmd-backend two_hosts:Spanning" in first.output
    second = until_lost(0, "--resume")
    assert (second.code, f"host 0 ({LOOPBACK}) is lost" in second.output) == (2, True), second

    run = journal.recover(path)
    results = [finding.result for finding in run.findings]
    assert {result.status for result in results} <= {"pass", "unsupported"}
    assert len({result.key for result in results}) == len(results)
    assert (len(run.starts), run.report().hosts) == (2, [NAME, NAME])
