import pytest
from msgspec.structs import replace
from synthetic import certificate_of, command, first, passing, saved, spoiled, with_results

from spmd_conformance.reports.runs import by_key
from spmd_conformance.reports.schema import STATUSES, Suite
from spmd_conformance.reports.storage import read_report


def merge(folder, *parts, devices="2,4"):
    out = folder / "whole.json"
    options = ["--spmd-devices", devices] if devices else []
    outcome = command("merge", *saved(folder, *parts), "--out", out, *options)
    return outcome, read_report(out) if out.exists() else None


def area(report, name, wanted=True):
    return with_results(report, (r for r in report.results if (r.area == name) == wanted))


def test_parts_by_marker_and_by_device_count_make_the_whole(tmp_path):
    two, four = passing([2]), spoiled(passing([4]), "known")
    parts = area(four, "copy"), certificate_of(two), area(four, "copy", False)
    outcome, whole = merge(tmp_path, *parts)
    expected = spoiled(passing([2, 4]), "known")
    assert (outcome.code, outcome.out.splitlines()[-1][:8]) == (0, "Complete")
    assert whole == replace(expected, results=sorted(expected.results, key=lambda r: r.key))


def test_a_missing_marker_is_incomplete(tmp_path):
    outcome, whole = merge(tmp_path, area(passing(), "scan", False))
    assert outcome.code == 1
    assert "INCOMPLETE" in outcome.out
    assert whole.not_run == sorted(r.key for r in area(passing(), "scan").results)


def test_a_missing_device_count_is_incomplete_by_default(tmp_path):
    outcome, whole = merge(tmp_path, passing([1, 2]), passing([4]), devices=None)
    assert outcome.code == 1
    assert "No part ran on 8 devices" in outcome.out
    assert whole.not_run == sorted(result.key for result in passing([8]).results)


def test_an_incomplete_merge_can_be_completed_but_not_talked_complete(tmp_path):
    _, partial = merge(tmp_path, passing([2]))
    assert merge(tmp_path, partial, devices="2")[0].code == 1
    assert merge(tmp_path, partial, passing([4]))[0].code == 0


def test_hardware_has_only_its_own_count(tmp_path):
    assert merge(tmp_path, passing([4], device_type="TPU"), devices=None)[0].code == 0


def test_a_part_that_stopped_is_incomplete(tmp_path):
    outcome, whole = merge(tmp_path, replace(passing(), stopped="the workers differ"))
    assert (outcome.code, whole.stopped) == (1, "the workers differ")


@pytest.mark.parametrize("status", [status for status in STATUSES if status != "pass"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_conflict_never_resolves_to_pass(tmp_path, status, order):
    _, whole = merge(tmp_path, *[passing(), spoiled(passing(), status)][::order])
    assert len(whole.results) == len(passing().results)
    assert by_key(whole.results)[first(passing()).key].status == status


def test_version_1_called_an_unsupported_part_stopped(tmp_path):
    part = replace(
        passing([4]), version=1, stopped="the backend supports none of the selected tests"
    )
    outcome, whole = merge(tmp_path, passing([2]), part)
    assert (outcome.code, whole.stopped) == (0, None)


def test_machines_may_differ_and_are_all_named(tmp_path):
    _, whole = merge(tmp_path, passing([2]), passing([4], python="3.12.1"))
    assert whole.environment.python == "3.11.0, 3.12.1"


STRANGERS = {
    "suite": replace(passing([4]), suite=Suite("0.1.0", "sha256:0")),
    "suite's code": replace(passing([4]), suite=replace(passing().suite, code="sha256:0")),
    "backend": passing([4], backend="other"),
    "version": passing([4], version="2.0"),
    "packages": passing([4], packages={"acme": "1.0", "torch": "9"}),
    "patches": passing([4], patches=["fix"]),
    "options": passing([4], options={"mode": "fast"}),
    "variables": passing([4], variables={"XLA_USE_BF16": "1"}),
    "device type": passing([4], device_type="TPU"),
    "depth": passing([4], depth="quick"),
    "seed": replace(passing([4]), seed=7),
}


@pytest.mark.parametrize("difference", STRANGERS)
def test_parts_of_another_run_are_refused(tmp_path, difference):
    outcome, whole = merge(tmp_path, passing([2]), STRANGERS[difference])
    assert (outcome.code, whole) == (2, None)
    assert f"1.json are not parts of one run: they differ in {difference} (" in outcome.err


def test_completeness_is_not_judged_by_another_suites_list(tmp_path):
    outcome, whole = merge(tmp_path, STRANGERS["suite"], devices="4")
    assert (outcome.code, whole) == (2, None)
    assert "another suite" in outcome.err


def test_unknown_results_are_refused(tmp_path):
    report = passing()
    report.results.append(replace(first(report), test="test_x.py::test_y"))
    outcome, _ = merge(tmp_path, report)
    assert outcome.code == 2
    assert "not of this suite: test_x.py::test_y" in outcome.err


def test_an_earlier_result_is_not_taken_for_a_part(tmp_path):
    merge(tmp_path, passing([2]), passing([4]))
    whole = tmp_path / "whole.json"
    code, _, err = command("merge", tmp_path / "0.json", whole, "--out", whole)
    assert code == 2
    assert "both read and written" in err
