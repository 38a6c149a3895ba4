"""What came of a job."""

import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

from spmd_conformance.backends.protocol import Backend, Unsupported
from spmd_conformance.programs.observations import Observed
from spmd_conformance.programs.program import Job, run

_MAX_ERROR_CHARACTERS = 400
_MAX_TRACEBACK_CHARACTERS = 3000


class Returned(NamedTuple):
    observations: dict[str, Any]


class Refused(NamedTuple):
    """The backend cannot run the job."""

    reason: str


class Failed(NamedTuple):
    kind: str
    """One of "raises", "crash" and "timeout"."""
    summary: str
    detail: str


Outcome = Returned | Refused | Failed


class Disagreement(NamedTuple):
    """Stands for an observation on which a backend's processes differ. It equals nothing."""

    by_process: tuple[str, ...]


def execute(backend: Backend, job: Job) -> Outcome:
    try:
        return Returned(run(backend, job))
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # torch's CheckpointException is no Exception.
        return outcome_of(error)


def outcome_of(error: BaseException) -> Refused | Failed:
    if isinstance(error, Unsupported):
        return Refused(str(error))
    trace = "".join(traceback.format_exception(error))[-_MAX_TRACEBACK_CHARACTERS:]
    return Failed("raises", error_summary(error), trace.rstrip())


def error_summary(error: BaseException) -> str:
    # A CheckpointException's own text is a traceback, with the cause at its far end.
    for cause, _ in getattr(error, "failures", {}).values():
        return f"{type(error).__name__}: {error_summary(cause)}"
    return " ".join(f"{type(error).__name__}: {error}".split())[:_MAX_ERROR_CHARACTERS]


def merge(outcomes: Sequence[Outcome]) -> Outcome:
    """Joins what the processes of one worker saw."""
    if len(outcomes) == 1:
        return outcomes[0]
    for kind in (Failed, Refused):
        for outcome in outcomes:
            if isinstance(outcome, kind):
                return outcome
    return Returned(
        merge_observations([o.observations for o in outcomes if isinstance(o, Returned)])
    )


def merge_observations(by_process: Sequence[dict[str, Any]]) -> dict[str, Any]:
    seen: dict[str, list[Any]] = {}
    for observations in by_process:
        for name, value in observations.items():
            seen.setdefault(name, []).append(value)
    return {name: _merge_values(values) for name, values in seen.items()}


def _merge_values(values: list[Any]) -> Any:
    first = values[0]
    views = [repr(v.reading._replace(shards=()) if isinstance(v, Observed) else v) for v in values]
    if len(set(views)) > 1:
        return Disagreement(tuple(views))
    if isinstance(first, Observed):
        shards = tuple(shard for value in values for shard in value.reading.shards)
        reading, gathered = first.reading._replace(shards=shards), first.gathered
        if gathered:
            gathered = gathered._replace(shards=tuple(v.gathered.shards[0] for v in values))
        return first._replace(reading=reading, gathered=gathered)
    return first
