"""pytest's own ways to rerun tests, and what happens when it drops a part that we set."""

import os
import sys

import pytest
from support import ROOT, python, read_report

SCALARS = ["--spmd-backend=reference", "--spmd-depth=quick", "-k", "test_scalar_is_replicated"]

FAILS_ON_TWO_DEVICES = """
def pytest_runtest_setup(item):
    assert not item.name.endswith("cpu2]")
"""

WITHOUT_STARTPATH = """
import pytest

@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    del config.pluginmanager.get_plugin("terminalreporter").startpath
"""


def with_plugin(folder, source, *words, cwd):
    (folder / "extra.py").write_text(source)
    path = os.pathsep.join([str(folder), *sys.path])
    return python("-m", *words, "-p", "extra", cwd=cwd, PYTHONPATH=path)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("in_checkout", [True, False], ids=["pytest", "run"])
@pytest.mark.slow
def test_only_what_is_left_is_run_again(tmp_path, in_checkout, workers):
    report = tmp_path / "report.json"
    command = ["spmd_conformance", "run"]
    if in_checkout:
        command = ["pytest", f"--override-ini=cache_dir={tmp_path / 'cache'}"]
    command += [*SCALARS, "--spmd-devices=1,2,4", f"--spmd-report={report}", "-n", workers]

    def run(option, plugin):
        cwd = ROOT if in_checkout else tmp_path
        done = with_plugin(tmp_path, plugin, *command, option, cwd=cwd)
        assert bool(done.returncode) == bool(plugin), done.stdout + done.stderr
        return {result.devices: result.status for result in read_report(report).results}

    assert run("--sw", FAILS_ON_TWO_DEVICES)[2] == "error"
    assert run("--lf", FAILS_ON_TWO_DEVICES) == {2: "error"}
    assert run("--sw", "") == {2: "pass", 4: "pass"}


def test_a_part_that_pytest_lacks_is_named(tmp_path):
    done = with_plugin(
        tmp_path, WITHOUT_STARTPATH, "spmd_conformance", "run", *SCALARS, cwd=tmp_path
    )
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert f"needs TerminalReporter.startpath, which pytest {pytest.__version__}" in done.stderr
