import pytest
from msgspec.structs import replace
from synthetic import first, passing, spoiled, with_results

from spmd_conformance.reports.schema import STATUSES
from spmd_conformance.reports.verdict import verdict_of
from spmd_conformance.spec import releases
from spmd_conformance.spec.requirements import AREAS

A_SHOULD = next(r.requirement for r in passing().results if r.level == "SHOULD")


def test_every_must_passed_is_conformant():
    found = verdict_of(passing())
    assert (found.overall, found.areas) == ("conformant", dict.fromkeys(AREAS, "conformant"))


@pytest.mark.parametrize("status", [status for status in STATUSES if status != "pass"])
def test_nothing_but_a_pass_meets_a_must(status):
    found = verdict_of(spoiled(passing(), status))
    assert found.overall == "not conformant"
    assert found.areas == dict.fromkeys(AREAS, "conformant") | {"copy": "not conformant"}


def test_a_should_does_not_decide():
    assert verdict_of(spoiled(passing(), requirement=A_SHOULD)).overall == "conformant"


def test_the_level_comes_from_the_spec_not_from_the_result():
    report = spoiled(passing())
    first(report).level, first(report).requirement = "SHOULD", A_SHOULD
    assert verdict_of(report).overall == "not conformant"


def test_a_missing_result_is_no_pass():
    report = passing()
    fewer = with_results(report, (r for r in report.results if r.key != first(report).key))
    assert verdict_of(fewer).areas["copy"] == "not conformant"


def test_a_second_try_does_not_hide_a_failure():
    report = spoiled(passing())
    again = with_results(report, [*report.results, first(passing())])
    assert verdict_of(again).overall == "not conformant"


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        *((counts, "inconclusive") for counts in [(1,), (2,), (1, 2, 3), (7,)]),
        *((counts, "conformant") for counts in [(4,), (6,), (1, 2, 9)]),
    ],
)
def test_conformance_needs_a_mesh_of_two_axes(counts, expected):
    assert verdict_of(passing(counts)).overall == expected


def test_a_failure_on_few_devices_is_still_a_failure():
    assert verdict_of(spoiled(passing([2]))).overall == "not conformant"


def test_a_must_that_needs_more_devices_is_not_met(monkeypatch):
    test = first(passing()).test
    report, tests = passing(), releases.current().tests
    monkeypatch.setitem(tests, test, replace(tests[test], min_devices=16))
    found = verdict_of(report)
    assert (found.overall, found.areas["copy"]) == ("inconclusive", "inconclusive")


def test_a_profile_is_judged_on_its_own_areas():
    own = {r.area for r in passing(profile="dtensor").results if r.level == "MUST"}
    assert verdict_of(passing(profile="dtensor")).areas == dict.fromkeys(own, "conformant")
