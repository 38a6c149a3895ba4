"""The core, the features, and the claim that a run earns."""

import os
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import ROOT, python
from synthetic import certificate_of, command, first, passing, saved, spoiled, with_results

from spmd_conformance.reports.overview import overview_of
from spmd_conformance.reports.schema import Finding
from spmd_conformance.reports.verdict import verdict_of

GOOD, UNSURE, BAD = "conformant", "inconclusive", "not conformant"


def starved(report, feature):
    fed = ({k: n for k, n in r.fed.items() if k != feature} for r in report.results)
    return with_results(
        report, (replace(r, fed=f) for r, f in zip(report.results, fed, strict=True))
    )


def test_a_failure_is_charged_to_its_feature_in_its_area():
    found = verdict_of(spoiled(passing(), features=["int16"]))
    copy = found.features["copy"]
    assert (found.overall, copy["int16"], copy["core"], copy["int8"]) == (BAD, BAD, GOOD, GOOD)
    assert found.features["layout"]["int16"] == GOOD


def test_a_combination_is_charged_and_not_its_parts():
    report = spoiled(passing(), features=["int16", "uneven"])
    copy = verdict_of(report).features["copy"]
    assert (copy["int16+uneven"], copy["int16"], copy["uneven"]) == (BAD, GOOD, GOOD)
    assert dict(overview_of(report).safe)["copy"].endswith("but not int16+uneven together")


@pytest.mark.parametrize(("requirement", "area"), [("COPY-1", "copy"), ("SCAN-3", "scan")])
@pytest.mark.parametrize("status", ["fail", "known", "unsupported", "error", "cut", "missing"])
def test_no_feature_is_safe_on_top_of_what_does_not_pass(status, requirement, area):
    report = passing()
    victim = first(report, requirement)
    if status == "missing":
        report = with_results(report, (r for r in report.results if r is not victim))
    elif status == "cut":
        report = spoiled(report, "fail", requirement, features=["int8"])
        first(report, requirement).findings.append(Finding([], "unfinished", "cut short"))
    else:
        report = spoiled(report, status, requirement)
    cells = verdict_of(report).features[area]
    assert cells["scan" if area == "scan" else "core"] == BAD
    assert GOOD not in cells.values()


def test_a_feature_that_nothing_fed_is_not_checked():
    report = starved(passing(), "signed-zero")
    found, overview = verdict_of(report), overview_of(report)
    assert found.overall == UNSURE
    assert not any("signed-zero" in cells for cells in found.features.values())
    assert overview.option == "--spmd-without signed-zero"
    assert "Claimed, but no case of a MUST had: signed-zero." in overview.answers[-1].notes


def test_the_widest_claim_leaves_out_the_fewest():
    report = passing(without=["float64"])
    for requirement, features in [
        ("COPY-1", ["int16", "uneven"]),
        ("COPY-2", ["int8", "uneven"]),
        ("CKPT-4", ["wrapper"]),
        ("COPY-4", ["float16"]),  # A SHOULD.
    ]:
        report = spoiled(report, requirement=requirement, features=features)
    overview = overview_of(spoiled(report, "unsupported", "SCAN-1"))
    assert overview.claim == "The widest claim that would have held is"
    assert overview.option == "--spmd-without float64,scan,uneven,wrapper"


def test_no_claim_holds_if_the_core_fails():
    overview = overview_of(spoiled(spoiled(passing(), features=["int8"]), "known", "OP-1"))
    assert overview.claim.startswith("No claim would hold, because of the core.")
    assert (overview.obstacles, overview.option) == (["OP-1"], "--spmd-without int8")


def test_a_level_is_that_of_the_profile():
    for profile, expected in [("gspmd", GOOD), ("dtensor", BAD)]:
        report = spoiled(passing(profile=profile), requirement="CKPT-10")
        assert verdict_of(report).overall == expected


def test_every_output_names_what_is_not_claimed(tmp_path):
    [path] = saved(tmp_path, certificate_of(passing([4], without=["int16", "scan"])))
    for words in [
        ("verify", path, "--out", tmp_path / "page.html"),
        ("diff", path, path),
        ("merge", path, "--out", tmp_path / "whole.json", "--spmd-devices", "4"),
        *(("report", path, "--format", kind) for kind in ("html", "markdown", "scoreboard")),
    ]:
        code, out, _ = command(*words)
        assert (code, "without int16, scan" in out) == (0, True), words
    assert "It says nothing about int16, scan" in (tmp_path / "page.html").read_text()


def test_parts_with_different_claims_do_not_merge(tmp_path):
    parts = saved(tmp_path, passing([4], without=["int16"]), passing([2]))
    code, _, err = command("merge", *parts, "--out", tmp_path / "whole.json")
    assert (code, "the features left out" in err) == (2, True)


def test_a_narrower_claim_is_a_regression_and_fixes_nothing(tmp_path):
    wide, narrow = spoiled(passing(), features=["int16"]), passing(without=["int16", "scan"])
    old, new = saved(tmp_path, wide, narrow)
    code, out, _ = command("diff", old, new)
    assert (code, "No longer claimed: int16, scan." in out) == (1, True)
    assert "disappeared: 0, fixes: 0" in out
    assert "Newly claimed: int16, scan." in command("diff", new, old).out


def test_a_known_bug_that_spreads_to_the_core_is_a_regression(tmp_path):
    reports = (spoiled(passing(), "known", features=each) for each in (["int16"], []))
    code, out, _ = command("diff", *saved(tmp_path, *reports))
    assert (code, "now in the core" in out) == (1, True)


@pytest.mark.parametrize(
    ("forge", "cause"),
    [
        (lambda c: first(c.report).findings.clear(), "findings do not fit"),
        (lambda c: setattr(first(c.report).findings[0], "deviation", "x"), "findings do not fit"),
        (lambda c: first(c.report).findings[0].features.append("int8"), "results do not support"),
        (lambda c: first(c.report, "OP-1").findings.append(Finding([], "values", "")), "passes"),
        (lambda c: first(c.report, "OP-1").fed.update(int8=10**6), "do not add up"),
        (lambda c: first(c.report, "OP-1").fed.pop("core"), "do not add up"),
        (lambda c: first(c.report, "SCAN-1").fed.pop("scan"), "do not add up"),
        (lambda c: c.report.environment.without.append("uneven"), "outside its claim"),
        (lambda c: c.report.environment.without.append("core"), "unknown features"),
        (lambda c: c.report.environment.without.clear(), "missing results"),
        (lambda c: c.verdict.features["copy"].update(int16=GOOD), "results do not support"),
    ],
)
def test_verify_rejects_features_that_do_not_fit(tmp_path, forge, cause):
    certificate = certificate_of(spoiled(passing(without=["snapshot"]), features=["int16"]))
    assert command("verify", *saved(tmp_path, certificate)).code == 0
    forge(certificate)
    code, out, _ = command("verify", *saved(tmp_path, certificate))
    assert (code, cause in out) == (1, True), out


def test_a_faultless_backend_with_fewer_dtypes_is_told_to_leave_them_out(tmp_path):
    variables = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(Path(__file__).parent)])}
    lacking = ("--spmd-backend", "narrow_backend:FewDtypes", "--spmd-devices", "4")
    tiles = "test_layout.py::test_each_device_holds_its_tile"
    claiming_all = python(
        *("-m", "spmd_conformance", "run", tiles, *lacking, "--spmd-shrink", "1"),
        cwd=tmp_path,
        **variables,
    )
    assert "\n  --spmd-without float64,int16\n" in claiming_all.stdout
