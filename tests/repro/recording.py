"""Records scripts of made-up bugs, and runs them on the reference in this process."""

import functools

import numpy as np
from on_reference import templates_for
from support import reference_runner

from spmd_conformance.compare.mismatches import Mismatch, compare
from spmd_conformance.programs.observations import Label, Observed
from spmd_conformance.repro.script import Bug, script

RAISED = Mismatch("raises", "", "RuntimeError: it broke")

_reference = functools.cache(reference_runner)


class _Tight:
    """In place of `Rounding`, which would see through a spoilt expectation."""

    def ranges(self, name, rounded, dtype):
        yield rounded, np.abs(np.nan_to_num(rounded, posinf=0, neginf=0)) / 100 + 1e-3


def observations(job, profile):
    return _reference(profile).run(job).observations


def spoilt(value):
    """An observation that is wrong wherever it can be."""
    if isinstance(value, Label):
        return value._replace(text="{manual}")
    if not isinstance(value, Observed):
        return ["wrong", value]

    def other(data):
        if data.dtype.kind == "f":
            return np.where(np.abs(data) < 1000, np.abs(np.clip(data, -1000, 1000)) * 2 + 7, 0)
        return np.asarray(~data if data.dtype == bool else data + data.dtype.type(1))

    shards = tuple(shard._replace(data=other(shard.data)) for shard in value.reading.shards)
    return value._replace(reading=value.reading._replace(shards=shards), gathered=None)


def difference(job, profile, name, right, seen):
    if isinstance(right, Label):
        return Mismatch("layout", name, "another label")
    return compare({name: right}, {name: seen}, job.devices, profile == "gspmd", _Tight())[0]


def recorded(job, profile, expected, observed=None, mismatch=RAISED, by_shard=False, **more):
    templates = templates_for(job.mode, profile) | more.get("templates", {})
    heading, earlier = more.get("heading", "A bug."), more.get("earlier", ())
    bug = Bug(heading, job, expected, observed or {}, mismatch, earlier)
    with _reference(profile).session(job) as backend:
        return script(bug, templates, backend, by_shard)


def error_of(text, **names):
    try:
        exec(compile(text, "script.py", "exec"), {"__name__": "__main__", **names})
    except BaseException as error:  # torch's CheckpointException is no Exception.
        return error
    return None


def assert_passes(text):
    error = error_of(text)
    assert error is None, f"{error!r}\n{text}"


def assert_fails(text):
    error = error_of(text)
    assert isinstance(error, AssertionError), f"{error!r}\n{text}"
