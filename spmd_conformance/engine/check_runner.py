"""The result of one test at one device count."""

import hashlib
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hypothesis.database import DirectoryBasedExampleDatabase

from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.cases.notation import parse
from spmd_conformance.cases.types import Case, MeshCase, TensorCase
from spmd_conformance.compare.mismatches import Mismatch
from spmd_conformance.deviations.model import Deviation
from spmd_conformance.engine.case_runner import CaseRunner, HarnessError
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.description import BackendUnavailable
from spmd_conformance.engine.diagnosis import Diagnosis, diagnose
from spmd_conformance.engine.executors import Executor, InlineExecutor
from spmd_conformance.engine.messages import explain, failure_of, heading
from spmd_conformance.engine.outcomes import Failed
from spmd_conformance.engine.scripts import Scripts
from spmd_conformance.engine.search import Search
from spmd_conformance.engine.tally import Tally
from spmd_conformance.programs.check import Check
from spmd_conformance.programs.demands import same_layout
from spmd_conformance.programs.program import Job, Program
from spmd_conformance.reports.schema import Failure, Result, Status
from spmd_conformance.spec.depth import Depth, case_count

_REFERENCE_OF_PROFILE = {"gspmd": "reference", "dtensor": "reference-dtensor"}
_DEAD_TESTS_BEFORE_PROBE = 3


class CheckRunner:
    """`database` is a folder where failing cases are kept, to be tried first on later runs.

    `timeout` is the backend's limit for one case.
    """

    def __init__(
        self,
        choice: BackendChoice,
        backend: Executor,
        deviations: Sequence[Deviation] = (),
        depth: Depth = "standard",
        seed: int = 0,
        shrink_seconds: float = 20,
        database: Path | None = None,
        timeout: float = 60,
    ) -> None:
        self.choice, self.backend, self.deviations = choice, backend, deviations
        self.depth, self.seed, self.shrink_seconds = depth, seed, shrink_seconds
        self.environment = backend.description.environment
        self.stopped: str | None = None
        """Why no further test can run."""
        self.examples_must_fail = True
        """Whether a deviation's example that no longer fails is an error."""
        self.tries_scripts = True
        self._database = database
        self._dead_tests = 0
        name = _REFERENCE_OF_PROFILE[self.environment.profile]
        self._reference = InlineExecutor(BackendChoice(name, BUILT_IN[name]))
        self.scripts = Scripts(backend, self._reference, timeout)

    def case_runner(self, check: Check, devices: int) -> CaseRunner:
        return CaseRunner(check, devices, self._reference, self.backend, self.deviations)

    def run(self, check: Check, devices: int) -> Result:
        started = time.perf_counter()
        cases = self.case_runner(check, devices)
        tally, failure = Tally(cases), None
        status: Status
        try:
            status, message, failure = self._run(cases, tally)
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

    def _run(self, cases: CaseRunner, tally: Tally) -> tuple[Status, str, Failure | None]:
        check = cases.check
        if self.stopped:
            raise BackendUnavailable(self.stopped)
        stale = self._try_examples(cases, tally)
        search = None if tally.failure else self._search(cases, tally)
        if tally.failure:
            found = diagnose(cases, search, tally.failure, self.shrink_seconds)
            return self._failed(check, found)
        if stale:
            raise HarnessError(
                f"the example of known deviation {', '.join(stale)} does not fail as described. "
                "If the bug is fixed, remove the entry or narrow its versions."
            )
        if tally.known:
            result = next(iter(tally.known.values()))
            mismatches = list(dict.fromkeys(result.known.values()))
            message, failure = self._report(check, Diagnosis(result), mismatches)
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
        kind = found.result.kind
        status: Any = kind if kind in ("crash", "timeout") else "fail"
        return status, *self._report(check, found, found.result.unexplained)

    def _report(
        self, check: Check, found: Diagnosis, mismatches: Sequence[Mismatch]
    ) -> tuple[str, Failure]:
        first, environment = mismatches[0], self.environment
        title = heading(first.kind, check.requirement, environment, found.result.job.devices)
        failure = failure_of(found.result, first)
        # The script of a known bug has been tried, for the page that lists it.
        tried = self.tries_scripts and bool(found.result.unexplained)
        failure.repro, caveat = self.scripts.offer(
            found.result, first, str(first), found.earlier, tried
        )
        lines = title, explain(found, mismatches, environment.profile), caveat
        return "\n".join(filter(None, lines)), failure

    def _try_examples(self, cases: CaseRunner, tally: Tally) -> list[str]:
        """Returns the deviations whose example no longer fails."""
        stale = []
        for deviation in cases.deviations:
            example = deviation.example
            if (example.test, example.devices) == (cases.check.name, cases.devices):
                result = cases.run(parse(example.inputs))
                if tally.add(result):
                    break
                # An entry is certain on hardware only if it names that kind of device.
                certain = deviation.device_types or not self.choice.hardware
                if self.examples_must_fail and certain and deviation.id not in result.known:
                    stale.append(deviation.id)
        return stale

    def _search(self, cases: CaseRunner, tally: Tally) -> Search:
        check, devices = cases.check, cases.devices
        database = None
        if self._database:
            name = hashlib.sha256(self.environment.backend.encode()).hexdigest()[:16]
            database = DirectoryBasedExampleDatabase(self._database / f"cases-{name}")
        search = Search(check, devices, self.environment.profile, database)

        def fails(case: Case) -> bool:
            return tally.add(cases.run(case))

        search.replay(fails)
        if not tally.failure:
            search.sweep(fails, case_count(check.weight, self.depth, devices), self.seed)
        if tally.known and not tally.failure and tally.least_cover():
            # Known deviations could have hidden anything in every case so far.
            search.sweep_further(
                lambda case: tally.cover(case) < tally.least_cover() and fails(case),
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


def _place_a_tensor(devices: int) -> Program:
    mesh = MeshCase((devices,), ("x",), tuple(range(devices)))
    x = TensorCase((devices,), "float32", mesh, ("x",))
    return Program({"x": x}, lambda spmd, x: {"x": x}, same_layout())
