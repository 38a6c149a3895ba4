import json
import os
import re
import subprocess
import sys
from pathlib import Path

import filelock
import pytest
from msgspec.structs import replace
from support import ROOT, SMALL, drawing, environment, leftovers, python, run_here, wait_until
from synthetic import command, first, passing, saved, spoiled

from spmd_conformance.catalog import all_checks
from spmd_conformance.commands import certify
from spmd_conformance.reports import journal
from spmd_conformance.reports.storage import read_certificate
from spmd_conformance.spec import releases

CERTIFY = ("-m", "spmd_conformance", "certify", "--out", "out")
FLAWED = ("--spmd-backend", "flawed_backend:Flawed", "--spmd-devices", "1", "--spmd-shrink", "0")
PLUGIN = ("-p", "spmd_conformance.commands.certify_plugin", "--spmd-journal=journal.jsonl")


@pytest.mark.slow
def test_a_faultless_backend_conforms_and_nothing_around_it_shrinks_the_run(tmp_path):
    sabotage = "raise SystemExit('this was loaded')"
    (tmp_path / "conftest.py").write_text(sabotage)
    (tmp_path / "meddler.py").write_text(sabotage)
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = -k COPY-1")
    (tmp_path / "meddler-1.dist-info").mkdir()
    (tmp_path / "meddler-1.dist-info/METADATA").write_text("Name: meddler\nVersion: 1")
    (tmp_path / "meddler-1.dist-info/entry_points.txt").write_text("[pytest11]\nmeddler = meddler")
    done = python(
        *(*CERTIFY, "--spmd-backend", " narrow_backend:FewDtypes", "--spmd-devices", "4"),
        *("--spmd-without", "float64,int16", "-n", "2"),
        cwd=tmp_path,
        PYTHONPATH=os.pathsep.join([str(ROOT), str(Path(__file__).parent)]),
        PYTEST_ADDOPTS="-m copy --spmd-depth=quick",
        PYTEST_PLUGINS="meddler",
        HYPOTHESIS_PROFILE="none-such",
        API_TOKEN="hunter2",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\nCONFORMANT: narrow_backend:FewDtypes" in done.stdout
    out = tmp_path / "out"
    certificate = read_certificate(out / "certificate.json")
    assert certificate.report.environment.without == ["float64", "int16"]
    claimed = releases.current().claimed("gspmd", ["float64", "int16"])
    assert {result.test for result in certificate.report.results} == set(claimed)
    assert command("verify", out / "certificate.json").code == 0
    assert "<h1>Conformant</h1>" in (out / "certificate.html").read_text()
    assert not any("hunter2" in path.read_text() for path in out.iterdir())
    assert not (out / "journal.jsonl").exists()


def test_snapshots_cannot_be_accepted_or_optimized_away(tmp_path):
    (tmp_path / "test_probe.py").write_text(
        "import os, sys\n"
        "def test_it():\n"
        "    if sys.flags.optimize or 'EXPECTTEST_ACCEPT' in os.environ: raise ValueError\n"
    )
    script = "from spmd_conformance.commands.clean_pytest import *; sys.exit(run_pytest([]))"
    done = python("-c", script, cwd=tmp_path, EXPECTTEST_ACCEPT="1", PYTHONOPTIMIZE="1")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_a_killed_run_resumes_and_keeps_its_failures(tmp_path, scratch):
    variables = {
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(Path(__file__).parent)]),
        "FLAWED_SWITCHES": str(tmp_path),
        "TMPDIR": str(scratch),
    }
    log, certificate_file = tmp_path / "out/journal.jsonl", tmp_path / "out/certificate.json"
    (tmp_path / "broken").touch()
    (tmp_path / "stall").touch()
    with subprocess.Popen(
        [sys.executable, *CERTIFY, *FLAWED, "--spmd-seed", "5", "--spmd-without", "Int8"],
        cwd=tmp_path,
        env=environment(**variables),
        stdout=subprocess.DEVNULL,
    ) as process:
        wait_until(lambda: (tmp_path / "stalled").exists() or process.poll() is not None)
        process.kill()
    wait_until(lambda: not leftovers(scratch))
    kept = journal.recover(log).report().results
    assert {result.status for result in kept} == {"pass", "fail"}
    with log.open("ab") as file:
        file.write(b'{"type":"Finding","result":{"te')
    (tmp_path / "broken").unlink()
    (tmp_path / "stall").unlink()

    (tmp_path / "busy").touch()
    done = python(*CERTIFY, "--resume", cwd=tmp_path, **variables)
    assert (done.returncode, certificate_file.exists()) == (3, False)
    assert "the chips are in use" in done.stdout
    assert f"Unfinished: {len(kept)} results kept" in done.stderr
    (tmp_path / "busy").unlink()

    done = python(*CERTIFY, "--resume", "-n", "2", cwd=tmp_path, **variables)
    assert done.returncode == 1, done.stdout + done.stderr
    certificate = read_certificate(certificate_file)
    results = certificate.report.results
    assert all(result in results for result in kept)
    assert {result.status for result in results if result not in kept} == {"pass"}
    assert f" {len(results) - len(kept)} passed" in done.stdout
    assert (certificate.resumed, certificate.report.seed) == (2, 5)
    assert certificate.report.environment.without == ["int8"]
    assert certificate.verdict.areas["checkpoint"] == "not conformant"
    assert command("verify", certificate_file).code == 0


