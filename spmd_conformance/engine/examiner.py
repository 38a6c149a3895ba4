"""The result of one test at one device count."""

import hashlib
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from hypothesis.database import (
    DirectoryBasedExampleDatabase,
    ExampleDatabase,
    InMemoryExampleDatabase,
)

from spmd_conformance.backends.protocol import Backend
from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.cases.check import Check
from spmd_conformance.cases.notation import parse
from spmd_conformance.cases.types import Inputs, MeshCase
from spmd_conformance.compare.mismatches import Mismatch
from spmd_conformance.deviations.model import Deviation
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.description import BackendUnavailable
from spmd_conformance.engine.diagnosis import Diagnosis, diagnose
from spmd_conformance.engine.jobs import Failed, Job, error_summary
from spmd_conformance.engine.judge import HarnessError, Judge, Verdict
from spmd_conformance.engine.messages import explain, failure_of, heading
from spmd_conformance.engine.runners import InlineRunner, Runner
from spmd_conformance.engine.search import Search
from spmd_conformance.reports.schema import Failure, Result, Status
from spmd_conformance.repro.modules import NoScript
from spmd_conformance.repro.script import DEFAULT_SECONDS, ScriptWriter
from spmd_conformance.spec.depth import Depth, case_count

_REFERENCE_OF_PROFILE = {"gspmd": "reference", "dtensor": "reference-dtensor"}
_DEAD_TESTS_BEFORE_PROBE = 3


@dataclass
class _Tally:
    compared: set[str] = field(default_factory=set)
    known: dict[str, Verdict] = field(default_factory=dict)
    unsupported: str | None = None
    failure: Verdict | None = None

    def add(self, verdict: Verdict) -> bool:
        """Whether the case failed."""
        if verdict.compared:
            self.compared.add(repr(verdict.job.inputs))
        for name in verdict.known:
            self.known.setdefault(name, verdict)
        self.unsupported = self.unsupported or verdict.unsupported
        if verdict.unexplained:
            self.failure = verdict
        return bool(verdict.unexplained)


