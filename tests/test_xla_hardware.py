"""The xla adapter's hardware path. torch_xla runs on CPU only: see `standins`."""

import importlib.util
import json
import os
import sys
from types import SimpleNamespace

import pytest
from standins import EMULATION_VARIABLES, new_device_type, tpu_host_fixture  # noqa: F401
from support import run_here, serving

from spmd_conformance import hardware
from spmd_conformance.backends import xla
from spmd_conformance.backends.protocol import Setup
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.errors import InputError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="hardware runs need Linux")
needs_xla = pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="needs torch_xla")
SPMD, RANKS = Setup(4, "spmd", None), Setup(4, "ranks", None)


def run_standin(folder, chips, *arguments):
    log = folder / "starts"
    log.touch()
    with pytest.MonkeyPatch.context() as patch:
        for name in (*EMULATION_VARIABLES, "XLA_FLAGS"):
            patch.delenv(name, raising=False)
        run = run_here(
            folder,
            "--spmd-backend=standins:StandIn",
            f"--spmd-device-type={new_device_type()}",
            f"--spmd-option=chips={chips}",
            f"--spmd-option=log={log}",
            "--spmd-depth=quick",
            "--spmd-deviations=none",
            "--spmd-shrink=0",
            *arguments,
        )
    assert run.report, run.output
    return run, [json.loads(line) for line in log.read_text().splitlines()]


@needs_xla
def test_a_run_on_stand_in_chips(tmp_path):
    """One run, since each costs an import of torch_xla."""
    selection = "LAYOUT-3 or COLL-6 or COLL-7 or unpinned-scalar"
    run, starts = run_standin(tmp_path, 4, "-n", "2", "-k", selection)
    report = run.report
    passed = {result.requirement for result in report.results if result.status == "pass"}
    assert passed == {"LAYOUT-3", "COLL-6", "COLL-7"}, run.output
    # torch_xla cannot gather scalars: it aborts through 2.8, and raises in 2.9.
    (failed,) = (result for result in report.results if result.status != "pass")
    assert failed.requirement == "COLL-4"
    assert "rank 3) was killed by SIGABRT" in failed.message or "RET_CHECK" in failed.message
    assert report.device_counts == [4]
    assert not any(runtime.emulated for runtime in report.runtimes)
    assert report.environment.precision == "float32"
    assert report.environment.variables["PJRT_DEVICE"] == "CPU"

    assert "-n has no effect" in run.output
    assert [start["rivals"] for start in starts] == [[]] * len(starts)
    for start in starts:
        assert (start["variables"], start["special_scalars"]) == ([], True)
        assert not set(start["flags"].split()) & set(xla.EMULATION_FLAGS.split())
        assert start["matmul"] in ("highest", None)  # 2.7 can set it, but not read it.
        assert not start["emulated_ranks"]
        assert start["children"] == []

    # That failure ends its group. The six tests after it share a new one.
    assert 1 < sum(start["mode"] == "ranks" for start in starts) < 6


@needs_xla
def test_one_chip_runs_collectives_with_no_help_from_the_tests(tmp_path):
    run, starts = run_standin(tmp_path, 1, "-k", "COLL-6 or COLL-7")
    assert {result.status for result in run.report.results} == {"pass"}
    assert [start["mode"] for start in starts] == ["spmd", "ranks"]


def test_a_second_run_is_refused_before_it_imports_torch_xla():
    kind = new_device_type()
    hardware.claim(kind)
    with serving(BackendChoice("standin", "standins:StandIn", kind)) as server:
        assert f"in use by another conformance run in process {os.getpid()} " in server.describe()


@pytest.fixture
def chips(monkeypatch, tpu_host):
    """`Chips` alone, which neither imports torch_xla nor sets PJRT_DEVICE."""
    from spmd_conformance.backends.xla_hardware import Chips

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(hardware, "claim", lambda device_type: None)
    monkeypatch.setitem(sys.modules, "requests", SimpleNamespace(get=lambda url, **rest: rest))
    return Chips


def described_as(hosts, **described):
    """A torch_xla whose metadata server gave these answers."""
    tpu = SimpleNamespace(get_tpu_env=lambda: described, get_worker_ips=lambda: hosts)
    precisions = []
    native = SimpleNamespace(_xla_set_mat_mul_precision=precisions.append)
    return SimpleNamespace(_internal=SimpleNamespace(tpu=tpu), _XLAC=native, set=precisions)


