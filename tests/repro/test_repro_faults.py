"""The script of a real failure exits 1 while the fault is there, and 0 once it is gone."""

import contextlib
import dataclasses

import pytest
from scripts import HERE, RAISED, Sandbox, choice_of, supposed_failure, writer_for
from spmd_conformance.engine.examiner import Examiner
from spmd_conformance.engine.jobs import Job
from spmd_conformance.engine.runners import InlineRunner, WorkerRunner
from support import leftovers, reference_runner, serving

from spmd_conformance.cases.types import MeshCase, TensorCase
from spmd_conformance.catalog import all_checks

X = TensorCase((4,), "float32", MeshCase((2,), ("x",), (0, 1)), ("x",))
SYNCS = dataclasses.replace(
    all_checks()["test_copy.py::test_sharding_survives_syncs"],
    inputs=lambda draw: {"x": X},
    weight=None,
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    modules = ("torch.distributed.tensor", "torch.distributed.checkpoint", "torch._dynamo")
    with Sandbox(tmp_path_factory.mktemp("sandbox")).serving(*modules) as sandbox:
        yield sandbox


@pytest.fixture
def sandbox(server, monkeypatch):
    """The faults are switched on."""
    monkeypatch.chdir(server.folder)
    monkeypatch.syspath_prepend(HERE)
    (server.folder / "bug").touch()
    (server.folder / "bad fix").unlink(missing_ok=True)
    return server


def examine(fault, check=SYNCS):
    """In this process, which is quick."""
    choice = choice_of(f"repro_faults:{fault}")
    return Examiner(choice, InlineRunner(choice), shrink_seconds=0).examine(check, 2)


@contextlib.contextmanager
def examiner_with_workers(fault, timeout=60, shrink_seconds=0):
    choice = choice_of(f"repro_faults:{fault}")
    with (
        serving(choice) as server,
        contextlib.closing(WorkerRunner(choice, server, timeout)) as runner,
    ):
        yield Examiner(choice, runner, shrink_seconds=shrink_seconds, timeout=timeout)


def fails_until_fixed(sandbox, result, kind):
    assert result.failure.kind == kind, result.message
    assert result.failure.repro, result.message
    broken = sandbox.run(result.failure.repro)
    assert broken.status == 1, broken.output
    assert "expected" in broken.output
    assert "observed" in broken.output
    (sandbox.folder / "bug").unlink()
    fixed = sandbox.run(result.failure.repro)
    assert (fixed.status, fixed.output.split()[-1]) == (0, "PASSED"), fixed.output
    return broken.output


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("WrongValues", "values"),
        ("WrongLayout", "layout"),
        ("WrongReplicas", "replicas"),
        ("WrongLabel", "label"),
        ("WrongDtype", "dtype"),
    ],
)
def test_a_wrong_reading(sandbox, fault, kind):
    result = examine(fault)
    assert f"FAILED: {result.failure.summary}" in fails_until_fixed(sandbox, result, kind)


def test_a_wrong_label_before_a_sync(sandbox):
    clone = all_checks()["test_copy.py::test_clone_keeps_sharding"]
    check = dataclasses.replace(clone, inputs=lambda draw: {"x": X, "sync": False}, weight=None)
    result = examine("WrongLayout", check)
    assert result.failure.subject == "clone before a sync"
    assert result.failure.summary in fails_until_fixed(sandbox, result, "layout")


def test_a_raise_that_becomes_a_wrong_value_is_not_fixed(sandbox):
    result = examine("Raises")
    assert "RuntimeError" in fails_until_fixed(sandbox, result, "raises")
    (sandbox.folder / "bad fix").touch()
    status, output = sandbox.run(result.failure.repro)
    assert status == 1
    assert "FAILED: element [0] on device 0 is 0.0, not 1.0" in output


def test_a_backends_text_stays_text(sandbox):
    script = examine("Raises").failure.repro
    assert "ESCAPED" in script.partition("\nimport")[0]
    status, output = sandbox.run_fresh(script)
    assert status == 1
    assert "process 0 raised" in output
    assert "ESCAPEDESCAPED" not in output


def test_a_crash_exits_1_and_leaves_nothing(sandbox):
    with examiner_with_workers("Crashes") as examiner:
        result = examiner.examine(SYNCS, 2)
    before = set(leftovers(sandbox.temporary))
    assert "process 0 ended: Segmentation fault" in fails_until_fixed(sandbox, result, "crash")
    assert set(leftovers(sandbox.temporary)) <= before


def test_a_hang_ends(sandbox):
    with examiner_with_workers("Hangs", timeout=2) as examiner:
        result = examiner.examine(SYNCS, 2)
    output = fails_until_fixed(sandbox, result, "timeout")
    assert "Timeout (0:00:02)" in output
    assert "in to_device" in output


def test_earlier_cases_run_first(sandbox):
    other = all_checks()["test_copy.py::test_detach_keeps_sharding"]
    with examiner_with_workers("GoesStale", shrink_seconds=20) as examiner:
        examiner.backend.run(Job(other.program, {"x": X, "sync": True}, "spmd", 2))
        result = examiner.examine(SYNCS, 2)
    assert "def test_detach_keeps_sharding" in result.failure.repro
    fails_until_fixed(sandbox, result, "values")


@pytest.mark.parametrize(
    ("fault", "kind", "text"),
    [("OneRankRaises", "raises", "process 1 raised"), ("OneRankIsWrong", "values", "on device 1")],
)
def test_one_of_several_processes_fails(sandbox, fault, kind, text):
    with examiner_with_workers(fault) as examiner:
        result = examiner.examine(SYNCS, 2)
    before = set(leftovers(sandbox.temporary))
    assert text in fails_until_fixed(sandbox, result, kind)
    assert set(leftovers(sandbox.temporary)) <= before


def test_a_failure_stands_without_a_script(sandbox):
    result = examine("Nameless")
    assert (result.status, result.failure.repro) == ("fail", None)
    assert result.message.endswith(
        "There is no repro script: the source of repro_faults does not define Nameless."
    )


def test_a_pass_has_no_script():
    result = Examiner(choice_of("reference"), reference_runner()).examine(SYNCS, 2)
    assert (result.status, result.failure) == ("pass", None)


VENDOR = {
    "vendor_runtime.py": "def scale(): return 2",
    "vendor/__init__.py": "",
    "vendor/adapter.py": """
from spmd_conformance.backends.reference import ReferenceBackend

class Adapter(ReferenceBackend):
    def to_device(self, host):
        from .launch import scale_in_a_new_process
        return super().to_device(host * scale_in_a_new_process())
""",
    "vendor/launch.py": """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import vendor_runtime

def scale():
    return vendor_runtime.scale()

def scale_in_a_new_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(scale).result()
""",
}


def test_a_vendors_adapter_that_spawns_processes(sandbox, tmp_path, monkeypatch):
    (tmp_path / "vendor").mkdir()
    for name, source in VENDOR.items():
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    found = supposed_failure(SYNCS, {"x": X}, 2)
    script = writer_for("vendor.adapter:Adapter").write(SYNCS, found, RAISED)
    # The script gets the vendor's runtime, in which the bug is fixed, but not the adapter.
    (sandbox.folder / "vendor_runtime.py").write_text("def scale(): return 1")
    status, output = sandbox.run(script)
    assert status == 0, output
