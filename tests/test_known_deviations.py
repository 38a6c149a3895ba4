"""A known deviation excuses its own cases and its own way of failing, and nothing else."""

import pytest
from support import planned, reference_runner

from spmd_conformance.catalog import all_checks
from spmd_conformance.deviations.model import Deviation, Example
from spmd_conformance.deviations.selection import Selection
from spmd_conformance.engine.evidence import Evidence
from spmd_conformance.engine.outcomes import Refused

CHECK = all_checks()["test_layout.py::test_each_device_holds_its_tile"]
VECTOR = "{'x': TensorCase((4,), 'float32', MeshCase((4,), None, (0, 1, 2, 3)), (0,))}"


def vectors_are_wrong(inputs=VECTOR, **fields):
    entry = {
        "id": "vectors",
        "requirements": ["LAYOUT-1"],
        "when": {"x.rank": 1},
        "fails": "values",
    }
    example = Example(CHECK.name, 4, inputs)
    return [Deviation(**{**entry, **fields}, reason="Vectors are wrong.", example=example)]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"match": r"^x: element \[\d+\]"},
        {
            "when": [
                {"devices": 2},
                {"any.rank": [7, 1], "test": " Test_Each_Device_Holds_Its_Tile"},
            ]
        },
    ],
)
def test_covered_failures_are_known_and_the_search_goes_on(scripted, fields):
    checks = scripted("wrong values", when="vector", deviations=vectors_are_wrong(**fields))
    result = checks.run(CHECK, 4)
    assert (result.status, result.deviations) == ("known", ["vectors"])
    assert result.cases == scripted().run(CHECK, 4).cases + 1


def test_the_same_failure_in_another_case_fails(scripted):
    checks = scripted("wrong values", deviations=vectors_are_wrong(), shrink_seconds=100)
    result = checks.run(CHECK, 4)
    assert result.status == "fail"
    assert "float32[1]" not in result.message  # Nor does it shrink into a covered case.


@pytest.mark.parametrize(
    ("fault", "fields", "status"),
    [
        ("raise", {}, "fail"),
        ("abort", {"fails": ["values", "raises"]}, "crash"),
        ("raise", {"fails": "raises", "match": "ValueError"}, "fail"),
        ("wrong values", {"requirements": ["LAYOUT-3"]}, "fail"),
        ("wrong values", {"when": {"x.rank": True}}, "fail"),
        ("wrong values", {"when": {"x.rank": 1, "devices": 2}}, "fail"),
    ],
)
def test_another_failure_in_a_covered_case_fails(scripted, fault, fields, status):
    checks = scripted(fault, when="vector", deviations=vectors_are_wrong(**fields))
    assert checks.run(CHECK, 4).status == status


def test_a_known_crash_is_not_counted_as_a_checked_case(scripted):
    checks = scripted("abort", when="vector", deviations=vectors_are_wrong(fails="crash"))
    result = checks.run(CHECK, 4)
    assert result.status == "known"
    assert 0 < result.cases < scripted().run(CHECK, 4).cases


def test_an_example_that_passes_fails_the_run(scripted):
    result = scripted(deviations=vectors_are_wrong()).run(CHECK, 4)
    assert result.status == "error"
    assert "vectors does not fail as described" in result.message


def test_an_entry_on_trial_applies_while_its_example_fails(scripted):
    known = Selection(on_trial=vectors_are_wrong())
    result = scripted("wrong values", when="vector", deviations=known).run(CHECK, 8)
    assert (result.status, result.deviations, result.fixed) == ("known", ["vectors"], [])


def test_an_entry_on_trial_whose_example_passes_is_fixed_and_no_error(scripted):
    result = scripted(deviations=Selection(on_trial=vectors_are_wrong())).run(CHECK, 4)
    assert (result.status, result.fixed) == ("pass", ["vectors"])
    never_had = Selection(on_trial=vectors_are_wrong(), later=frozenset(["vectors"]))
    assert scripted(deviations=never_had).run(CHECK, 4).fixed == []


def test_a_fixed_entry_excuses_nothing(scripted):
    known = Selection(on_trial=vectors_are_wrong(when={}))
    result = scripted("wrong values", when="matrix", deviations=known).run(CHECK, 4)
    assert (result.status, result.deviations, result.fixed) == ("fail", [], ["vectors"])


@pytest.mark.parametrize(("when", "fails"), [("vector", True), ("matrix", False)])
def test_other_cases_stand_in_for_an_example_of_another_device_count(scripted, when, fails):
    backend = scripted("wrong values", when=when).backend
    [entry] = vectors_are_wrong()
    assert Evidence(reference_runner(), backend, fixed_count=True).still_fails(entry, 2) is fails
    assert {len(runtime.names) for runtime in backend.runtimes} == {2}


def test_an_example_runs_without_its_entry(scripted):
    [entry] = vectors_are_wrong()
    result = scripted(deviations=Selection(examples=[entry.example])).run(CHECK, 4)
    assert result.cases == scripted().run(CHECK, 4).cases + 1


@pytest.mark.parametrize(
    ("fault", "inputs"),
    [(("abort", "start"), VECTOR), (("none", "read"), VECTOR), (("raise",), "{'y': 1}")],
)
def test_an_error_is_never_known(scripted, fault, inputs):
    everything = vectors_are_wrong(inputs, when={}, fails=["values", "raises", "crash", "result"])
    assert scripted(*fault, deviations=everything).run(CHECK, 4).status == "error"


def all_that_quick_draws(scripted):
    """A deviation that describes each case of a quick run, but not every possible case."""
    drawn = planned(CHECK.name, "quick")
    tensors = [inputs["x"] for inputs in drawn]
    return [{"x.rank": 1}, *({"x.rank": len(x.shape), "x.dtype": x.dtype} for x in tensors)]


@pytest.mark.parametrize("beside_one_for_every_case", [False, True])
def test_a_bug_cannot_hide_in_a_test_whose_cases_are_all_covered(
    scripted, beside_one_for_every_case
):
    deviations = vectors_are_wrong(when=all_that_quick_draws(scripted), fails="raises")
    if beside_one_for_every_case:
        deviations += vectors_are_wrong(id="all", when={}, fails="raises", match="broke")
    checks = scripted("raise", deviations=deviations)
    result = checks.run(CHECK, 4)
    assert result.status == ("known" if beside_one_for_every_case else "fail")
    assert result.cases == scripted().run(CHECK, 4).cases + 2  # The example, and one more.


def test_known_names_its_unsupported_cases(scripted, monkeypatch):
    checks = scripted("wrong values", when="vector", deviations=vectors_are_wrong())
    run = checks.backend.run

    def without_matrices(job, meanwhile):
        return Refused("no matrices") if len(job.case["x"].shape) > 1 else run(job, meanwhile)

    monkeypatch.setattr(checks.backend, "run", without_matrices)
    result = checks.run(CHECK, 4)
    assert result.status == "known"
    assert "unsupported: no matrices" in result.message
