"""Runs one case on the backend and on the reference, and compares the two."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from spmd_conformance.cases.notation import Facts, facts
from spmd_conformance.cases.types import Case
from spmd_conformance.compare.mismatches import Mismatch, compare
from spmd_conformance.compare.rounding import Rounding
from spmd_conformance.deviations.conditions import check_facts
from spmd_conformance.deviations.model import Deviation
from spmd_conformance.engine.executors import Executor, InlineExecutor
from spmd_conformance.engine.outcomes import Broken, Failed, Refused, Returned
from spmd_conformance.programs.check import Check
from spmd_conformance.programs.program import Job
from spmd_conformance.spec.failures import KINDS
from spmd_conformance.spec.features import EVERYTHING
from spmd_conformance.spec.profiles import GSPMD


class HarnessError(Exception):
    """The suite or the reference is at fault, not the backend."""


class CaseResult(NamedTuple):
    job: Job
    expected: dict[str, Any]
    observed: dict[str, Any]
    unexplained: list[Mismatch]
    known: dict[str, Mismatch]
    """A mismatch for each deviation that explains one."""
    unsupported: str | None = None
    standing: str | None = None
    """What the case says of its operator, if that is outside the core."""

    @property
    def mismatches(self) -> list[Mismatch]:
        return [*self.unexplained, *self.known.values()]

    @property
    def kind(self) -> str | None:
        return self.unexplained[0].kind if self.unexplained else None

    @property
    def compared(self) -> bool:
        return self.unsupported is None and not any(
            m.kind in ("crash", "timeout") for m in self.mismatches
        )


class CaseRunner:
    def __init__(
        self,
        check: Check,
        devices: int,
        reference: InlineExecutor,
        backend: Executor,
        deviations: Sequence[Deviation],
    ) -> None:
        self.check, self.devices, self.backend = check, devices, backend
        self.environment = backend.description.environment
        self.deviations = [d for d in deviations if check.requirement.id in d.requirements]
        self.claim = EVERYTHING.difference(self.environment.without)
        self._reference = reference

    def facts(self, case: Case) -> Facts:
        return facts({**case, **check_facts(self.check, self.devices)})

    @cached_property
    def avoidable(self) -> list[Deviation]:
        """The deviations whose `when` depends on the case, and not on the test alone."""
        return [d for d in self.deviations if not d.describes(self.facts({}))]

    def run(self, case: Case) -> CaseResult:
        job = self.check.job(case, self.devices)
        on_reference = cache(partial(self._reference.run, job))
        outcome = self.backend.run(job, meanwhile=on_reference)
        right = on_reference()
        if not isinstance(right, Returned):
            cause = right.detail if isinstance(right, Failed) else right[0]
            raise HarnessError(f"the reference cannot run {case}:\n{cause}")
        if isinstance(outcome, Broken):
            raise HarnessError(f"a worker cannot load the test:\n{outcome.trace}")
        expected = right.observations
        if isinstance(outcome, Refused):
            return CaseResult(job, expected, {}, [], {}, outcome.reason)
        if isinstance(outcome, Failed):
            observed, failures = {}, (outcome, *outcome.others)
            mismatches = [Mismatch(each.kind, "", each.summary, each.detail) for each in failures]
        else:
            observed = outcome.observations
            profile = self.environment.profile
            rounding = Rounding(job, profile, self.environment.precision)
            with self._reference.session(job):
                mismatches = compare(expected, observed, self.devices, profile == GSPMD, rounding)
            if "signed-zero" not in self.claim:
                mismatches = [mismatch for mismatch in mismatches if mismatch.kind != "zero_sign"]
        return CaseResult(job, expected, observed, *self._explain(case, mismatches))

    def _explain(
        self, case: Case, mismatches: list[Mismatch]
    ) -> tuple[list[Mismatch], dict[str, Mismatch]]:
        """Each mismatch needs a deviation of its own: one known bug excuses no other.

        The worst stands first, since a failure is shrunk and charged by its first.
        """
        mismatches = sorted(mismatches, key=lambda mismatch: list(KINDS).index(mismatch.kind))
        if not (mismatches and self.deviations):
            return mismatches, {}
        true_of_case = self.facts(case)
        unexplained, known = [], {}  # type: ignore[var-annotated]
        for mismatch in mismatches:
            covering = [
                d.id
                for d in self.deviations
                if d.covers(true_of_case, mismatch.kind, str(mismatch))
            ]
            for name in covering:
                known.setdefault(name, mismatch)
            if not covering:
                unexplained.append(mismatch)
        return unexplained, known
