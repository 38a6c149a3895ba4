"""An unfinished certification run: one line for how it began, then one for each result."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from spmd_conformance.errors import InputError
from spmd_conformance.reports.merging import joined
from spmd_conformance.reports.schema import KnownDeviation, Report, Result, Runtime


class Start(msgspec.Struct, tag=True):
    """Written each time that the run starts or resumes. `report` has no results."""

    options: dict[str, list[str]]
    """The options that repeat the run, spelled in one way. Secret values are hidden."""
    report: Report
    code: dict[str, str] = {}
    """A digest of each package that the backend loads."""


class Finding(msgspec.Struct, tag=True):
    result: Result
    runtimes: list[Runtime]
    deviations: list[KnownDeviation]


class Journal(NamedTuple):
    starts: list[Start]
    findings: list[Finding]

    def report(self) -> Report:
        hosts = Counter[str]()  # Those of every attempt: a slice may have been replaced.
        for start in self.starts:
            hosts |= Counter(start.report.hosts)
        found = replace(
            self.starts[-1].report,
            hosts=list(hosts.elements()),
            results=[finding.result for finding in self.findings],
            runtimes=[runtime for finding in self.findings for runtime in finding.runtimes],
            deviations=[known for finding in self.findings for known in finding.deviations],
        )
        return joined([found], ())


def append(path: Path, record: Start | Finding) -> None:
    """The record is on the disk before the next test starts."""
    with path.open("ab") as file:
        file.write(msgspec.json.encode(record) + b"\n")
        file.flush()
        os.fsync(file.fileno())


def recover(path: Path) -> Journal | None:
    """Cuts off a line that a kill left half written. None if no run has started."""
    if not path.exists():
        return None
    content = path.read_bytes()
    whole = content[: content.rfind(b"\n") + 1]
    try:
        records = msgspec.json.Decoder(Start | Finding).decode_lines(whole)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # A skipped line might be a failure, which would then get a second try.
        raise InputError(f"{path} is damaged ({error}); --overwrite starts again") from error
    os.truncate(path, len(whole))
    starts = [record for record in records if isinstance(record, Start)]
    findings = [record for record in records if isinstance(record, Finding)]
    return Journal(starts, findings) if starts else None
