"""Reports and certificates made from the manifest, and the command run in this process."""

import contextlib
import io
import lzma
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from support import listed_tests

from spmd_conformance.cli import main
from spmd_conformance.reports import runs, schema, storage
from spmd_conformance.reports.schema import Certificate, Failure, Picture, Report, Result, Tile
from spmd_conformance.reports.verdict import verdict_of
from spmd_conformance.spec.requirements import REQUIREMENTS

ROWS_SPLIT = [Tile([(0, 2), (0, 4)], [0, 1]), Tile([(2, 4), (0, 4)], [2, 3])]
REPLICATED = [Tile([(0, 4), (0, 4)], [0, 1, 2, 3])]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def command(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = main(list(map(str, words)))
        except SystemExit as stop:
            code = stop.code
    return Outcome(code, out.getvalue(), err.getvalue())


def _fed(least, use, without):
    """One case has all the optional features, if there is room beside one that has none."""
    optional = {*use.optional, "signed-zero"} - without if least > 1 else set()
    plain = least - bool(optional - {"signed-zero"})
    base = dict.fromkeys(use.needed, least) or {"core": plain}
    return least, dict.fromkeys(sorted(optional), 1) | base


def passing(counts=(2, 4), profile="gspmd", depth="standard", device_type="CPU", **environment):
    without = set(environment.get("without", ()))
    results = [
        Result(e.test, n, r.id, r.bases[profile].level, r.area, "pass", cases, fed=fed)
        for e, n in listed_tests(profile, counts)
        if without.isdisjoint(e.features[profile].needed)
        for r in [REQUIREMENTS[e.requirement]]
        for cases, fed in [_fed(e.cases(depth, n), e.features[profile], without)]
    ]
    stock = schema.Environment(
        *("acme", "acme", "1.0", profile, device_type, "float64", "3.11.0", "Linux x86_64"),
        *({"acme": "1.0"}, [], {}, {}),
    )
    return Report(
        format=schema.REPORT_FORMAT,
        version=schema.REPORT_VERSION,
        created="2026-01-01T00:00:00+00:00",
        suite=runs.this_suite(),
        environment=replace(stock, **environment),
        runtimes=[
            schema.Runtime(device_type, tuple(map(str, range(n))), device_type == "CPU")
            for n in counts
        ],
        depth=depth,
        seed=0,
        device_counts=list(counts),
        summary=schema.summarize(results),
        deviations=[],
        results=results,
        not_run=[],
    )


def with_results(report, results):
    results = list(results)
    return replace(report, results=results, summary=schema.summarize(results))


def first(report, requirement="COPY-1"):
    """Its first result on the most devices."""
    return max((r for r in report.results if r.requirement == requirement), key=lambda r: r.devices)


def spoiled(
    report,
    status="fail",
    requirement="COPY-1",
    text="device 0 holds it all",
    bug="bug",
    kind="layout",
    victim=None,
    features=(),
    steps=(),
):
    """The report with one result of `requirement` that is no pass."""
    victim = victim or first(report, requirement)
    picture = Picture([4, 4], ROWS_SPLIT, REPLICATED)
    failure = Failure("{}", kind, "x", text, picture, f"print({text!r})")
    known = [schema.KnownDeviation(bug, text, "https://example.org/bug")] * (status == "known")
    needed = sorted(runs.needs(report, victim.test).union(features))
    found = {"unsupported": status, "error": "unfinished"}.get(status, kind)
    finding = schema.Finding(needed, found, f"x: {text}", bug * (status == "known"), list(steps))
    changed = replace(
        victim,
        status=status,
        message=f"{kind}: x: {text}",
        failure=None if status in ("unsupported", "error") else failure,
        findings=[*victim.findings, finding],
        deviations=[*victim.deviations, *(deviation.id for deviation in known)],
    )
    results = (changed if result is victim else result for result in report.results)
    return replace(with_results(report, results), deviations=report.deviations + known)


def certificate_of(report):
    return Certificate(
        format=schema.CERTIFICATE_FORMAT,
        version=schema.CERTIFICATE_VERSION,
        verdict=verdict_of(report if runs.release_of(report) else passing()),
        resumed=0,
        report=report,
    )


def released(folder, backend):
    """A real certificate of 0.1.0, unpacked."""
    packed = Path(__file__).parents[1] / "fixtures" / f"certificate-0.1.0-{backend}.json.xz"
    path = folder / packed.stem
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    return path


def saved(folder, *stored):
    paths = [folder / f"{number}.json" for number in range(len(stored))]
    for path, item in zip(paths, stored, strict=True):
        storage.write(path, item)
    return paths
