"""Cases are plentiful, valid and the same on every run."""

import math

import hypothesis
import pytest
from hypothesis.database import InMemoryExampleDatabase
from support import drawing, reference_runner, swept

from spmd_conformance.cases.draw import DTYPES
from spmd_conformance.cases.notation import facts, parse
from spmd_conformance.cases.types import TensorCase
from spmd_conformance.cases.values import values
from spmd_conformance.catalog import all_checks
from spmd_conformance.engine.outcomes import Job, Returned
from spmd_conformance.engine.search import Search
from spmd_conformance.spec.depth import DEPTHS, case_count
from spmd_conformance.spec.profiles import PROFILES

ANY_TENSOR = "test_layout.py::test_each_device_holds_its_tile"


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("devices", [1, 2, 3, 4, 8])
def test_every_check_has_enough_distinct_cases_for_every_depth(devices, profile):
    """With a tenth of a sweep's attempts."""
    for check in all_checks().values():
        if check.applies(profile, devices):
            wanted = max(case_count(check.weight, depth, devices) for depth in DEPTHS)
            draw, seen = drawing(devices, profile), set()
            for _ in range(wanted * 10):
                seen.add(repr(check.draw(draw)))
                if len(seen) == wanted:
                    break
            assert len(seen) == wanted, check.name


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(("devices", "every"), [(1, 3), (6, 2), (64, 7), (256, 31)])
def test_cases_are_valid_on_the_reference(devices, every, profile):
    reference = reference_runner(profile)
    checks = [check for check in all_checks().values() if check.applies(profile, devices)]
    for check in checks[::every]:
        [inputs] = swept(check.name, 1, devices=devices, profile=profile)
        outcome = reference.run(Job(check.test, inputs, check.mode, devices))
        assert isinstance(outcome, Returned), (check.name, inputs, outcome)
        assert outcome.observations


def test_every_case_is_read_back_from_its_text():
    for check in all_checks().values():
        inputs = check.draw(drawing(4, check.profiles[0]))
        assert repr(parse(repr(inputs))) == repr(inputs)


def test_a_sweep_gives_distinct_cases_that_follow_the_seed():
    cases = swept(ANY_TENSOR, 40)
    assert len({repr(case) for case in cases}) == 40
    assert swept(ANY_TENSOR, 10) == cases[:10]
    assert swept(ANY_TENSOR, 10, seed=1) != cases[:10]


def recalled(check, devices, profile):
    """A case that failed in a sweep, and what Hypothesis then starts to shrink from."""
    search = Search(check, devices, profile, InMemoryExampleDatabase())
    failed, tried = search.sweep(lambda inputs: True, 1, 0), []
    search.shrink(tried.append)
    return failed, tried


@pytest.mark.parametrize(("devices", "profile"), [(8, "gspmd"), (256, "gspmd"), (6, "dtensor")])
def test_hypothesis_draws_a_failed_case_again_from_its_bytes(devices, profile):
    checks = [check for check in all_checks().values() if check.applies(profile, devices)]
    for check in checks[::3]:
        failed, tried = recalled(check, devices, profile)
        assert tried == [failed], check.name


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
    with pytest.raises(ValueError, match="only 1 distinct cases, not 2"):
        swept("test_scan.py::test_outputs_take_the_inputs_sharding[snapshot]", 2)


def test_a_standard_sweep_reaches_every_kind_of_layout():
    cases = swept(ANY_TENSOR, all_checks()[ANY_TENSOR].weight, devices=8)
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
