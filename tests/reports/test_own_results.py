"""What `spmd_check` finds is shown, and decides nothing."""

from msgspec.structs import replace
from synthetic import certificate_of, passing, with_results

from spmd_conformance.reports import runs
from spmd_conformance.reports.merging import joined
from spmd_conformance.reports.overview import overview_of
from spmd_conformance.reports.schema import Result
from spmd_conformance.reports.verdict import verdict_of
from spmd_conformance.reports.verification import problems

OWN = Result("test_mine.py::test_block", 4, "own-test_block", "SHOULD", "own", "fail", 1, "wrong")


def test_a_failure_changes_no_verdict_and_fits_in_no_certificate():
    suite = passing()
    mixed = with_results(suite, [*suite.results, replace(OWN, level="MUST")])
    assert verdict_of(mixed) == verdict_of(suite)
    assert verdict_of(mixed).overall == "conformant"
    assert any("unknown results" in problem for problem in problems(certificate_of(mixed)))


def test_passes_alone_earn_nothing_and_lack_nothing():
    report = with_results(passing(), [replace(OWN, status="pass")])
    assert overview_of(report).verdict == "no verdict"
    assert verdict_of(report).overall != "conformant"
    assert not runs.missing(report)
    assert not joined([report, report], [4]).not_run