class Examiner:
    """`database` is a folder where failing cases are kept, to be tried first on later runs.

    `timeout` is the backend's limit for one case, which repro scripts keep to.
    """

    def __init__(
        self,
        choice: BackendChoice,
        backend: Runner,
        deviations: Sequence[Deviation] = (),
        depth: Depth = "standard",
        seed: int = 0,
        shrink_seconds: float = 20,
        database: Path | None = None,
        timeout: float = DEFAULT_SECONDS,
    ) -> None:
        self.choice, self.backend, self.deviations = choice, backend, deviations
        self.depth, self.seed, self.shrink_seconds = depth, seed, shrink_seconds
        self.environment = backend.description.environment
        self.stopped: str | None = None
        """Why no further test can run."""
        self.examples_must_fail = True
        """Whether a deviation's example that no longer fails is an error."""
        self._database = database
        self._dead_tests = 0
        self._scripts = ScriptWriter(choice, backend.description, timeout)
        name = _REFERENCE_OF_PROFILE[self.environment.profile]
        self._reference = InlineRunner(BackendChoice(name, BUILT_IN[name]))

    def judge(self, check: Check, devices: int) -> Judge:
        return Judge(check, devices, self._reference, self.backend, self.deviations)

    def examine(self, check: Check, devices: int) -> Result:
        started = time.perf_counter()
        tally, failure = _Tally(), None
        status: Status
        try:
            status, message, failure = self._examine(self.judge(check, devices), tally)
            self._notice_death(status, devices)
        except BackendUnavailable as error:
            self.stopped = str(error)
            status, message = "error", str(error)
        except HarnessError as error:
            status, message = "error", str(error)
        except Exception:
            status, message = "error", f"the harness failed:\n{traceback.format_exc()}"
        requirement = check.requirement
        return Result(
            test=check.name,
            devices=devices,
            requirement=requirement.id,
            level=requirement.level,
            area=requirement.area,
            status=status,
            cases=len(tally.compared),
            message=message,
            seconds=round(time.perf_counter() - started, 4),
            deviations=sorted(tally.known),
            failure=failure,
        )

    def _examine(self, judge: Judge, tally: _Tally) -> tuple[Status, str, Failure | None]:
        check = judge.check
        if self.stopped:
            raise BackendUnavailable(self.stopped)
        stale = self._try_examples(judge, tally)
        search = None if tally.failure else self._search(judge, tally)
        if tally.failure:
            found = diagnose(judge, search, tally.failure, self.shrink_seconds)
            mismatch = found.verdict.unexplained[0]
            status: Any = mismatch.kind if mismatch.kind in ("crash", "timeout") else "fail"
            return status, *self._report(check, found, found.verdict.unexplained)
        if stale:
            raise HarnessError(
                f"the example of known deviation {', '.join(stale)} does not fail as described. "
                "If the bug is fixed, remove the entry or narrow its versions."
            )
        if tally.known:
            verdict = next(iter(tally.known.values()))
            mismatches = list(dict.fromkeys(verdict.known.values()))
            return "known", *self._report(check, Diagnosis(verdict), mismatches)
        if tally.unsupported is not None:
            return "unsupported", tally.unsupported, None
        return "pass", "", None

    def _report(
        self, check: Check, found: Diagnosis, mismatches: Sequence[Mismatch]
    ) -> tuple[str, Failure]:
        title = heading(check.requirement, self.environment, found.verdict.job.devices)
        message = f"{title}\n{explain(found, mismatches)}"
        failure = failure_of(found.verdict, mismatches[0])
        try:
            failure.repro = self._scripts.write(check, found, mismatches[0])
        except Exception as error:  # Whatever becomes of its script, the failure stands.
            why = str(error) if isinstance(error, NoScript) else error_summary(error)
            message += f"\nThere is no repro script: {why}."
        return message, failure

    def _try_examples(self, judge: Judge, tally: _Tally) -> list[str]:
        """Returns the deviations whose example no longer fails."""
        stale = []
        for deviation in judge.deviations:
            example = deviation.example
            if (example.test, example.devices) == (judge.check.name, judge.devices):
                verdict = judge(parse(example.inputs))
                if tally.add(verdict):
                    break
                # An entry is certain on hardware only if it names that kind of device.
                certain = deviation.device_types or not self.choice.hardware
                if self.examples_must_fail and certain and deviation.id not in verdict.known:
                    stale.append(deviation.id)
        return stale

    def _search(self, judge: Judge, tally: _Tally) -> Search:
        check, devices = judge.check, judge.devices
        database: ExampleDatabase = InMemoryExampleDatabase()
        folder = None
        if self._database:
            key = f"{self.environment.backend} {check.name} {devices}"
            folder = self._database / hashlib.sha256(key.encode()).hexdigest()[:16]
            database = DirectoryBasedExampleDatabase(folder)
        search = Search(check, devices, self.environment.profile, database)

        def fails(inputs: Inputs) -> bool:
            if tally.failure:  # Replay stops at its first failure, which `diagnose` shrinks.
                return inputs == tally.failure.job.inputs
            return tally.add(judge(inputs))

        if folder and folder.exists():
            search.shrink(fails)
        if not tally.failure:
            search.sweep(fails, case_count(check.weight, self.depth, devices), self.seed)
        return search

    def _notice_death(self, status: Status, devices: int) -> None:
        """Stops the run if the backend survives nothing, so as not to time out on every test."""
        self._dead_tests = self._dead_tests + 1 if status in ("crash", "timeout") else 0
        if self._dead_tests >= _DEAD_TESTS_BEFORE_PROBE:
            outcome = self.backend.run(Job(_place_a_tensor, {}, "spmd", devices))
            if isinstance(outcome, Failed) and outcome.kind != "raises":
                self.stopped = (
                    f"backend {self.choice.name} died in {self._dead_tests} tests in a row, and "
                    f"also when it only placed one tensor: {outcome.summary}\n{outcome.detail}"
                ).strip()


def _place_a_tensor(spmd: Backend) -> dict[str, Any]:
    count = spmd.setup.devices or 1
    mesh = MeshCase((count,), ("x",), tuple(range(count)))
    spmd.read(spmd.shard(spmd.to_device(torch.ones(count)), mesh, ("x",)))
    return {}
