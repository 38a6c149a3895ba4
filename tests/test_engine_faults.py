"""What goes wrong around a case is charged to whoever caused it, and is never lost."""

import dataclasses
import signal
import sys
import types

import msgspec
import pytest
from scripted import marks, options_for
from support import finish, spawned, wait_until

from spmd_conformance.backends.protocol import RanksFailed
from spmd_conformance.catalog import all_checks
from spmd_conformance.engine.outcomes import Failed, Refused, Returned, merge, outcome_of

ANY_TENSOR = all_checks()["test_layout.py::test_each_device_holds_its_tile"]
CLONE = all_checks()["test_copy.py::test_clone_keeps_sharding"]


def test_a_failure_is_charged_to_the_feature_that_it_needs_and_the_test_goes_on(scripted):
    settings = {"depth": "standard", "shrink_seconds": 100}
    result = scripted("wrong values", when="16 bits", **settings).run(CLONE, 4)
    assert result.status == "fail"
    assert [(f.features, f.kind) for f in result.findings] == [
        (["float16"], "values"),
        (["int16"], "values"),
    ]
    assert result.fed["core"] >= CLONE.weight / 2
    assert result.fed["wrapper"]  # It comes after both.
    assert "It also fails for x = int16" in result.message


def test_an_unsupported_case_is_charged_to_the_feature_that_it_needs(scripted):
    result = scripted("unsupported", when="16 bits").run(ANY_TENSOR, 4)
    assert result.status == "unsupported"
    assert result.findings
    assert not {"wrapper", "device-order"}.intersection(*(f.features for f in result.findings))


def test_a_lone_surrogate_in_an_exception_can_be_stored(scripted):
    result = scripted("raise a surrogate").run(ANY_TENSOR, 2)
    assert result.status == "fail"
    assert b"in file \\\\udcff" in msgspec.json.encode(result)


def test_a_test_that_a_worker_cannot_import_is_our_error(scripted, monkeypatch):
    module = types.ModuleType("only_in_this_process")
    module.test = lambda **case: ANY_TENSOR.test(**case)
    module.test.__module__, module.test.__qualname__ = module.__name__, "test"
    monkeypatch.setitem(sys.modules, module.__name__, module)
    result = scripted().run(dataclasses.replace(ANY_TENSOR, test=module.test), 2)
    assert result.status == "error"
    assert "No module named 'only_in_this_process'" in result.message


def test_each_different_error_of_the_ranks_is_kept():
    in_threads = RanksFailed({0: KeyError("a"), 1: KeyError("a"), 2: ValueError("b")})
    outcome = merge([Returned({}), outcome_of(in_threads), outcome_of(OSError("c"))])
    summaries = [failed.summary for failed in (outcome, *outcome.others)]
    assert summaries == ["KeyError: 'a'", "ValueError: b", "OSError: c"]


@pytest.mark.parametrize("workers", [(), ("-n", "1")])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_failure_outlives_an_interruption_of_its_shrinking(scratch, how, workers):
    options = options_for(scratch, "wrong values, then hang")
    selection = ["--spmd-devices=2", "-k", "test_scalar_is_replicated", *workers]
    with spawned(scratch, *options, *selection, paths=["test_layout.py"]) as process:
        wait_until(lambda: len(marks(scratch)) == 2)  # The second worker is the diagnosis's.
        process.send_signal(how)
        run = finish(process, scratch)
    assert run.code != 0
    assert [(result.status, result.failure.kind) for result in run.report.results] == [
        ("fail", "values")
    ]


def test_an_exception_in_the_core_does_not_hide_wrong_values(scripted):
    result = scripted("raise on bfloat16, else wrong values", depth="standard").run(CLONE, 2)
    assert result.failure.kind == "values"


def test_a_failure_that_does_not_recur_is_charged_to_the_core(scripted):
    result = scripted("wrong values", when="16 bits, once", shrink_seconds=100).run(ANY_TENSOR, 4)
    assert [(f.features, f.kind) for f in result.findings] == [([], "values")]


def test_a_plainer_case_that_fails_is_a_failure(scripted, monkeypatch):
    checks = scripted()
    run, twins = checks.backend.run, []

    def lacking_int16(job, meanwhile=None):
        x = job.case["x"]
        if x.dtype == "int16":
            twins.append(x._replace(dtype="int32"))
            return Refused("no int16")
        return Failed("raises", "it broke", "") if x in twins else run(job, meanwhile)

    monkeypatch.setattr(checks.backend, "run", lacking_int16)
    checks.depth = "standard"
    assert checks.run(CLONE, 4).status == "fail"


def test_an_interruption_after_the_core_does_not_blame_the_core(scripted):
    announced = []
    scripted("wrong values", when="16 bits", depth="standard").run(CLONE, 4, announced.append)
    assert all(finding.features for result in announced for finding in result.findings)
    assert "unfinished" in {finding.kind for finding in announced[0].findings}
