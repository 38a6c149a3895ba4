import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from support import PATIENCE, ROOT, SMALL, environment, python, read_report
from synthetic import command

from spmd_conformance.commands.run_plugin import locate
from spmd_conformance.locations import SUITES
from spmd_conformance.spec.manifest import code_digest

CLONE = "test_copy.py::test_clone_keeps_sharding"
REFERENCE = ("--spmd-backend", "reference", *SMALL)


@pytest.fixture
def project(tmp_path):
    """Someone else's project, whose configuration would ruin the run."""
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "conftest.py").write_text("raise SystemExit('this was loaded')")
    (folder / "test_copy.py").write_text("raise SystemExit('this was loaded')")
    (folder / "pytest.ini").write_text("[pytest]\naddopts = -k nothing")
    (folder / "pyproject.toml").write_text("[not toml")
    return folder


def test_a_checkout_runs_from_any_folder(project):
    words = ["run", "--spmd-report", "out/r.json", CLONE, *REFERENCE, "-rp"]
    done = python("-m", "spmd_conformance", *words, cwd=project)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"\nPASSED {CLONE}[" in done.stdout
    results = read_report(project / "out/r.json").results
    assert {result.test.partition("[")[0] for result in results} == {CLONE}


@pytest.mark.parametrize("word", [CLONE, f"suites/{CLONE}", f" ./{CLONE}", f"{SUITES}/{CLONE}"])
def test_ways_to_name_a_test(project, monkeypatch, word):
    monkeypatch.chdir(project)
    assert locate(word) == f"{SUITES}/{CLONE}"


@pytest.mark.parametrize("word", ["test_cpoy.py", "conftest.py", "../tests"])
def test_only_the_suites_can_be_named(project, monkeypatch, word):
    monkeypatch.chdir(project)
    with pytest.raises(pytest.UsageError, match=r"is not one of the suites: .*test_copy\.py"):
        locate(word)


def test_help():
    names = re.findall(r"^    (\w+) ", command("--help").out, re.MULTILINE)
    assert {"run", "certify", "doctor"} < set(names)
    for name in set(names) - {"run"}:
        assert command(name, "--help").out.startswith(f"usage: spmd-conformance {name} ")
    assert command().code == command("frobnicate").code == 2
    assert "--spmd-backend" in python("-m", "spmd_conformance", "run", "--help").stdout


def call(*words, cwd):
    variables = {k: v for k, v in environment().items() if k != "PYTHONPATH"}
    variables["PYTHONDONTWRITEBYTECODE"] = ""
    done = subprocess.run(
        list(map(str, words)), cwd=cwd, env=variables, capture_output=True, timeout=PATIENCE
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


def built_wheel(source):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "test"]):
        call("git", *words, cwd=source)
    return f"git+{source.as_uri()}"


def installed(folder, package):
    """A new environment with only this package of its own, which borrows the rest."""
    venv.create(folder, symlinks=os.name != "nt")
    interpreter = folder / "bin" / "python"
    [site] = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    flags = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache", "--no-config"]
    call(
        sys.executable, "-m", "uv", "pip", "install", "-p", interpreter, *flags, package, cwd=folder
    )
    return site


def files_in(site):
    """Python's own bytecode aside."""
    return {
        p for p in site.rglob("*") if p.is_file() and (p.suffix != ".pyc" or "-pytest-" in p.name)
    }


@pytest.mark.parametrize(("package", "options"), [(built_wheel, ["-n", "2"]), (git_url, [])])
def test_an_installed_package_runs_from_any_folder(tmp_path, project, package, options):
    source = tmp_path / "source"
    for name in ("spmd_conformance", "suites"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(lambda path: path.is_file() and path.name != ".git", ROOT.iterdir()):
        shutil.copy(file, source)
    site = installed(tmp_path / "venv", package(source))
    before = files_in(site)
    script = tmp_path / "venv/bin/spmd-conformance"
    selection = [f"suites/{CLONE}", "test_to_local.py", "-k", "COPY-1 or LOCAL-1"]
    out = call(script, "run", *selection, *REFERENCE, "--spmd-report=r.json", *options, cwd=project)
    assert f"rootdir: {site.resolve()}/spmd_conformance/suites" in out
    report = read_report(project / "r.json")
    assert {result.requirement for result in report.results} == {"COPY-1", "LOCAL-1"}
    assert report.suite.code == code_digest()
    call(script, "report", "r.json", "--out", "page.html", cwd=project)
    assert "COPY-1" in (project / "page.html").read_text()
    assert files_in(site) == before
    (empty := tmp_path / "empty").mkdir()
    (empty / "test_own.py").write_text(
        "import torch\ndef test_own(spmd_check):\n    spmd_check(torch.exp, torch.ones(4))\n"
    )
    own = call(script.with_name("python"), "-m", "pytest", *REFERENCE, cwd=empty)
    assert " 1 passed in " in own
