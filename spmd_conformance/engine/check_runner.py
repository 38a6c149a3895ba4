"""The result of one test at one device count."""

import ctypes
import hashlib
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from hypothesis.database import DirectoryBasedExampleDatabase

from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.cases.notation import describe, parse
from spmd_conformance.cases.types import Case, MeshCase, TensorCase
from spmd_conformance.compare.mismatches import Mismatch
from spmd_conformance.deviations.model import Deviation
from spmd_conformance.deviations.selection import Selection
from spmd_conformance.engine.case_runner import CaseResult, CaseRunner, HarnessError
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.description import BackendUnavailable
from spmd_conformance.engine.diagnosis import Diagnosis, Shrinker, diagnose
from spmd_conformance.engine.evidence import Evidence
from spmd_conformance.engine.executors import Executor, InlineExecutor
from spmd_conformance.engine.messages import explain, failure_of, heading
from spmd_conformance.engine.operator_survey import runner_for
from spmd_conformance.engine.outcomes import Failed
from spmd_conformance.engine.scripts import Scripts
from spmd_conformance.engine.search import Search
from spmd_conformance.engine.tally import Tally
from spmd_conformance.programs.check import Check
from spmd_conformance.programs.demands import same_layout
from spmd_conformance.programs.plan import Drawn, Plan
from spmd_conformance.programs.program import Job, Program
from spmd_conformance.reports.schema import Failure, Result, Status
from spmd_conformance.spec.depth import Depth
from spmd_conformance.spec.failures import KINDS

_REFERENCE_OF_PROFILE = {"gspmd": "reference", "dtensor": "reference-dtensor"}
_DEAD_TESTS_BEFORE_PROBE = 3
_FURTHER_DRAWS = 100
_NONE_KNOWN = Selection()


