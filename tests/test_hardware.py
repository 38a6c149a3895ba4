"""Finding chips, refusing what would hang, and `-m tpu`, on a fake PCI tree."""

import os
import subprocess
import sys

import pytest
from standins import new_device_type, pci_tree, tpu_host_fixture  # noqa: F401
from support import environment, python, run_here

from spmd_conformance import hardware
from spmd_conformance.errors import InputError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="hardware runs need Linux")

ONE_HOST = [
    {},
    {"TPU_WORKER_HOSTNAMES": "localhost", "TPU_HOST_BOUNDS": "1,1,1", "TPU_WORKER_ID": "0"},
    {"TPU_WORKER_HOSTNAMES": "", "TPU_PROCESS_ADDRESSES": "local", "TPU_PROCESS_BOUNDS": ""},
    {"TPU_WORKER_HOSTNAMES": " host-0, \r\n", "MEGASCALE_NUM_SLICES": "1"},
    *(
        {"TPU_ACCELERATOR_TYPE": kind}
        for kind in ("v3-8", "v4-8", "v5p-8", "v5litepod-4", "v6e-1", "tpu7x-8", "unheard of")
    ),
]
SEVERAL_HOSTS = [
    ("TPU_WORKER_HOSTNAMES", "host-0,host-1", "2 hosts"),
    ("TPU_WORKER_HOSTNAMES", " a, b, c ", "3 hosts"),
    ("TPU_HOST_BOUNDS", "1,2,2", "4 hosts"),
    ("TPU_PROCESS_BOUNDS", "2, 2, 2", "8 cooperating processes"),
    ("TPU_PROCESS_ADDRESSES", "a:8471,b:8471", "2 cooperating processes"),
    ("MEGASCALE_NUM_SLICES", "2", "2 slices"),
    ("TPU_ACCELERATOR_TYPE", "v4-16", "8 chips, and this host has 4"),
    ("TPU_ACCELERATOR_TYPE", "V6E-8 ", "8 chips, and this host has 4"),
    ("TPU_ACCELERATOR_TYPE", "v5litepod-16", "16 chips, and this host has 4"),
]


def run_tpu(folder, *arguments, backend="FakeTpu"):
    return run_here(
        folder, "-m", "tpu", "--spmd-depth=quick", f"--spmd-backend=standins:{backend}", *arguments
    )


def test_only_tpu_chips_are_counted(tpu_host):
    (hardware.PCI_DEVICES / "half-removed").mkdir()
    (hardware.PCI_DEVICES / "half-removed" / "vendor").write_text("0x1ae0\n")
    assert hardware.count_tpu_chips() == 4


@pytest.mark.parametrize("settings", ONE_HOST, ids=str)
def test_one_host_is_accepted(tpu_host, settings):
    assert hardware.check_no_host_missing(settings) is None


@pytest.mark.parametrize(("name", "value", "meaning"), SEVERAL_HOSTS)
def test_a_run_that_lacks_hosts_of_its_slice_is_refused(
    tpu_host, monkeypatch, name, value, meaning
):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=f"one host, but {name} is .* {meaning}.* unset {name}"):
        hardware.check_present("TPU")
    monkeypatch.setenv("SPMD_CONFORMANCE_HOSTS", "2")
    hardware.check_present("TPU")


@pytest.mark.parametrize(("name", "busy"), [("accel0", 1), ("vfio/3", 1), ("vfio/4", 0)])
def test_a_process_that_has_a_chip_open_is_named(tpu_host, name, busy):
    with (hardware.DEVICE_FILES / name).open("w"):
        if busy:
            with pytest.raises(InputError, match=f"in use: process {os.getpid()} .*{name} open"):
                hardware.check_present("TPU")
        else:  # That group is the network card's.
            hardware.check_present("TPU")
    hardware.check_present("TPU")


def test_a_claim_keeps_other_runs_out_until_its_holder_is_killed():
    kind = new_device_type()
    claim = f"from spmd_conformance.hardware import claim; claim({kind!r}); claim({kind!r})"
    with subprocess.Popen(
        [sys.executable, "-c", f"{claim}; print(flush=True); input()"],
        env=environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        holder.stdout.readline()
        for check in (hardware.claim, hardware.check_unclaimed):
            with pytest.raises(
                InputError, match=f"another conformance run in process {holder.pid} "
            ):
                check(kind)
        hardware.check_unclaimed(new_device_type())
        holder.kill()
    hardware.check_unclaimed(kind)
    assert python("-c", claim).returncode == 0


def test_the_tpu_marker_runs_on_the_devices_that_the_runtime_reports(tpu_host, tmp_path):
    run = run_tpu(tmp_path, "-k", "LAYOUT-5 or COLL-6")
    assert run.code == 0, run.output
    assert {(r.area, r.devices, r.status) for r in run.report.results} == {
        ("layout", 4, "pass"),
        ("collectives", 4, "pass"),
    }
    assert [(r.type, len(r.names), r.emulated) for r in run.report.runtimes] == [("TPU", 4, False)]
    assert run.report.environment.without == ["float64"]
    assert "spmd leaves out float64 by default: a TPU stores it as two float32s" in run.output


def test_what_a_device_lacks_can_be_claimed_all_the_same(tpu_host, tmp_path):
    run = run_tpu(tmp_path, "-k", "LAYOUT-5", "--spmd-without=none,scan")
    assert run.report.environment.without == ["scan"]
    assert "by default" not in run.output


def test_a_runtime_on_another_kind_of_device_stops_the_run(tpu_host, tmp_path):
    run = run_tpu(tmp_path, backend="FallsBackToCpu")
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert "came up on CPU, not on TPU" in run.output


def test_refusals_come_before_the_backend_is_imported(tpu_host, tmp_path, monkeypatch):
    monkeypatch.setenv("TPU_HOST_BOUNDS", "1,1,2")
    run = run_tpu(tmp_path, backend="NoSuchClass")
    assert (run.code, "this run has one host" in run.output) == (pytest.ExitCode.USAGE_ERROR, True)
    monkeypatch.setattr(hardware, "PCI_DEVICES", pci_tree(tmp_path / "other", chips=0))
    run = run_tpu(tmp_path, backend="NoSuchClass")
    assert (run.code, "no TPU found" in run.output) == (pytest.ExitCode.USAGE_ERROR, True)
