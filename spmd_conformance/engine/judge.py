"""The verdict on one case."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from spmd_conformance.cases.check import Check
from spmd_conformance.cases.notation import Facts, facts
from spmd_conformance.cases.types import Inputs
from spmd_conformance.compare.mismatches import Mismatch, compare
from spmd_conformance.deviations.conditions import check_facts
from spmd_conformance.deviations.model import Deviation
from spmd_conformance.engine.jobs import Failed, Job, Refused, Returned
from spmd_conformance.engine.runners import Runner


class HarnessError(Exception):
    """The suite or the reference is at fault, not the backend."""


class Verdict(NamedTuple):
    job: Job
    expected: dict[str, Any]
    observed: dict[str, Any]
    unexplained: list[Mismatch]
    known: dict[str, Mismatch]
    """A mismatch for each deviation that explains one."""
    unsupported: str | None = None

    @property
    def kind(self) -> str | None:
        return self.unexplained[0].kind if self.unexplained else None

    @property
    def compared(self) -> bool:
        mismatches = (*self.unexplained, *self.known.values())
        return self.unsupported is None and not any(
            m.kind in ("crash", "timeout") for m in mismatches
        )


class Judge:
    def __init__(
        self,
        check: Check,
        devices: int,
        reference: Runner,
        backend: Runner,
        deviations: Sequence[Deviation],
    ) -> None:
        self.check, self.devices, self.backend = check, devices, backend
        self.environment = backend.description.environment
        self.deviations = [d for d in deviations if check.requirement.id in d.requirements]
        self._reference = reference

    def job(self, inputs: Inputs) -> Job:
        return Job(self.check.program, inputs, self.check.mode, self.devices)

    def facts(self, inputs: Inputs) -> Facts:
        return facts({**inputs, **check_facts(self.check, self.devices)})

    @cached_property
    def avoidable(self) -> list[Deviation]:
        """The deviations whose `when` depends on the case, and not on the test alone."""
        return [d for d in self.deviations if not d.describes(self.facts({}))]

    def __call__(self, inputs: Inputs) -> Verdict:
        job = self.job(inputs)
        on_reference = cache(partial(self._reference.run, job))
        outcome = self.backend.run(job, meanwhile=on_reference)
        right = on_reference()
        if not isinstance(right, Returned):
            raise HarnessError(f"the reference cannot run {inputs}:\n{right[-1]}")
        expected = right.observations
        if isinstance(outcome, Refused):
            return Verdict(job, expected, {}, [], {}, outcome.reason)
        if isinstance(outcome, Failed):
            observed, mismatches = {}, [Mismatch(outcome.kind, "", outcome.summary, outcome.detail)]
        else:
            observed = outcome.observations
            mismatches = compare(expected, observed, self.devices, self.environment.precision)
            mismatches = mismatches or self._snapshot(observed)
        return Verdict(job, expected, observed, *self._explain(inputs, mismatches))

    def _snapshot(self, observed: dict[str, Any]) -> list[Mismatch]:
        try:
            if self.check.snapshot:
                self.check.snapshot(observed, self.devices)
        except AssertionError as error:
            return [Mismatch("snapshot", "", "the snapshot differs", str(error))]
        return []

    def _explain(
        self, inputs: Inputs, mismatches: list[Mismatch]
    ) -> tuple[list[Mismatch], dict[str, Mismatch]]:
        """Each mismatch needs a deviation of its own: one known bug excuses no other."""
        if not (mismatches and self.deviations):
            return mismatches, {}
        true_of_case = self.facts(inputs)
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
