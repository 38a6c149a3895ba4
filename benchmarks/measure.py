"""Times commands, and watches their workers' memory."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parent.parent


class Run(NamedTuple):
    seconds: float
    report: dict
    peak_bytes: int
    """The largest resident size of pytest or any process below it."""

    @property
    def cases(self):
        return self.report["summary"]["cases"]

    def __str__(self):
        rate = self.cases / self.seconds
        return f"{self.cases:,} cases in {self.seconds:.1f} s ({rate:.0f} a second)"


def show(what, figure, target=""):
    print(f"{what:<52} {figure}" + (f"   [target: {target}]" if target else ""), flush=True)


def python(*arguments, cwd=ROOT, allowed=(0,)):
    """The seconds that a Python process takes, and its output."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PJRT_DEVICE": "CPU"},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode not in allowed:
        raise RuntimeError(f"{arguments} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.perf_counter() - started, done.stdout


def best_of(times, *arguments, **options):
    return min(python(*arguments, **options)[0] for _ in range(times))


def suites(*arguments, allowed=(0,)):
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        report = Path(folder, "report.json")
        command = [sys.executable, "-m", "pytest", "-q", f"--spmd-report={report}", *arguments]
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
                break
            pytest = psutil.Process(process.pid)
            for child in (pytest, *pytest.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    peak = max(peak, child.memory_info().rss)
        seconds = time.perf_counter() - started
        if process.returncode not in allowed:
            log.seek(0)
            raise RuntimeError(f"pytest {' '.join(arguments)} failed:\n{log.read()[-4000:]}")
        return Run(seconds, json.loads(report.read_text()), peak)
