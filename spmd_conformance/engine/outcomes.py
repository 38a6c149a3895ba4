"""What came of a job."""

import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

from spmd_conformance.backends.protocol import Backend, RanksFailed, Unsupported
from spmd_conformance.backends.readings import HOST
from spmd_conformance.programs.observations import Observed, put_together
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
    others: tuple["Failed", ...] = ()
    """What other ranks raised, where that differs."""


class Broken(NamedTuple):
    """The harness failed before the backend was called."""

    trace: str


Outcome = Returned | Refused | Failed | Broken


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
    if isinstance(error, RanksFailed):
        return _worst({rank: outcome_of(each) for rank, each in error.errors.items()})
    if isinstance(error, Unsupported):
        return Refused(_text(str(error)))
    return Failed("raises", error_summary(error), trace_of(error))


def trace_of(error: BaseException) -> str:
    return _text("".join(traceback.format_exception(error))[-_MAX_TRACEBACK_CHARACTERS:].rstrip())


def error_summary(error: BaseException) -> str:
    # A CheckpointException's own text is a traceback, with the cause at its far end.
    for cause, _ in getattr(error, "failures", {}).values():
        return f"{type(error).__name__}: {error_summary(cause)}"
    return _text(" ".join(f"{type(error).__name__}: {error}".split())[:_MAX_ERROR_CHARACTERS])


def _text(words: str) -> str:
    """A lone surrogate could be neither stored nor printed."""
    return words.encode(errors="backslashreplace").decode()


def merge(outcomes: Sequence[Outcome]) -> Outcome:
    """Joins what the processes of one worker saw."""
    if len(outcomes) == 1:
        return outcomes[0]
    returned = [outcome.observations for outcome in outcomes if isinstance(outcome, Returned)]
    if len(returned) == len(outcomes):
        return Returned(merge_observations(returned))
    return _worst(dict(enumerate(outcomes)))


def _worst(by_rank: dict[int, Any]) -> Any:
    """Of outcomes that are not all `Returned`. Each different error is kept."""
    errors: dict[str, Failed] = {}
    for outcome in by_rank.values():
        for failed in (outcome, *outcome.others) if isinstance(outcome, Failed) else ():
            errors.setdefault(failed.summary, failed._replace(others=()))
    broken, refused = ([o for o in by_rank.values() if type(o) is k] for k in (Broken, Refused))
    if broken or not errors:
        return (broken or refused)[0]
    first, *others = errors.values()
    return first._replace(others=tuple(others))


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
        split_snapshot = first.demand.output == "snapshot" and shards[0].device != HOST
        if split_snapshot and not first.demand.layout:
            return put_together(reading, first.demand)
        if gathered:
            gathered = gathered._replace(shards=tuple(v.gathered.shards[0] for v in values))
        return first._replace(reading=reading, gathered=gathered)
    return first