def journal_run(folder, *options):
    selection = ["--spmd-backend=reference", *SMALL, "-k", "LAYOUT-5"]
    return run_here(folder, *PLUGIN, *selection, *options, paths=["test_layout.py"])


@pytest.mark.parametrize(
    ("option", "edit", "cause"),
    [
        ("--spmd-backend=reference-dtensor", None, "backend (reference and reference-dtensor)"),
        ("--spmd-devices=4", None, "devices ([2] and [4])"),
        ("--spmd-depth=standard", None, "depth (quick and standard)"),
        ("--spmd-seed=1", None, "seed (0 and 1)"),
        ("--spmd-without=int8", None, "the features left out ([] and ['int8'])"),
        ("--spmd-timeout=5", None, "timeout ("),
        ("-q", lambda report: report["environment"].update(version="0.0"), "version (0.0 and"),
        ("-q", lambda report: report["suite"].update(digest="sha256:0"), "suite ("),
    ],
)
def test_another_run_cannot_be_resumed(tmp_path, option, edit, cause):
    assert journal_run(tmp_path).code == 0
    log = tmp_path / "journal.jsonl"
    start = json.loads(log.read_text().splitlines()[0])
    if edit:
        edit(start["report"])
    log.write_text(before := json.dumps(start) + "\n")
    run = journal_run(tmp_path, option)
    assert (run.code, log.read_text()) == (pytest.ExitCode.USAGE_ERROR, before)
    assert f"differ in {cause}" in run.output


def test_a_known_bug_that_is_fixed_passes(tmp_path):
    report = spoiled(passing([2], backend="reference"), requirement="LAYOUT-5")
    first(report, "LAYOUT-5").failure.inputs = example_inputs(first(report, "LAYOUT-5").test)
    command("draft", *saved(tmp_path, report), "--out", tmp_path / "known.toml")
    file = tmp_path / "known.toml"
    file.write_text(re.sub(r"seen_versions = \[[^]]*]", "", file.read_text()))
    options = ["--spmd-backend=reference", *SMALL, "-k", "LAYOUT-5", "--spmd-deviations=known.toml"]
    plain = run_here(tmp_path, *options, paths=["test_layout.py"])
    assert "error" in {result.status for result in plain.report.results}
    assert journal_run(tmp_path, "--spmd-deviations=known.toml").code == 0
    findings = journal.recover(tmp_path / "journal.jsonl").findings
    assert {finding.result.status for finding in findings} == {"pass"}


def example_inputs(test):
    return repr(all_checks()[test].draw(drawing(2)))


@pytest.fixture
def unfinished(tmp_path):
    log = tmp_path / "journal.jsonl"
    report = spoiled(passing(), "known")
    journal.append(log, journal.Start({}, replace(report, results=[], deviations=[])))
    journal.append(log, journal.Finding(first(report), report.runtimes, report.deviations))
    return log


def test_an_unfinished_run_is_not_overwritten(unfinished):
    before = unfinished.read_bytes()
    code, _, err = command("certify", "--out", unfinished.parent)
    assert (code, unfinished.read_bytes()) == (2, before)
    assert "an unfinished run with 1 result: --resume" in err


def test_the_journal_keeps_what_a_known_deviation_says(unfinished):
    assert journal.recover(unfinished).report().deviations == spoiled(passing(), "known").deviations


def test_a_damaged_line_is_not_skipped(unfinished):
    unfinished.write_bytes(unfinished.read_bytes().replace(b'"known"', b'"kno'))
    code, _, err = command("certify", "--out", unfinished.parent, "--resume")
    assert code == 2
    assert "is damaged" in err


def test_overwrite_discards_the_run(unfinished, monkeypatch):
    monkeypatch.setattr(certify, "run_pytest", lambda _: pytest.ExitCode.INTERRUPTED)
    code = command("certify", "--out", unfinished.parent, "--overwrite").code
    assert (code, unfinished.exists()) == (certify.UNFINISHED, False)


def test_overwrite_with_a_bad_option_keeps_the_run(unfinished, capfd):
    before = unfinished.read_bytes()
    code = command("certify", "--out", unfinished.parent, "--overwrite", "--spmd-backend=nil").code
    assert (code, unfinished.read_bytes()) == (2, before)
    assert "unknown backend 'nil'" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "holds a certificate"),
        (["--resume"], "nothing to resume"),
        (["--overwrite", "--spmd-depth", "Quick"], "invalid choice: 'quick'"),
        (["--overwrite", "-k", "COPY"], "unrecognized arguments"),
        (["--overwrite", "--spmd-deviations", "mine.toml"], "unrecognized arguments"),
    ],
)
def test_refusals_leave_a_certificate_alone(tmp_path, options, cause):
    (tmp_path / "certificate.json").write_text("kept")
    code, _, err = command("certify", "--out", tmp_path, *options)
    assert (code, (tmp_path / "certificate.json").read_text()) == (2, "kept")
    assert cause in err


def test_a_folder_that_cannot_be_used_is_refused_before_the_run(tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write" in command("certify", "--out", tmp_path / "file").err
    with filelock.FileLock(tmp_path / ".lock"):
        assert "another certify is running" in command("certify", "--out", tmp_path).err
