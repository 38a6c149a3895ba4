"""Gathers the results in the controlling process, and writes the report and the summary."""

import contextlib
import hashlib
from collections.abc import Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from spmd_conformance.deviations.selection import Selection, select
from spmd_conformance.errors import InputError
from spmd_conformance.files import superseded, write_atomically
from spmd_conformance.plugin.ids import key_of
from spmd_conformance.plugin.options import Settings
from spmd_conformance.plugin.summary import header_lines, summary_lines
from spmd_conformance.reports import privacy, runs, schema
from spmd_conformance.reports.schema import Environment, Report, Result, Runtime, TestKey
from spmd_conformance.spec import manifest
from spmd_conformance.spec.requirements import REQUIREMENTS


class Progress(msgspec.Struct):
    """What the process that ran a test tells the recorder."""

    result: Result
    environment: Environment
    runtimes: list[Runtime]
    stopped: str | None


def repro_path(folder: Path, result: Result) -> Path | None:
    """Named by content, so that runs which share a folder never overwrite each other."""
    if not (result.failure and result.failure.repro):
        return None
    digest = hashlib.sha256(result.failure.repro.encode()).hexdigest()[:8]
    return folder / f"{result.requirement}-{digest}.py"


class Recorder:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self.settings = config, settings
        self._environment: Environment | None = None
        self._deviations = Selection()
        self._notes = list(settings.notes)
        self._device_counts = set(settings.device_counts or ())
        self._selected: set[TestKey] = set()
        self._results: dict[TestKey, Result] = {}
        self._runtimes: set[Runtime] = set()
        self._stopped: str | None = None
        self._suite = runs.this_suite()
        self.anonymous = False
        """Whether the user's home folder and name are hidden, as in what gets published."""
        self.summarizes = True
        self.hosts: list[str] = []

    def introduce(self, environment: Environment, counts: Sequence[int] | None = None) -> None:
        """Called as soon as the backend has described itself."""
        settings = self.settings
        self._environment = environment
        self._device_counts.update(counts or ())
        self._deviations = select(
            settings.deviation_files, settings.bundled_deviations, environment
        )
        self._notes += self._deviations.notes
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and self._config.get_verbosity() >= 0 and not self._config.option.no_header:
            for line in header_lines(environment, sorted(self._device_counts), settings):
                terminal.write_line(line)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._select([item.nodeid for item in session.items if hasattr(item, "check")])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._select([i for i in ids if (key := key_of(i)) and key.test in manifest.entries()])

    def _select(self, node_ids: Sequence[str]) -> None:
        self._selected.update(key for key in map(key_of, node_ids) if key)
        self._device_counts.update(key.devices for key in self._selected)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._stopped = self._stopped or getattr(node, "workeroutput", {}).get("spmd_stopped")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "spmd_progress"):
            self._record(msgspec.json.decode(report.spmd_progress, type=Progress))
        for progress in getattr(report, "spmd_own_progress", ()):
            self._record(msgspec.json.decode(progress, type=Progress))
        if report.failed and (key := key_of(report.nodeid)) and key.test in manifest.entries():
            # Unless it is the result itself: the xdist worker died, or another plugin failed it.
            requirement = REQUIREMENTS[manifest.entries()[key.test].requirement]
            profile = self._environment.profile if self._environment else requirement.profiles[0]
            about = (requirement.id, requirement.bases[profile].level, requirement.area)
            message = self._public(report.longreprtext)
            self._keep(Result(key.test, key.devices, *about, "error", 0, message))

    def _public(self, text: str, script: bool = False) -> str:
        if self._environment:
            text = privacy.secret_hider(self.settings.choice.options, self._environment)(text)
        return privacy.hide_user(text, script) if self.anonymous else text

    def public_result(self, result: Result) -> Result:
        return privacy.redacted(result, self._public, partial(self._public, script=True))

    def public_runtime(self, runtime: Runtime) -> Runtime:
        names = tuple(map(self._public, runtime.names))
        return replace(runtime, names=names, flags=self._public(runtime.flags))

    def _public_environment(self, environment: Environment) -> Environment:
        options, variables = (
            {name: self._public(value) for name, value in table.items()}
            for table in (environment.options, environment.variables)
        )
        return replace(environment, options=options, variables=variables)

    def _keep(self, result: Result) -> None:
        """A test can have several results, as with `--dist each`. A pass hides no other."""
        earlier = self._results.get(result.key, result)
        # A failure is announced before it is shrunk, so a later one says more.
        both = (result, earlier) if result.failure else (earlier, result)
        self._results[result.key] = max(
            both, key=lambda r: (r.status in schema.FAILING, r.status != "pass")
        )

    def _record(self, progress: Progress) -> None:
        theirs = progress.environment
        if self._environment is None:
            self.introduce(theirs)
        elif _software(theirs) != _software(self._environment):
            self._stopped = (
                f"the workers differ: {_software(self._environment)}, {_software(theirs)}"
            )
        result = self.public_result(progress.result)
        self._keep(result)
        self._runtimes.update(map(self.public_runtime, progress.runtimes))
        self._stopped = self._stopped or progress.stopped
        path = repro_path(self.settings.repro_folder, result)
        if path and result.status in schema.FAILING and result.failure and result.failure.repro:
            try:
                write_atomically(path, result.failure.repro.encode())
            except InputError as error:
                self._notes.append(f"{error}; --spmd-report keeps the script too")

    def report(self) -> Report | None:
        """The run so far, or None if no backend has answered."""
        if self._environment is None:
            return None
        results = [self._results[key] for key in sorted(self._results)]
        own_counts = {result.devices for result in results if not self._selected}
        seen = {name for result in results for name in result.deviations}
        return Report(
            format=schema.REPORT_FORMAT,
            version=schema.REPORT_VERSION,
            created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            suite=self._suite,
            environment=self._public_environment(self._environment),
            runtimes=sorted(self._runtimes),
            depth=self.settings.depth,
            seed=self.settings.seed,
            device_counts=sorted(own_counts or self._device_counts),
            summary=schema.summarize(results),
            deviations=[
                schema.KnownDeviation(d.id, d.reason, d.link, d.limit)
                for d in self._deviations.entries
                if d.id in seen
            ],
            results=results,
            not_run=sorted(self._selected - set(self._results)),
            stopped=self._stopped and self._public(self._stopped),
            hosts=list(map(self._public, self.hosts)),
            by_evidence=bool(self._deviations.on_trial),
        )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._config.option.collectonly:
            return
        # A project that keeps our options in its configuration has other tests too.
        configured = any(word.startswith("--spmd-") for word in self._config.getini("addopts"))
        checked = self._selected or self._results
        if session.exitstatus == pytest.ExitCode.OK and not (checked or configured):
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
            self._notes.append(
                "no conformance test and no `spmd_check` ran; for the suites outside a checkout, "
                "use `spmd-conformance run`"
            )
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            if self._stopped:  # xdist passes a worker's stop on as an interruption.
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            elif self._selected - set(self._results):
                self._stopped = "the run was interrupted"
        report = self.report()
        if report and session.exitstatus == pytest.ExitCode.OK and self._selected:
            if report.not_run:
                self._stopped = self._stopped or "some selected tests have no result"
            elif any(r.status in schema.FAILING for r in report.results if r.key in self._selected):
                self._stopped = self._stopped or "another plugin or a marker hid a failed test"
            elif runs.unchecked_counts(report):  # No stop: as a part of a run, it is whole.
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            report.stopped = self._stopped and self._public(self._stopped)
        if report and self.settings.report:
            try:
                write_atomically(self.settings.report, msgspec.json.encode(report) + b"\n")
                with contextlib.suppress(OSError):
                    superseded(self.settings.report).unlink()
            except InputError as error:
                self._stopped = str(error)
        if self._stopped and session.exitstatus in (0, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        wanted = self.summarizes and not self._config.option.collectonly
        report = self.report() if wanted and (self._selected or self._results) else None
        if not (report or self._stopped or self._notes):
            return
        terminalreporter.section("SPMD conformance")
        verbose = self._config.get_verbosity() > 0
        for line in summary_lines(report, verbose) if report else ():
            terminalreporter.write_line(line)
        for note in dict.fromkeys(self._notes):
            terminalreporter.write_line(f"Note: {note}.", yellow=True)
        if self._stopped:
            terminalreporter.write_line(f"Stopped: {self._public(self._stopped)}", red=True)


def _software(environment: Environment) -> tuple[object, ...]:
    return environment.version, environment.packages.get("torch"), environment.patches
