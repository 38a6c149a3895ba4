"""Builds scripts, and runs them where this package and the test tools cannot be imported."""

import contextlib
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from spmd_conformance.engine.jobs import Job
from spmd_conformance.engine.judge import Verdict
from support import PATIENCE, environment, reference_runner

from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.compare.mismatches import Mismatch
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.diagnosis import Diagnosis
from spmd_conformance.repro.script import ScriptWriter

HERE = Path(__file__).resolve().parent
FORBIDDEN = ("spmd_conformance", "suites", "pytest", "hypothesis", "expecttest", "msgspec")
RAISED = Mismatch("raises", "", "RuntimeError: broken")


class Ending(NamedTuple):
    status: int
    output: str


class Sandbox:
    """Modules that are put in `folder` can be imported."""

    def __init__(self, folder):
        self.folder, self.temporary = folder, folder / "tmp"
        self.temporary.mkdir()
        for name in FORBIDDEN:
            (folder / f"{name}.py").write_text(f"raise ImportError('no {name} here')")
        self._server = None

    def _options(self, **variables):
        inherited = {k: v for k, v in environment().items() if k != "PJRT_DEVICE"}
        ours = {"PYTHONPATH": str(self.folder), "TMPDIR": str(self.temporary)}
        return {"cwd": self.folder, "env": inherited | ours | variables, "text": True}

    def _write(self, script):
        path = self.folder / "script.py"
        path.write_text(script, "utf-8")
        return path

    @contextlib.contextmanager
    def serving(self, *modules):
        command = [sys.executable, HERE / "script_server.py", *modules]
        options = self._options(PJRT_DEVICE="CPU", JAX_PLATFORMS="cpu")
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, **options) as self._server:
            yield self

    def run(self, script):
        """In a fork of a process that has the heavy imports behind it."""
        path = self._write(script)
        print(path, file=self._server.stdin, flush=True)
        status = int(self._server.stdout.readline())
        return Ending(status, Path(f"{path}.log").read_text(errors="replace"))

    def run_fresh(self, script):
        done = subprocess.run(
            [sys.executable, self._write(script)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=PATIENCE,
            check=False,
            **self._options(),
        )
        return Ending(done.returncode, done.stdout)


def choice_of(name):
    return BackendChoice(name, BUILT_IN.get(name, name))


def writer_for(name, profile="gspmd", processes=1, device_type="CPU"):
    """Writes for a backend without importing it."""
    description = reference_runner(profile).description
    description = description._replace(processes=dict.fromkeys(description.processes, processes))
    return ScriptWriter(choice_of(name)._replace(device_type=device_type), description)


def supposed_failure(check, inputs, devices, profile="gspmd"):
    job = Job(check.program, inputs, check.mode, devices)
    return Diagnosis(Verdict(job, reference_runner(profile).run(job).observations, {}, [], {}))
