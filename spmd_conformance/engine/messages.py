"""Writes a failure so that it needs no debugger."""

from collections.abc import Sequence

from spmd_conformance.backends.readings import HOST, Index, Reading
from spmd_conformance.backends.shards import span
from spmd_conformance.cases.notation import describe
from spmd_conformance.compare.mismatches import Mismatch
from spmd_conformance.engine.case_runner import CaseResult
from spmd_conformance.engine.diagnosis import Diagnosis
from spmd_conformance.programs.observations import Observed
from spmd_conformance.reports.schema import Environment, Failure, Picture, Tile
from spmd_conformance.spec.failures import HEADLINES
from spmd_conformance.spec.profiles import Profile
from spmd_conformance.spec.requirements import Requirement

_MAX_MISMATCHES = 6
_MAX_ROWS = 16
_MAX_EARLIER = 20


def heading(kind: str, requirement: Requirement, environment: Environment, devices: int) -> str:
    where = f"{devices} {environment.device_type} device{'s' * (devices != 1)}"
    backend = f"{environment.backend} {environment.version}"
    return f"{HEADLINES[kind]} ({backend}, {where}).\n{requirement.id} {requirement.text}"


def explain(diagnosis: Diagnosis, mismatches: Sequence[Mismatch], profile: Profile) -> str:
    result = diagnosis.result
    lines = describe(result.job.case, profile)
    lines += [f"{mismatch.kind}: {mismatch}" for mismatch in mismatches[:_MAX_MISMATCHES]]
    if len(mismatches) > _MAX_MISMATCHES:
        lines.append(f"and {len(mismatches) - _MAX_MISMATCHES} more")
    picture = _picture(result, mismatches[0])
    if picture and picture.expected != picture.observed:
        lines += _table(mismatches[0].subject, picture)
    if mismatches[0].detail:
        source = (
            "the worker's output ends" if mismatches[0].kind in ("crash", "timeout") else "detail"
        )
        lines += [f"{source}:", *(f"    {line}" for line in mismatches[0].detail.splitlines())]
    if not diagnosis.recurred:
        lines.append("It did not recur in a new worker, alone or after the same earlier cases.")
    if diagnosis.earlier:
        count = len(diagnosis.earlier)
        lines.append(
            f"It passes in a new worker, and fails only after these {count} earlier cases:"
        )
        for number, job in list(enumerate(diagnosis.earlier, 1))[-_MAX_EARLIER:]:
            described = "; ".join(describe(job.case, profile))
            lines.append(f"  {number}. {job.test.__name__}: {described}")
    return "\n".join(lines)


def failure_of(result: CaseResult, mismatch: Mismatch) -> Failure:
    inputs = repr(result.job.case)
    return Failure(inputs, *mismatch[:3], picture=_picture(result, mismatch))


def _picture(result: CaseResult, mismatch: Mismatch) -> Picture | None:
    right, seen = result.expected.get(mismatch.subject), result.observed.get(mismatch.subject)
    if not (isinstance(right, Observed) and isinstance(seen, Observed)):
        return None
    expected, observed = _tiles(right.reading), _tiles(seen.reading)
    if not (expected or observed):
        return None
    # Where any layout will do, the reference's would only mislead.
    wanted = expected if right.demand.layout else observed
    return Picture(list(right.reading.shape), wanted, observed)


def _tiles(reading: Reading) -> list[Tile]:
    holders: dict[Index, list[int]] = {}
    for shard in reading.shards:
        if shard.device != HOST:
            holders.setdefault(shard.indices, []).append(shard.device)
    return [Tile(list(indices), sorted(devices)) for indices, devices in sorted(holders.items())]


def _table(subject: str, picture: Picture) -> list[str]:
    columns = [
        {tuple(tile.indices): tile.devices for tile in tiles}
        for tiles in (picture.expected, picture.observed)
    ]
    slices = sorted({*columns[0], *columns[1]})
    rows = [[subject, "expected", "observed"]]
    rows += [
        [span(s), *(_devices(column.get(s, [])) for column in columns)] for s in slices[:_MAX_ROWS]
    ]
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    lines = [f"    {a:<{first}}   {b:<{second}}   {c}" for a, b, c in rows]
    return lines + [f"    and {len(slices) - _MAX_ROWS} more tiles"] * (len(slices) > _MAX_ROWS)


def _devices(devices: list[int]) -> str:
    if not devices:
        return "none"
    listed = ", ".join(map(str, devices[:8])) + ", ..." * (len(devices) > 8)
    return f"device{'s' * (len(devices) > 1)} {listed}"
