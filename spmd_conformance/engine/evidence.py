"""Finds out whether a backend still has a known deviation."""

from collections.abc import Iterator
from itertools import islice

from spmd_conformance.cases.notation import parse
from spmd_conformance.catalog import all_checks
from spmd_conformance.deviations.model import Deviation
from spmd_conformance.engine.case_runner import CaseResult
from spmd_conformance.engine.executors import Executor, InlineExecutor
from spmd_conformance.engine.operator_survey import runner_for
from spmd_conformance.programs.plan import Plan

_MAX_STAND_INS = 30


class Evidence:
    """With `fixed_count`, the backend can run on no other number of devices than the run's."""

    def __init__(self, reference: InlineExecutor, backend: Executor, fixed_count: bool) -> None:
        self._reference, self._backend, self._fixed_count = reference, backend, fixed_count
        self._found: dict[str, bool | None] = {}

    def still_fails(self, entry: Deviation, devices: int) -> bool | None:
        """None if no case that the entry describes can run."""
        if entry.id not in self._found:
            found = None
            for result in self._trials(entry, devices):
                if found := entry.id in result.known:
                    break
            self._found[entry.id] = found
        return self._found[entry.id]

    def _trials(self, entry: Deviation, devices: int) -> Iterator[CaseResult]:
        """The example or, where that cannot run, cases of its test that the entry describes."""
        example, profile = entry.example, self._backend.description.environment.profile
        check, case = all_checks()[example.test], parse(example.inputs)
        count = devices if self._fixed_count else example.devices
        cases = runner_for(check)(check, count, self._reference, self._backend, [entry])
        plan = Plan(check, count, profile, cases.claim)
        if count == example.devices and plan.features(case) <= cases.claim:
            if (result := cases.run(case)).unsupported is None:
                yield result
        elif check.applies(profile, count) and plan.needs <= cases.claim:
            drawn = (each.case for each in plan.cases("standard", seed=0))
            described = filter(lambda case: entry.describes(cases.facts(case)), drawn)
            results = map(cases.run, islice(described, _MAX_STAND_INS))
            yield from (result for result in results if result.unsupported is None)
