"""Certificates and reports outlive the suite that made them."""

import shutil
import subprocess

import pytest
from msgspec.structs import replace
from support import ROOT, python
from synthetic import certificate_of, command, first, passing, released, saved, with_results

from spmd_conformance.reports.storage import read_certificate, read_report
from spmd_conformance.spec import manifest, releases
from spmd_conformance.spec.depth import DEPTHS

# 0.1.0 was named by a digest of its source, so its name does not vouch for its list.
LIST_OF_0_1_0 = "sha256:0d17d18ddbec831e2c94035be8af9d964bbf5502f8b10447d5c07d14fb6b36a8"


def test_the_current_list_is_frozen():
    names = [release.file_name() for release in releases.frozen()]
    assert releases.current().file_name() in names, "run python -m spmd_conformance.spec.releases"


def test_no_frozen_list_was_edited():
    for release in releases.frozen():
        expected = LIST_OF_0_1_0 if release.version == "0.1.0" else release.digest
        assert release.list_digest() == expected, release.file_name()


def test_no_list_that_was_committed_is_gone():
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is not a clone")
    log = ["git", "log", "--format=", "--name-only", "--no-renames", "--", releases.FROZEN]
    ever = subprocess.check_output(log, cwd=ROOT, text=True).split()
    assert ever
    assert [name for name in ever if not (ROOT / name).exists()] == []


def test_a_list_keeps_the_case_counts_of_every_device_count():
    for name, entry in manifest.entries().items():
        for depth in DEPTHS:
            for devices in (1, 2, 3, 4, 8, 256):
                listed = releases.current().tests[name].cases(depth, devices)
                assert listed == entry.cases(depth, devices)


@pytest.mark.parametrize(
    ("backend", "headline", "figures"),
    [
        ("reference", "CONFORMANT: reference 0.1.0 on 4", "294 results are there (2,494 cases"),
        ("xla", "NOT CONFORMANT: xla 2.9.0 on 4", "294 results are there (2,525 cases"),
    ],
)
def test_a_certificate_of_0_1_0_verifies_as_older(tmp_path, backend, headline, figures):
    code, out, _ = command("verify", released(tmp_path, backend), "--out", tmp_path / "page.html")
    assert (code, out[: len(headline)]) == (0, headline)
    assert figures in out
    assert "an older, weaker suite (0.1.0)" in out
    assert "an older, weaker suite (0.1.0)" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("forge", "cause"),
    [
        (lambda results: results[1:], "missing results"),
        (lambda results: [replace(r, cases=r.cases - 1) for r in results], "too few cases"),
    ],
)
def test_an_old_certificate_is_still_held_to_its_list(tmp_path, forge, cause):
    old = read_certificate(released(tmp_path, "reference"))
    forged = replace(old, report=with_results(old.report, forge(old.report.results)))
    code, out, _ = command("verify", *saved(tmp_path, forged))
    assert (code, cause in out) == (1, True)


def test_an_old_report_opens_in_diff_report_merge_and_draft(tmp_path):
    old = released(tmp_path, "xla")
    scoreboard = command("report", old, *saved(tmp_path, passing())).out
    assert "\n| MUSTs met | 12 of 53 | " in scoreboard
    assert "an older, weaker suite (0.1.0)" in scoreboard
    assert "Regressions (109)" in command("diff", released(tmp_path, "reference"), old).out
    assert "The suites differ" in command("diff", old, *saved(tmp_path, passing())).out
    assert command("merge", old, "--out", tmp_path / "whole.json", "--spmd-devices=4").code == 0
    report = read_report(old)
    failing = (replace(r, status="fail") if r.failure else r for r in report.results)
    [path] = saved(tmp_path, with_results(report, failing))
    code, out, err = command("draft", path, "--out", tmp_path / "known.toml")
    assert (code, "Added " in out) == (0, True), err


@pytest.fixture
def later(tmp_path):
    """Runs Python in a copy of the package, with text appended to some of its files."""
    copy = tmp_path / "later"
    for name in ("spmd_conformance", "suites"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))

    def run(*words, edits=()):
        for name, text in dict(edits).items():
            with (copy / "spmd_conformance" / name).open("a") as file:
                file.write(f"{text}\n")
        done = python("-m", *words, cwd=copy)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_an_edited_comment_leaves_a_certificate_sound(tmp_path, later):
    words = ["spmd_conformance", "verify", *saved(tmp_path, certificate_of(passing()))]
    assert "weaker" not in later(*words)
    assert "made with other code" in later(*words, edits={"compare/__init__.py": "# A comment."})


def test_nothing_about_an_earlier_run_comes_from_a_later_suite(tmp_path, later):
    [recent], old = saved(tmp_path, certificate_of(passing())), released(tmp_path, "xla")
    later("spmd_conformance.spec.releases")

    def figures():
        outs = [later("spmd_conformance", "verify", path) for path in (recent, old)]
        outs += [later("spmd_conformance", "report", path) for path in (recent, old)]
        return [line for out in outs for line in out.splitlines() if "seed 0" not in line]

    before = figures()
    entry = manifest.entries()[first(passing()).test]
    stronger = {
        "spec/depth.py": "def case_count(*_): return 10**6",
        "spec/requirements.py": (
            "AREAS = ('new', *AREAS)\n"
            "for r in _ALL: r.bases.update(dict.fromkeys(r.bases, Basis('SHOULD', '')))"
        ),
        "spec/manifest.py": f"entries()['test_new.py::test'] = entries().pop({entry.test!r})",
    }
    assert "frozen" in later("spmd_conformance.spec.releases", edits=stronger)
    after = figures()
    assert "older, weaker suite" in after.pop(1)
    assert after == before
