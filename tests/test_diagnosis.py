"""Failures and crashes shrink, and a failure that needs earlier cases names them."""

import itertools
from types import SimpleNamespace

import pytest
from scripted import marks, write_script

from spmd_conformance.cases.notation import parse
from spmd_conformance.cases.types import TensorCase
from spmd_conformance.catalog import all_checks
from spmd_conformance.engine import diagnosis
from spmd_conformance.engine.case_runner import HarnessError
from spmd_conformance.engine.search import Search
from spmd_conformance.programs.plan import Plan

ANY_TENSOR = all_checks()["test_layout.py::test_each_device_holds_its_tile"]
PROGRAM = all_checks()["test_programs.py::test_program[copies]"]


@pytest.mark.parametrize(("fault", "status"), [("wrong values", "fail"), ("segfault", "crash")])
def test_a_failure_shrinks_to_the_smallest_tensor(scripted, fault, status):
    result = scripted(fault, when="three rows", shrink_seconds=100).run(ANY_TENSOR, 4)
    x = parse(result.failure.inputs)["x"]
    assert result.status == status
    assert x.shape in [(3,), (4,)]  # The least uneven split, or the least even one.
    assert (x.dtype, x.salt, x.mesh.shape) == ("float32", 0, (4,))
    assert f"{ANY_TENSOR.requirement.id} {ANY_TENSOR.requirement.text}" in result.message
    assert f"x = float32{list(x.shape)} on mesh x=4" in result.message


def test_a_program_shrinks_to_the_fewest_steps(scripted):
    unshrunk, shrunk = (
        scripted("raise", shrink_seconds=seconds).run(PROGRAM, 4) for seconds in (0, 100)
    )
    assert len(parse(unshrunk.failure.inputs)["steps"]) > 1
    assert [step[0] for step in parse(shrunk.failure.inputs)["steps"]] == ["place"]


def test_a_failure_that_needs_an_earlier_case_names_that_case_alone(scripted):
    checks = scripted("wrong values", when="after a bool", shrink_seconds=100)
    harmless = all_checks()["test_layout.py::test_each_device_holds_its_tile[int8]"]
    booleans = all_checks()["test_layout.py::test_each_device_holds_its_tile[bool]"]
    assert [checks.run(check, 4).status for check in (harmless, booleans)] == ["pass"] * 2
    result = checks.run(harmless, 4)
    assert result.status == "fail"
    assert "fails only after these 1 earlier cases" in result.message
    assert "1. test_each_device_holds_its_tile: x = bool[" in result.message


@pytest.mark.parametrize("fault", ["wrong values", "abort"])
def test_a_failure_that_does_not_recur_still_fails(scripted, fault):
    result = scripted(fault, when="once", shrink_seconds=100).run(ANY_TENSOR, 4)
    assert result.status in ("fail", "crash")
    assert "It did not recur" in result.message


def test_when_time_runs_out_the_progress_so_far_is_kept(scripted, monkeypatch):
    unshrunk = scripted("raise", when="16 bits").run(ANY_TENSOR, 4)
    # Each look at this clock takes a second.
    monkeypatch.setattr(diagnosis, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    shrunk = scripted("raise", when="16 bits", shrink_seconds=14).run(ANY_TENSOR, 4)
    first, second = (parse(result.failure.inputs)["x"] for result in (unshrunk, shrunk))
    assert second != first
    assert second != TensorCase((1,), second.dtype, second.mesh, (None,), held="plain")


def test_a_hang_is_waited_for_twice_at_most(scripted):
    checks = scripted("hang", timeout=1, shrink_seconds=0.5, depth="standard")
    assert checks.run(ANY_TENSOR, 4).status == "timeout"
    assert len(marks(checks.script.parent)) <= 2


def test_the_database_replays_a_stored_failure_first(scripted, tmp_path):
    settings = {"when": "three rows", "database": tmp_path}
    first = scripted("wrong values", shrink_seconds=100, seed=1, **settings).run(ANY_TENSOR, 4)
    checks = scripted("wrong values", seed=2, **settings)
    again = checks.run(ANY_TENSOR, 4)
    assert (again.failure.inputs, again.cases) == (first.failure.inputs, 1)
    write_script(checks.script)
    replayed, dropped = (checks.run(ANY_TENSOR, 4) for _ in range(2))
    assert (replayed.status, dropped.status) == ("pass", "pass")
    assert dropped.cases == scripted().run(ANY_TENSOR, 4).cases < replayed.cases


def test_a_replayed_failure_is_still_shrunk(scripted, tmp_path):
    first = scripted("raise", database=tmp_path).run(PROGRAM, 4)
    again = scripted("raise", database=tmp_path, shrink_seconds=100).run(PROGRAM, 4)
    assert len(parse(first.failure.inputs)["steps"]) > 1
    assert [step[0] for step in parse(again.failure.inputs)["steps"]] == ["place"]


@pytest.mark.parametrize(("fault", "status"), [("wrong values", "fail"), ("abort", "crash")])
def test_a_failure_stands_if_the_backend_never_starts_again(scripted, monkeypatch, fault, status):
    def wedged(*arguments):
        write_script(checks.script, "raise", "start")
        return diagnosis.diagnose(*arguments)

    checks = scripted(fault, shrink_seconds=100)
    monkeypatch.setattr("spmd_conformance.engine.check_runner.diagnose", wedged)
    result = checks.run(ANY_TENSOR, 4)
    assert (result.status, result.failure.kind) == (
        status,
        "crash" if fault == "abort" else "values",
    )
    assert "cannot start" in checks.stopped
    assert checks.stopped in result.message


def test_an_error_ends_shrinking_at_once():
    def broken(case):
        tried.append(case)
        raise HarnessError("the reference broke")

    plan, tried = Plan(ANY_TENSOR, 4, "gspmd"), []
    with pytest.raises(HarnessError, match="the reference broke"):
        Search(plan).shrink(next(plan.cases("quick", 0)), broken)
    assert len(tried) == 1


def test_a_failure_is_announced_before_it_is_shrunk(scripted, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("spmd_conformance.engine.check_runner.diagnose", interrupted)
    announced = []
    with pytest.raises(KeyboardInterrupt):
        scripted("wrong values", shrink_seconds=100).run(ANY_TENSOR, 4, announced.append)
    [result] = announced
    assert (result.status, result.failure.kind) == ("fail", "values")
    assert [finding.kind for finding in result.findings] == ["values", "unfinished"]
