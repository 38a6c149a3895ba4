"""Runs the suites, in this process or in another, and finds what a run left behind."""

import contextlib
import io
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil
import pytest

from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.cases.choices import Random
from spmd_conformance.cases.draw import Draw
from spmd_conformance.catalog import all_checks
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.executors import InlineExecutor
from spmd_conformance.engine.loading import launch
from spmd_conformance.programs.plan import Plan
from spmd_conformance.reports.schema import Report
from spmd_conformance.spec import manifest

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent
REFERENCES = {"gspmd": "reference", "dtensor": "reference-dtensor"}
SMALL = ("--spmd-depth=quick", "--spmd-devices=2")
PATIENCE = 400
"""Seconds that only a broken run uses up."""


class Run(NamedTuple):
    code: int
    output: str
    report: Report | None


def reference_choice(profile="gspmd"):
    return BackendChoice(REFERENCES[profile], BUILT_IN[REFERENCES[profile]])


def reference_runner(profile="gspmd"):
    return InlineExecutor(reference_choice(profile))


def drawing(devices, profile="gspmd", seed=0):
    return Draw(Random(random.Random(seed)), devices, profile)


def planned(name, depth="standard", seed=0, devices=4, profile="gspmd", **claim):
    plan = Plan(all_checks()[name], devices, profile, **claim)
    return [drawn.case for drawn in plan.cases(depth, seed)]


def read_report(path):
    return msgspec.json.decode(path.read_bytes(), type=Report) if path.is_file() else None


def _arguments(folder, arguments, paths):
    """What the run writes goes to `folder`, unless `arguments` say otherwise."""
    outputs = [f"--spmd-report={folder / 'report.json'}", f"--spmd-repro-dir={folder / 'repro'}"]
    outputs.append(f"--basetemp={folder / '.basetemp'}")  # xdist makes it, and pytest keeps it.
    tests = [str(ROOT / "suites" / path) for path in paths]
    return [*tests, "-p", "no:cacheprovider", "--color=no", *outputs, *map(str, arguments)]


def run_here(folder, *arguments, paths=("",), plugins=()):
    """Runs pytest on the suites in this process, which saves importing torch."""
    output = io.StringIO()
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.chdir(folder)
        patch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(TESTS)]))
        arguments = _arguments(folder, ["-s", "-p", "no:faulthandler", *arguments], paths)
        code = pytest.main(arguments, plugins=list(plugins))
    return Run(int(code), output.getvalue(), read_report(folder / "report.json"))


def environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    return {**inherited, "PYTHONPATH": os.pathsep.join([str(ROOT), str(TESTS)]), **variables}


def python(*arguments, cwd=ROOT, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


@contextlib.contextmanager
def spawned(folder, *arguments, paths=("",)):
    """pytest in a process group of its own, as under a terminal, with `folder`/tmp as TMPDIR."""
    (folder / "tmp").mkdir(exist_ok=True)
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", *_arguments(folder, arguments, paths)],
        cwd=folder,
        env=environment(TMPDIR=str(folder / "tmp")),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A shell's background jobs inherit an ignored SIGINT, which a terminal's do not.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, folder, report="report.json"):
    output, _ = process.communicate(timeout=PATIENCE)
    return Run(process.returncode, output, read_report(folder / report))


def leftovers(temporary):
    """The files in a run's TMPDIR, and the live processes that were given that TMPDIR."""
    processes = [
        process
        for process in psutil.process_iter(["environ"])
        if Path((process.info["environ"] or {}).get("TMPDIR", "")).is_relative_to(temporary)
    ]
    return [*temporary.iterdir(), *processes]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


@contextlib.contextmanager
def serving(choice, patience=PATIENCE):
    """A fork server that holds the chosen backend."""
    with contextlib.closing(launch(choice, patience)) as server:
        yield server


def listed_tests(profile, device_counts):
    """Every test of a whole run, with its device count."""
    return [
        (entry, devices)
        for devices in device_counts
        for entry in manifest.entries().values()
        if profile in entry.profiles and devices >= entry.min_devices
    ]
