"""Cases are plentiful, valid and the same on every run."""

import dataclasses
import math

import hypothesis
import pytest
import torch
from support import drawing, planned, reference_runner

from spmd_conformance.cases.draw import DTYPES, FLOATS, MEMORY
from spmd_conformance.cases.notation import facts, parse
from spmd_conformance.cases.types import TensorCase
from spmd_conformance.cases.values import as_view, values
from spmd_conformance.catalog import all_checks
from spmd_conformance.engine import shrinking
from spmd_conformance.engine.outcomes import Returned
from spmd_conformance.engine.search import Search
from spmd_conformance.programs.plan import Plan
from spmd_conformance.spec.depth import case_count
from spmd_conformance.spec.profiles import PROFILES

ANY_TENSOR = "test_layout.py::test_each_device_holds_its_tile"


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(("devices", "depth"), [(1, "deep"), (3, "standard"), (6, "standard")])
@pytest.mark.slow
def test_every_check_has_enough_distinct_cases(devices, depth, profile):
    for check in all_checks().values():
        if check.applies(profile, devices):
            cases = planned(check.name, depth, devices=devices, profile=profile, claim=frozenset())
            wanted = case_count(check.weight, depth, devices)
            assert len(set(map(repr, cases))) == len(cases) >= wanted, check.name


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(("devices", "every"), [(1, 3), (6, 2), (64, 7), (256, 31)])
@pytest.mark.slow
def test_cases_are_valid_on_the_reference(devices, every, profile):
    reference = reference_runner(profile)
    checks = [check for check in all_checks().values() if check.applies(profile, devices)]
    for check in checks[::every]:
        case = planned(check.name, "quick", devices=devices, profile=profile)[0]
        outcome = reference.run(check.job(case, devices))
        assert isinstance(outcome, Returned), (check.name, case, outcome)
        assert outcome.observations


def test_every_case_is_read_back_from_its_text():
    for check in all_checks().values():
        inputs = check.draw(drawing(4, check.profiles[0]))
        assert repr(parse(repr(inputs))) == repr(inputs)


def recalled(check, devices, profile):
    """A case that failed, and those that fail among all that Hypothesis then tries."""
    plan, tried = Plan(check, devices, profile), []
    failed = next(plan.cases("quick", 0))

    def fails(case):
        tried.append(case)
        if case == failed.case:
            raise TimeoutError
        return False

    with pytest.raises(TimeoutError):
        Search(plan).shrink(failed, fails)
    return failed.case, tried[-1:]


@pytest.mark.parametrize(("devices", "profile"), [(8, "gspmd"), (256, "gspmd"), (6, "dtensor")])
def test_hypothesis_is_handed_the_failed_case(devices, profile):
    checks = [check for check in all_checks().values() if check.applies(profile, devices)]
    for check in checks[::5]:
        failed, tried = recalled(check, devices, profile)
        assert tried == [failed], check.name


def test_shrinking_fails_loudly_if_hypothesis_stops_taking_our_choices(monkeypatch):
    monkeypatch.setattr(shrinking, "_BACKEND", "hypothesis")
    monkeypatch.setattr(shrinking, "_supply", lambda choices: None)
    plan = Plan(all_checks()[ANY_TENSOR], 4, "gspmd")
    failed = next(plan.cases("quick", 0))
    with pytest.raises(shrinking.CannotShrink):
        Search(plan).shrink(failed, lambda case: case == failed.case)


def test_hypothesis_profiles_do_not_stop_shrinking():
    current = hypothesis.settings.get_current_profile_name()
    hypothesis.settings.register_profile("odd", max_examples=1, phases=[], deadline=0.001)
    try:
        for profile in ("odd", "ci", "default"):
            hypothesis.settings.load_profile(profile)
            failed, tried = recalled(all_checks()[ANY_TENSOR], 4, "gspmd")
            assert tried == [failed]
    finally:
        hypothesis.settings.load_profile(current)


def test_a_check_with_too_few_cases_is_an_error():
    check = all_checks()["test_scan.py::test_outputs_take_the_inputs_sharding[snapshot]"]
    with pytest.raises(ValueError, match="only 1 distinct cases, not 2"):
        list(Plan(dataclasses.replace(check, weight=2), 4, "gspmd").cases("standard", 0))


def test_a_standard_run_reaches_every_kind_of_layout():
    cases = planned(ANY_TENSOR, devices=8)
    seen = facts({"x": [case["x"] for case in cases]})
    for trait in ("split", "uneven", "empty_shards", "partial", "permuted", "nested", "named_axes"):
        assert seen[f"x.{trait}"] == {True, False}, trait
    assert seen["x.rank"] == set(range(6))
    assert seen["x.dtype"] == set(DTYPES)
    assert {len(case["x"].mesh.shape) for case in cases} == {1, 2, 3, 4}


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "bool"])
def test_distinct_values_show_a_moved_or_lost_element(dtype):
    first, second = (values(TensorCase((7, 8), dtype, salt=salt)) for salt in (0, 1))
    assert len(set(first.flatten().tolist()) - {0}) == 56
    assert (first != second).all()


def test_extreme_values_show_narrowing():
    floats = values(TensorCase((16,), "float64", fill="extreme")).tolist()
    assert {"nan", "inf", "-inf", "-0.0"} <= set(map(repr, floats))
    assert any(math.isfinite(value) and value > 1e300 for value in floats)
    assert any(float(n) != n for n in values(TensorCase((4,), "int64", fill="extreme")).tolist())


@pytest.mark.parametrize("dtype", FLOATS)
def test_wide_values_reach_both_ends_of_their_dtype(dtype):
    magnitudes, limits = (
        values(TensorCase((64,), dtype, fill="wide")).abs(),
        torch.finfo(getattr(torch, dtype)),
    )
    assert magnitudes.isfinite().all()
    assert limits.tiny <= magnitudes.min() < limits.tiny**0.7
    assert magnitudes.max() > limits.max**0.7


@pytest.mark.parametrize(
    ("dtype", "as_float"), [("int32", torch.float32), ("int64", torch.float64)]
)
def test_large_integers_do_not_fit_a_float(dtype, as_float):
    integers = values(TensorCase((8,), dtype, fill="large"))
    assert (integers.to(as_float).to(integers.dtype) != integers).any()


@pytest.mark.parametrize("memory", MEMORY)
def test_a_view_has_the_values_of_its_case_in_other_memory(memory):
    case = TensorCase((2, 3, 4), "float32", memory=memory)
    view = as_view(case, values(case), torch.clone)
    assert torch.equal(view, values(case))
    assert view.storage_offset() or not view.is_contiguous()
