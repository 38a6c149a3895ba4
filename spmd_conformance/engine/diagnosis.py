"""Makes a failure small: the least input that fails alone, or the earlier cases that it needs."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from spmd_conformance.cases.types import Inputs
from spmd_conformance.engine.jobs import Job
from spmd_conformance.engine.judge import Judge, Verdict
from spmd_conformance.engine.search import Search


class Diagnosis(NamedTuple):
    verdict: Verdict
    earlier: Sequence[Job] = ()
    """The case fails only after these, in the same worker."""
    recurred: bool = True


def diagnose(judge: Judge, search: Search | None, failure: Verdict, seconds: float) -> Diagnosis:
    """Call it straight after the failure. Whatever it finds, the case stays failed."""
    if not seconds:
        return Diagnosis(failure)
    earlier = judge.backend.history[:-1]
    deadline = time.monotonic() + seconds

    def after(jobs: Sequence[Job], inputs: Inputs = failure.job.inputs) -> Verdict | None:
        judge.backend.restart(failure.job)
        for job in jobs:
            judge.backend.run(job)
        verdict = judge(inputs)
        return verdict if verdict.kind == failure.kind else None

    if after(()):
        smallest = search and _shrink(judge, search, failure, deadline)
        if not smallest or smallest == failure.job.inputs:
            return Diagnosis(failure)
        # Shrinking shares a worker between its tries, so its result must fail alone too.
        return Diagnosis(after((), smallest) or failure)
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


def _shrink(judge: Judge, search: Search, failure: Verdict, deadline: float) -> Inputs | None:
    # Hypothesis needs the same answer each time that it asks about a case.
    answers = {repr(failure.job.inputs): True}
    latest = None

    def fails_alike(inputs: Inputs) -> bool:
        nonlocal latest
        if time.monotonic() > deadline:
            raise _OutOfTime
        key = repr(inputs)
        if key not in answers:
            answers[key] = judge(inputs).kind == failure.kind
            latest = inputs if answers[key] else latest
        return answers[key]

    try:
        return search.shrink(fails_alike)
    except _OutOfTime:
        return latest
