"""Joins the parts of one run."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from spmd_conformance.reports import runs
from spmd_conformance.reports.schema import Report, summarize

MAY_DIFFER = ("python", "platform")
"""Jobs run on machines that are not quite alike. The joined report lists each value."""

# Format version 1 recorded this as a stop, though every test had its result.
_NO_STOP = "the backend supports none of the selected tests"


def joined(parts: Sequence[Report], intended_counts: Iterable[int]) -> Report:
    """`not_run` of the result lists what a whole run on all the device counts still lacks."""
    results = runs.by_key(result for part in parts for result in part.results)
    counts = {*intended_counts, *(count for part in parts for count in part.device_counts)}
    machines = {
        name: ", ".join(sorted({getattr(part.environment, name) for part in parts}))
        for name in MAY_DIFFER
    }
    named = {name for result in results.values() for name in result.deviations}
    stops = {part.stopped or "" for part in parts}
    return replace(
        parts[0],
        created=max(part.created for part in parts),
        environment=replace(parts[0].environment, **machines),
        runtimes=sorted({runtime for part in parts for runtime in part.runtimes}),
        device_counts=sorted(counts),
        summary=summarize(results.values()),
        deviations=sorted({d for part in parts for d in part.deviations if d.id in named}),
        results=[results[key] for key in sorted(results)],
        not_run=sorted(runs.planned_keys(parts[0], counts) - set(results)),
        by_evidence=any(part.by_evidence for part in parts),
        stopped="; ".join(sorted(stops - {"", _NO_STOP})) or None,
    )
