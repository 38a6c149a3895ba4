"""The pytest plugin behind `certify`: journals each result, and leaves out those it has."""

from pathlib import Path
from typing import Any

import msgspec
import pytest

from spmd_conformance.commands import backend_code
from spmd_conformance.errors import InputError
from spmd_conformance.plugin.hosts import shared_dir
from spmd_conformance.plugin.ids import key_of
from spmd_conformance.plugin.options import Settings
from spmd_conformance.plugin.recorder import Progress, Recorder
from spmd_conformance.reports import journal, privacy, runs
from spmd_conformance.reports.journal import Finding, Start
from spmd_conformance.reports.schema import KnownDeviation, Report, TestKey


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--spmd-journal", type=Path)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    workerinput = getattr(config, "workerinput", None)
    if workerinput is not None:
        config.pluginmanager.register(Remainder({TestKey(*k) for k in workerinput["spmd_done"]}))
        return
    writer = Writer(config.option.spmd_journal, config.pluginmanager.get_plugin("spmd-recorder"))
    config.pluginmanager.register(writer)
    config.pluginmanager.register(Remainder(writer.done))


def pytest_collection_finish(session: pytest.Session) -> None:
    """Deviations only label failures here: a backend that has fixed a known bug passes."""
    collection = session.config.pluginmanager.get_plugin("spmd-collection")
    if collection:
        collection.checks.examples_must_fail = False


class Remainder:
    """Deselects every test that has a result, whatever the result: a failure gets no second try."""

    def __init__(self, done: set[TestKey]) -> None:
        self._done = done

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["spmd_done"] = [(key.test, key.devices) for key in self._done]

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if key_of(item.nodeid) not in self._done]


class Writer:
    def __init__(self, path: Path, recorder: Any) -> None:
        self._path = path
        self._recorder: Recorder = recorder
        self._recorder.anonymous = True
        self._recorder.summarizes = False  # `certify` does, with the results of earlier attempts.
        self._earlier = journal.recover(path)
        self._described: dict[str, KnownDeviation] = {}
        self.done = {f.result.key for f in self._earlier.findings} if self._earlier else set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """By now the backend has described itself, and no test has run."""
        settings, report = self._recorder.settings, self._report()
        try:
            code = backend_code.digests(settings.choice, report.environment.packages)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        options = _options(settings, privacy.secret_names(report.environment))
        if shared := shared_dir(session.config):
            options["--spmd-shared-dir"] = [str(shared)]
        start = Start(options, report, code)
        if self._earlier and (changes := _changes(self._earlier.starts[0], start)):
            raise pytest.UsageError(
                f"cannot resume: the earlier run and this one differ in {'; '.join(changes)}"
            )
        journal.append(self._path, start)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, "spmd_progress"):
            return
        progress = msgspec.json.decode(report.spmd_progress, type=Progress)
        result = self._recorder.public_result(progress.result)
        if progress.stopped and result.status == "error":
            return  # The backend was not there, as when its chips are in use: the test is to do.
        if not self._described.keys() >= set(result.deviations):
            self._described = {known.id: known for known in self._report().deviations}
        deviations = [self._described[name] for name in result.deviations]
        runtimes = [
            self._recorder.public_runtime(r)
            for r in progress.runtimes
            if len(r.names) == result.devices
        ]
        try:
            journal.append(self._path, Finding(result, runtimes, deviations))
        except OSError as error:
            pytest.exit(f"cannot write {self._path}: {error.strerror}")

    def _report(self) -> Report:
        report = self._recorder.report()
        if report is None:
            raise InputError("the backend has not described itself")
        return report


def _options(settings: Settings, secret: set[str]) -> dict[str, list[str]]:
    choice = settings.choice
    options = privacy.public_options(choice.options, secret)
    values: dict[str, list[Any]] = {
        "backend": [choice.name],
        "devices": [",".join(map(str, settings.device_counts))] if settings.device_counts else [],
        "device-type": [choice.device_type],
        "option": sorted(f"{name}={value}" for name, value in options.items()),
        "without": [*choice.without, *["none"] * choice.claims_lacking],
        "depth": [settings.depth],
        "seed": [settings.seed],
        "timeout": [settings.timeout],
        "start-timeout": [settings.start_timeout],
        "shrink": [settings.shrink_seconds],
    }
    return {f"--spmd-{name}": list(map(str, given)) for name, given in values.items()}


def _changes(earlier: Start, now: Start) -> list[str]:
    changes = runs.differences(earlier.report, now.report)
    if earlier.report.device_counts != now.report.device_counts:
        changes.append(f"devices ({earlier.report.device_counts} and {now.report.device_counts})")
    hosts = [len(start.report.hosts) or 1 for start in (earlier, now)]
    if hosts[0] != hosts[1]:  # Their names may change, as when a preempted slice is replaced.
        changes.append(f"the number of hosts ({hosts[0]} and {hosts[1]})")
    limits = [" ".join(start.options["--spmd-timeout"]) for start in (earlier, now)]
    if limits[0] != limits[1]:
        changes.append(f"timeout ({limits[0]} and {limits[1]})")
    if edited := [
        name for name, digest in earlier.code.items() if now.code.get(name, digest) != digest
    ]:
        changes.append(f"the code of {', '.join(edited)}")
    return changes
