"""`merge`: joins the reports of one run's jobs."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from spmd_conformance.commands.arguments import protect, say, user_path
from spmd_conformance.errors import InputError
from spmd_conformance.plugin.options import device_counts
from spmd_conformance.reports import runs, storage
from spmd_conformance.reports.merging import MAY_DIFFER, joined
from spmd_conformance.reports.schema import Report
from spmd_conformance.reports.text import counted, device_list, printable, some
from spmd_conformance.spec.depth import DEFAULT_DEVICES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", type=user_path, nargs="+", help="the parts")
    add("--out", metavar="FILE", type=user_path, required=True, help="the joined report")
    add(
        "--spmd-devices",
        metavar="COUNTS",
        help="the device counts of the whole run (default: 1,2,4,8 if emulated)",
    )


def run(arguments: argparse.Namespace) -> int:
    # An earlier result, caught by `*.json`, would stand in for a part that is now missing.
    protect(arguments.files, arguments.out)
    parts = {path: storage.read_report(path) for path in arguments.files}
    _refuse_strangers(parts)
    reports = list(parts.values())
    intended: Iterable[int] = DEFAULT_DEVICES if reports[0].environment.device_type == "CPU" else ()
    if arguments.spmd_devices is not None:
        intended = device_counts(arguments.spmd_devices)
    whole = joined(reports, intended)
    storage.write(arguments.out, whole)
    statuses = ", ".join(f"{n:,} {name}" for name, n in whole.summary.tests_by_status.items() if n)
    say(f"Wrote {arguments.out}: {printable(runs.title(whole))} ({statuses or 'no results'})")
    absent = set(whole.device_counts) - {result.devices for result in whole.results}
    if whole.not_run:
        say(f"INCOMPLETE: {counted(len(whole.not_run), 'result')} missing: {some(whole.not_run)}")
    if absent:
        say(f"No part ran on {device_list(absent)}. --spmd-devices names the intended counts.")
    if unchecked := runs.unchecked_counts(whole):
        say(f"No sharding was checked on {device_list(unchecked)}: it is unsupported there.")
    if whole.stopped:
        say(f"INCOMPLETE: a part stopped early: {printable(whole.stopped)}")
    if whole.not_run or whole.stopped:
        return 1
    say("Complete: every test has a result.")
    return 0


def _refuse_strangers(parts: dict[Path, Report]) -> None:
    first_path, first = next(iter(parts.items()))
    for path, part in parts.items():
        if found := runs.differences(first, part, MAY_DIFFER):
            raise InputError(
                f"{first_path} and {path} are not parts of one run: they differ in {some(found)}"
            )
    if runs.release_of(first) is None:
        raise InputError(
            f"{first_path} comes from another suite, whose list of tests this release does not "
            f"know. Merge with the release that made it ({first.suite.version})"
        )
    for path, part in parts.items():
        planned = runs.planned_keys(part, part.device_counts)
        if unknown := [result.key for result in part.results if result.key not in planned]:
            raise InputError(f"{path} has results that are not of this suite: {some(unknown)}")
