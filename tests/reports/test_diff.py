import pytest
from msgspec.structs import replace
from synthetic import certificate_of, command, first, passing, saved, spoiled, with_results

from spmd_conformance.reports.schema import STATUSES, Suite

TEST = first(passing()).test


def diff(folder, old, new, *options):
    return command("diff", *saved(folder, old, new), *options)


def having(status):
    return passing() if status == "pass" else spoiled(passing(), status)


@pytest.mark.parametrize(
    ("old", "new", "heading", "code"),
    [
        *(("pass", new, "Regressions", 1) for new in STATUSES if new != "pass"),
        *((old, "pass", "Fixes", 0) for old in ("known", "fail", "crash", "timeout")),
        *((old, "pass", "Newly checked", 0) for old in ("unsupported", "error")),
        *((old, "unsupported", "Regressions", 1) for old in ("known", "fail", "crash")),
        ("fail", "error", "Regressions", 1),
        ("known", "fail", "Regressions", 1),
        ("unsupported", "crash", "Regressions", 1),
        ("fail", "known", "Changed, still not passing", 0),
        ("fail", "crash", "Changed, still not passing", 0),
    ],
)
def test_a_changed_status(tmp_path, old, new, heading, code):
    outcome = diff(tmp_path, having(old), having(new))
    assert outcome.code == code
    assert f"\n{heading} (1)\n" in outcome.out
    assert f"\n    {TEST} on 4 devices: {old} -> {new}" in outcome.out


@pytest.mark.parametrize("status", ["pass", "known", "fail"])
def test_no_change_exits_0(tmp_path, status):
    outcome = diff(tmp_path, having(status), certificate_of(having(status)))
    assert (outcome.code, outcome.out.splitlines()[-1]) == (0, "No test changed.")


def test_a_second_bug_in_a_known_test_is_a_regression(tmp_path):
    one, two = having("known"), spoiled(having("known"), "known", bug="worse")
    worse, better = diff(tmp_path, one, two), diff(tmp_path, two, one)
    assert (worse.code, better.code) == (1, 0)
    assert "\n  wrong layout: worse\n" in worse.out
    assert "Changed, still not passing (1)" in better.out


def test_an_old_bug_that_another_seed_meets_elsewhere_is_no_change(tmp_path):
    old = spoiled(having("known"), "known", "COPY-2", bug="other")
    assert diff(tmp_path, old, spoiled(old, "known", bug="other")).code == 0


def test_tests_that_disappear_exit_1_and_new_ones_do_not(tmp_path):
    whole = passing()
    fewer = with_results(whole, (result for result in whole.results if result.test != TEST))
    gone, added = diff(tmp_path, whole, fewer), diff(tmp_path, fewer, whole)
    assert (gone.code, added.code) == (1, 0)
    assert "Disappeared (2)" in gone.out
    assert f"{TEST} on 2, 4 devices: was pass" in gone.out
    assert "Newly checked (2)" in added.out


def with_cases(report, more):
    victim = first(report)
    return with_results(
        report,
        (replace(r, cases=max(0, r.cases + more)) if r is victim else r for r in report.results),
    )


@pytest.mark.parametrize(
    "new",
    [
        replace(passing(), seed=1),
        passing(depth="deep"),
        passing(precision="float32"),
        replace(passing(), suite=replace(passing().suite, code="sha256:0")),
        with_cases(passing(), -1),
    ],
    ids=["seed", "depth", "precision", "suite", "no example"],
)
def test_a_pass_that_may_lack_the_failing_case_is_no_fix(tmp_path, new):
    out = diff(tmp_path, having("known"), new).out
    assert "fixes: 0." in out
    assert "Passing, but not shown to be fixed (1)" in out


@pytest.mark.parametrize(
    ("status", "lost"), [("known", 10**6), ("fail", 10**6), ("unsupported", 1)]
)
def test_a_test_that_stops_comparing_cases_regresses(tmp_path, status, lost):
    outcome = diff(tmp_path, having(status), with_cases(having(status), -lost))
    assert (outcome.code, "Regressions (1)" in outcome.out) == (1, True)


def test_an_exception_that_becomes_wrong_values_is_listed(tmp_path):
    out = diff(tmp_path, *(spoiled(passing(), kind=kind) for kind in ("raises", "values"))).out
    assert "Changed, still not passing (1)\n  wrong values: " in out


def test_changes_are_grouped_by_cause_with_wrong_values_first(tmp_path):
    new = spoiled(passing(), "fail", "LAYOUT-1", "no kernel for size 3", kind="raises")
    new = spoiled(new, "fail", "COPY-2", "no kernel for size 12", kind="raises")
    new = spoiled(new, "fail", "SCAN-1", kind="values")
    lines = diff(tmp_path, passing(), new).out.partition("Regressions (3)\n")[2].splitlines()
    assert lines[0].startswith("  wrong values: SCAN-1 (")
    assert lines[2] == "  exception: x: no kernel for size N"
    assert len(lines) == 5


def test_a_lowered_precision_is_a_regression(tmp_path):
    full, lowered = passing(), passing(precision="bfloat16")
    worse, better = diff(tmp_path, full, lowered), diff(tmp_path, lowered, full)
    assert (worse.code, better.code) == (1, 0)
    assert "lowered from float64 to bfloat16" in worse.out
    assert "raised from bfloat16 to float64" in better.out


def test_a_repeated_pass_does_not_hide_a_regression(tmp_path):
    new = having("fail")
    assert diff(tmp_path, passing(), with_results(new, [*new.results, first(passing())])).code == 1


def test_another_suite_and_an_early_stop_are_said(tmp_path):
    new = replace(passing(), suite=Suite("9", "sha256:0"), stopped="no chips")
    out = diff(tmp_path, passing(), new).out
    assert "The suites differ" in out
    assert "stopped early: no chips" in out


def test_markdown_keeps_backend_text_in_code(tmp_path):
    new = spoiled(passing(), text="``<img src=x>\n# [a](b) @you")
    out = diff(tmp_path, passing(), new, "--format", " Markdown").out
    assert "\n### Regressions (1)\n\n- wrong layout: " in out
    assert out.endswith("pass -> fail: ``` x: ``<img src=x>\\n# [a](b) @you ```\n")
