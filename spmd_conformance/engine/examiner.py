"""The result of one test at one device count."""

import hashlib
import time
import traceback
from collections.abc import Sequence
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
from spmd_conformance.engine.judge import HarnessError, Judge
from spmd_conformance.engine.messages import explain, failure_of, heading
from spmd_conformance.engine.runners import InlineRunner, Runner
from spmd_conformance.engine.search import Search
from spmd_conformance.engine.tally import Tally
from spmd_conformance.reports.schema import Failure, Result, Status
from spmd_conformance.repro.modules import NoScript
from spmd_conformance.repro.script import DEFAULT_SECONDS, ScriptWriter
from spmd_conformance.spec.depth import Depth, case_count

_REFERENCE_OF_PROFILE = {"gspmd": "reference", "dtensor": "reference-dtensor"}
_DEAD_TESTS_BEFORE_PROBE = 3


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
        judge = self.judge(check, devices)
        tally, failure = Tally(judge), None
        status: Status
        try:
            status, message, failure = self._examine(judge, tally)
        except Exception as error:
            status, message = "error", self._cause(error)
            if tally.failure:  # It stands, though the backend may not have survived it.
                status, finding, failure = self._failed(check, Diagnosis(tally.failure))
                message = f"{finding}\nIt could not be made smaller: {message}"
        self._notice_death(status, devices)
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

    def _examine(self, judge: Judge, tally: Tally) -> tuple[Status, str, Failure | None]:
        check = judge.check
        if self.stopped:
            raise BackendUnavailable(self.stopped)
        stale = self._try_examples(judge, tally)
        search = None if tally.failure else self._search(judge, tally)
        if tally.failure:
            found = diagnose(judge, search, tally.failure, self.shrink_seconds)
            return self._failed(check, found)
        if stale:
            raise HarnessError(
                f"the example of known deviation {', '.join(stale)} does not fail as described. "
                "If the bug is fixed, remove the entry or narrow its versions."
            )
        if tally.known:
            verdict = next(iter(tally.known.values()))
            mismatches = list(dict.fromkeys(verdict.known.values()))
            message, failure = self._report(check, Diagnosis(verdict), mismatches)
            if tally.unsupported is not None:
                message += f"\nSome cases are unsupported: {tally.unsupported}"
            return "known", message, failure
        if tally.unsupported is not None:
            return "unsupported", tally.unsupported, None
        return "pass", "", None

    def _cause(self, error: Exception) -> str:
        if isinstance(error, BackendUnavailable):
            self.stopped = str(error)
        if isinstance(error, BackendUnavailable | HarnessError):
            return str(error)
        return f"the harness failed:\n{traceback.format_exc()}"

    def _failed(self, check: Check, found: Diagnosis) -> tuple[Status, str, Failure]:
        kind = found.verdict.kind
        status: Any = kind if kind in ("crash", "timeout") else "fail"
        return status, *self._report(check, found, found.verdict.unexplained)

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

    def _try_examples(self, judge: Judge, tally: Tally) -> list[str]:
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

    def _search(self, judge: Judge, tally: Tally) -> Search:
        check, devices = judge.check, judge.devices
        database: ExampleDatabase = InMemoryExampleDatabase()
        folder = None
        if self._database:
            key = f"{self.environment.backend} {check.name} {devices}"
            folder = self._database / hashlib.sha256(key.encode()).hexdigest()[:16]
            database = DirectoryBasedExampleDatabase(folder)
        search = Search(check, devices, self.environment.profile, database)

        def fails(inputs: Inputs) -> bool:
            return tally.add(judge(inputs))

        if folder and folder.exists():
            search.replay(fails)
        if not tally.failure:
            search.sweep(fails, case_count(check.weight, self.depth, devices), self.seed)
        if tally.known and not tally.failure and tally.least_cover():
            # Known deviations could have hidden anything in every case so far.
            search.sweep_further(
                lambda inputs: tally.cover(inputs) < tally.least_cover() and fails(inputs),
                tally.least_cover,
            )
        return search

    def _notice_death(self, status: Status, devices: int) -> None:
        """Stops the run if the backend survives nothing, so as not to time out on every test."""
        self._dead_tests = self._dead_tests + 1 if status in ("crash", "timeout") else 0
        if self.stopped or self._dead_tests < _DEAD_TESTS_BEFORE_PROBE:
            return
        try:
            outcome = self.backend.run(Job(_place_a_tensor, {}, "spmd", devices))
        except BackendUnavailable as error:
            self.stopped = str(error)
            return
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