class CheckRunner:
    """`database` is a folder where failing cases are kept, to be tried first on later runs.

    `timeout` is the backend's limit for one case.
    """

    def __init__(
        self,
        choice: BackendChoice,
        backend: Executor,
        deviations: Selection = _NONE_KNOWN,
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
        name = hashlib.sha256(self.environment.backend.encode()).hexdigest()[:16]
        self._database = DirectoryBasedExampleDatabase(database / name) if database else None
        self._dead_tests = 0
        name = _REFERENCE_OF_PROFILE[self.environment.profile]
        self.reference = InlineExecutor(BackendChoice(name, BUILT_IN[name]))
        self.scripts = Scripts(backend, self.reference, timeout)
        self._evidence = Evidence(self.reference, backend, fixed_count=choice.hardware)

    def case_runner(self, check: Check, devices: int) -> CaseRunner:
        """It knows the deviations that need no evidence."""
        known = self.deviations.assumed
        return runner_for(check)(check, devices, self.reference, self.backend, known)

    def run(
        self, check: Check, devices: int, found_one: Callable[[Result], None] = lambda result: None
    ) -> Result:
        """`found_one` gets a failure before it is shrunk, so that no interruption can lose it."""
        started = time.perf_counter()
        cases = self.case_runner(check, devices)
        plan = Plan(check, devices, self.environment.profile, cases.claim)
        tally = Tally(cases, plan)
        failures: list[Diagnosis] = []
        fixed: list[str] = []

        def result(status: Status, message: str, failure: Failure | None, whole: bool) -> Result:
            unfinished = [] if whole else tally.unfinished()
            return Result(
                test=check.name,
                devices=devices,
                requirement=check.requirement.id,
                level=check.requirement.bases[self.environment.profile].level,
                area=check.requirement.area,
                status=status,
                cases=len(tally.compared),
                message=message,
                seconds=round(time.perf_counter() - started, 4),
                deviations=sorted(tally.known),
                failure=failure,
                findings=tally.findings + unfinished,
                fed=dict(tally.fed),
                fixed=fixed,
                operators=dict(sorted(tally.operators.items())),
            )

        def on_failure(failure: CaseResult, shrink: Shrinker | None) -> None:
            tally.count(failure)
            if tally.charged(failure.job.case, [failure.unexplained[0].kind]):
                return
            failures.append(Diagnosis(failure))
            tally.charge(failure.job.case, failure.unexplained[0])
            found_one(result(*self._failed(check, failures, with_script=False), whole=False))
            failures[-1] = found = diagnose(cases, shrink, failure, self.shrink_seconds)
            # Unless it fails alone, nothing shows that it needs the features of its case.
            least = found.result.job.case if found.recurred and not found.earlier else {}
            tally.charge(least, found.result.unexplained[0], shrunk=found.shrunk)
            if failure.kind == "timeout" and len(plan.features(least) - plan.needs) > 1:
                raise HarnessError("each further case might hang as well")

        trouble = None
        try:
            if self.stopped:
                raise BackendUnavailable(self.stopped)
            fixed += self._try_deviations(cases)
            self._run_cases(cases, plan, tally, on_failure)
        except Exception as error:
            trouble = self._cause(error)
        if failures:  # They stand, though the backend may not have survived them.
            status, message, failure = self._failed(check, failures)
            message += f"\nThe test could not go on: {trouble}" * bool(trouble)
        else:
            status, message, failure = (
                ("error", trouble, None) if trouble else self._rest(check, tally)
            )
        self._notice_death(status, devices)
        _release_free_memory()
        return result(status, message, failure, whole=not trouble)

    def _try_deviations(self, cases: CaseRunner) -> Iterator[str]:
        """Lets `cases` know those that still fail. Yields the fixed ones of its own test."""
        for entry in self.deviations.on_trial:
            if cases.check.requirement.id in entry.requirements:
                found = self._evidence.still_fails(entry, cases.devices)
                if found:
                    cases.deviations.append(entry)
                elif found is False and entry.example.test == cases.check.name:
                    yield from {entry.id} - self.deviations.later

    def _run_cases(
        self,
        cases: CaseRunner,
        plan: Plan,
        tally: Tally,
        on_failure: Callable[[CaseResult, Shrinker | None], None],
    ) -> None:
        search = Search(plan, self._database, f"{cases.check.name} {cases.devices}")

        def attempt(case: Case, drawn: Drawn | None = None) -> CaseResult | None:
            # After wrong values there is nothing worse to find, and deaths cost too much time.
            settled = tally.charged(case, ["values", "crash", "timeout"])
            if settled or not plan.features(case) <= cases.claim:
                return None
            result = cases.run(case)
            if result.unexplained:  # Before anything else runs in its worker.
                if drawn and not tally.charged(case, [result.unexplained[0].kind]):
                    search.keep(drawn)
                on_failure(result, drawn and partial(search.shrink, drawn))
            for plainer in tally.add(result):
                on_failure(plainer, None)
            return result

        examples = (*self.deviations.examples, *(entry.example for entry in cases.deviations))
        here = (cases.check.name, cases.devices)
        own = dict.fromkeys(each.inputs for each in examples if (each.test, each.devices) == here)
        results = {inputs: attempt(parse(inputs)) for inputs in own}
        stale = [
            entry.id
            for entry in cases.deviations
            if (entry.example.test, entry.example.devices) == here
            and entry in self.deviations.assumed
            and self.examples_must_fail
            and _outlived(entry, results[entry.example.inputs], cases)
        ]
        for drawn in chain(search.stored(), plan.cases(self.depth, self.seed)):
            attempt(drawn.case, drawn)
        # Known deviations could have hidden anything in every case so far.
        for _ in range(_FURTHER_DRAWS):
            if not (tally.least_cover() and (further := plan.mixture())):
                break
            if tally.cover(further.case) < tally.least_cover():
                attempt(further.case, further)
        if stale:
            raise HarnessError(
                f"the example of known deviation {', '.join(stale)} does not fail as described. "
                "If the bug is fixed, remove the entry or narrow its versions."
            )

    def _rest(self, check: Check, tally: Tally) -> tuple[Status, str, Failure | None]:
        """The result of a test in which nothing failed unexplained."""
        if tally.known:
            kinds = list(KINDS)
            name = min(tally.known, key=lambda id_: kinds.index(tally.known[id_].known[id_].kind))
            result = tally.known[name]
            mismatches = list(dict.fromkeys([result.known[name], *result.known.values()]))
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

    def _failed(
        self, check: Check, failures: Sequence[Diagnosis], with_script: bool = True
    ) -> tuple[Status, str, Failure | None]:
        first, *others = sorted(failures, key=lambda f: list(KINDS).index(f.result.kind or ""))
        kind = first.result.kind
        status: Any = kind if kind in ("crash", "timeout") else "fail"
        message, failure = self._report(check, first, first.result.unexplained, with_script)
        for other in others:
            described = "; ".join(describe(other.result.job.case, self.environment.profile))
            message += f"\nIt also fails for {described}: {other.result.unexplained[0]}"
        return status, message, failure

    def _report(
        self,
        check: Check,
        found: Diagnosis,
        mismatches: Sequence[Mismatch],
        with_script: bool = True,
    ) -> tuple[str, Failure]:
        first, environment, caveat = mismatches[0], self.environment, ""
        title = heading(first.kind, check.requirement, environment, found.result.job.devices)
        failure = failure_of(found.result, first)
        if with_script:
            # The script of a known bug has been tried, for the page that lists it.
            tried = bool(found.result.unexplained)
            offer = self.scripts.offer(found.result, first, str(first), found.earlier, tried)
            failure.repro, caveat = offer
        lines = title, explain(found, mismatches, environment.profile), caveat
        return "\n".join(filter(None, lines)), failure

    def _notice_death(self, status: Status, devices: int) -> None:
        """Stops the run if the backend survives nothing, so as not to time out on every test."""
        self._dead_tests = self._dead_tests + 1 if status in ("crash", "timeout") else 0
        if self.stopped or self._dead_tests < _DEAD_TESTS_BEFORE_PROBE:
            return
        try:
            outcome = self.backend.run(Job(place_a_tensor, {}, "spmd", devices))
        except BackendUnavailable as error:
            self.stopped = str(error)
            return
        if isinstance(outcome, Failed) and outcome.kind != "raises":
            self.stopped = (
                f"backend {self.choice.name} died in {self._dead_tests} tests in a row, and "
                f"also when it only placed one tensor: {outcome.summary}\n{outcome.detail}"
            ).strip()


def _release_free_memory() -> None:
    """glibc would keep what each of the reference's rank threads has freed: a gigabyte in all."""
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):
        trim(0)


def _outlived(entry: Deviation, example: CaseResult | None, cases: CaseRunner) -> bool:
    ignored = entry.kinds == ["zero_sign"] and "signed-zero" not in cases.claim
    return bool(example and not (ignored or example.unexplained or entry.id in example.known))


def place_a_tensor(devices: int) -> Program:
    mesh = MeshCase((devices,), ("x",), tuple(range(devices)))
    x = TensorCase((devices,), "float32", mesh, ("x",))
    return Program({"x": x}, lambda spmd, x: {"x": x}, same_layout())