def test_one_tpu_vm_is_accepted_and_multiplies_in_float32(chips):
    xla = described_as(["localhost"], ACCELERATOR_TYPE="v4-8", HOST_BOUNDS="1,1,1", WORKER_ID=None)
    chips("TPU").configure(xla)
    assert xla.set == ["highest"]


@pytest.mark.parametrize(
    "xla",
    [
        described_as(["10.0.0.1", "10.0.0.2"]),
        described_as(["localhost"], ACCELERATOR_TYPE="v3-32"),
        described_as(["localhost"], HOST_BOUNDS="1,1,2"),
        described_as(["localhost"], MEGASCALE_NUM_SLICES=2),
    ],
)
def test_a_slice_that_only_the_metadata_knows_of_is_refused(chips, xla):
    with pytest.raises(InputError, match=r"this run has one host, .* with torchrun\.$"):
        chips("TPU").configure(xla)


def test_metadata_queries_get_a_time_limit(chips):
    chips("TPU")
    assert sys.modules["requests"].get("anything")["timeout"] <= 30


def test_a_runtime_with_devices_on_hosts_outside_the_run_is_refused(chips):
    runtime = SimpleNamespace(
        addressable_runtime_device_count=lambda: 4, global_runtime_device_count=lambda: 8
    )
    with pytest.raises(InputError, match="8 devices, of which 4 are on this host"):
        chips("TT").check_hosts(SimpleNamespace(runtime=runtime), 1)
    chips("TT").check_hosts(SimpleNamespace(runtime=runtime), 2)


def test_settings_of_one_process_are_not_passed_on_to_every_rank(chips):
    before = dict(os.environ)
    os.environ.update(CLOUD_TPU_TASK_ID="0", TPU_PROCESS_ADDRESSES="local", TORCHELASTIC_RUN_ID="1")
    chips("TPU")
    assert os.environ == before


def test_a_host_that_variables_describe_keeps_its_place_in_the_slice(chips):
    os.environ.update(TPU_SKIP_MDS_QUERY="1", CLOUD_TPU_TASK_ID="3")
    chips("TPU")
    assert (os.environ["TPU_WORKER_ID"], "CLOUD_TPU_TASK_ID" in os.environ) == ("3", False)


@pytest.mark.parametrize(
    ("given", "used"), [("-O1", "-O1 --auto-cast=none"), ("--auto-cast all", "--auto-cast all")]
)
def test_neuron_keeps_float32_unless_the_user_says_otherwise(chips, given, used):
    os.environ["NEURON_CC_FLAGS"] = given
    chips("NEURON")
    assert os.environ["NEURON_CC_FLAGS"] == used


def with_plugins(device_type, **registry):
    plugins = SimpleNamespace(
        using_dynamic_plugins=lambda: bool(registry),
        default=lambda: registry[device_type],
        _plugin_registry=registry,
    )
    return SimpleNamespace(experimental=SimpleNamespace(plugins=plugins))


def test_a_missing_plugin_or_library_is_named(chips):
    def library_path():
        raise OSError("libtpu not found")

    plugin = SimpleNamespace(library_path=library_path)
    with pytest.raises(InputError, match=r"no plugin for TT \(it has TPU\)"):
        chips("TT").take(with_plugins("TT", TPU=plugin), SPMD)
    with pytest.raises(InputError, match="library is missing: libtpu not found"):
        chips("TPU").take(with_plugins("TPU", TPU=plugin), SPMD)


def test_collectives_get_a_process_for_each_chip(chips):
    """A TPU v3 has two devices on each."""
    plugin = SimpleNamespace(physical_chip_count=lambda: 4)
    assert chips("TPU").processes(with_plugins("TPU", TPU=plugin), 8) == 4
    built_in = with_plugins("TPU")
    built_in._internal = SimpleNamespace(tpu=SimpleNamespace(num_local_processes=lambda: 2))
    assert chips("TPU").processes(built_in, 8) == 2


def test_only_neurons_ranks_are_told_of_each_other(chips):
    told = []
    xla = with_plugins("NEURON")
    neuron = SimpleNamespace(
        num_local_processes=lambda: told.append(os.environ["NEURONCORE_NUM_DEVICES"])
    )
    xla._internal = SimpleNamespace(neuron=neuron)
    assert chips("NEURON").processes(xla, 4) == 4
    chips("NEURON").take(xla, SPMD)
    assert told == []
    chips("NEURON").take(xla, RANKS)
    assert told == ["4"]
