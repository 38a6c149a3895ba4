"""Makes a failure small: the least input that fails alone, or the earlier cases that it needs."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from spmd_conformance.cases.types import Case
from spmd_conformance.engine.case_runner import CaseResult, CaseRunner
from spmd_conformance.programs.program import Job

Shrinker = Callable[[Callable[[Case], bool]], None]
"""Calls its argument with ever smaller cases."""


class Diagnosis(NamedTuple):
    result: CaseResult
    earlier: Sequence[Job] = ()
    """The case fails only after these, in the same worker."""
    recurred: bool = True
    shrunk: bool = False


def diagnose(
    cases: CaseRunner, shrink: Shrinker | None, failure: CaseResult, seconds: float
) -> Diagnosis:
    """Call it straight after the failure. Whatever it finds, the case stays failed."""
    if not seconds:
        return Diagnosis(failure)
    earlier = cases.backend.history[:-1]
    deadline = time.monotonic() + seconds

    def after(jobs: Sequence[Job], case: Case = failure.job.case) -> CaseResult | None:
        cases.backend.restart(failure.job)
        for job in jobs:
            cases.backend.run(job)
        result = cases.run(case)
        return result if result.kind == failure.kind else None

    if after(()):
        smallest = shrink and _shrink(cases, shrink, failure, deadline)
        if not smallest or smallest == failure.job.case:
            return Diagnosis(failure, shrunk=bool(smallest))
        # Shrinking shares a worker between its tries, so its result must fail alone too.
        alone = after((), smallest)
        return Diagnosis(alone or failure, shrunk=bool(alone))
    if not (earlier and after(earlier)):
        return Diagnosis(failure, recurred=False)
    deadline = time.monotonic() + seconds
    run = max(1, len(earlier) // 2)
    while run and time.monotonic() < deadline:
        start = 0
        while start < len(earlier) and time.monotonic() < deadline:
            fewer = earlier[:start] + earlier[start + run :]
            if fewer and after(fewer):
                earlier = fewer
            else:
                start += run
        run = min(run // 2, len(earlier))
    return Diagnosis(failure, earlier)


class _OutOfTime(Exception):
    pass


def _shrink(cases: CaseRunner, shrink: Shrinker, failure: CaseResult, deadline: float) -> Case:
    # Hypothesis needs the same answer each time that it asks about a case.
    answers, least = {repr(failure.job.case): True}, failure.job.case

    def fails_alike(case: Case) -> bool:
        nonlocal least
        if time.monotonic() > deadline:
            raise _OutOfTime
        if (key := repr(case)) not in answers:
            # Another operator's failure is another bug.
            alike = case.get("operator") == failure.job.case.get("operator")
            answers[key] = alike and cases.run(case).kind == failure.kind
        least = case if answers[key] else least
        return answers[key]

    with suppress(_OutOfTime):
        shrink(fails_alike)
    return least
