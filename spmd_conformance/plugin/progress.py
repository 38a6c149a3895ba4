"""Tells what a run is about to use, and then how far it has come and how long it has left."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pytest

from spmd_conformance.plugin.ids import key_of
from spmd_conformance.reports.schema import TestKey
from spmd_conformance.reports.text import printable
from spmd_conformance.spec import manifest
from spmd_conformance.spec.requirements import REQUIREMENTS

SECONDS_BETWEEN_LINES = 60
_CASES_TO_TRUST_AN_AREA = 50


class Estimate:
    """Areas differ a lot in the time that a case takes, so each has its own rate."""

    def __init__(self, tests: Iterable[TestKey], clock: Callable[[], float]) -> None:
        self._clock, self._last = clock, clock()
        self._started = self._last
        self._left = {key: _work(key) for key in tests}
        self._total = len(self._left)
        self._cases, self._seconds = Counter[str](), dict[str, float]()

    def finish(self, key: TestKey) -> None:
        if key in self._left:
            (area, cases), now = self._left.pop(key), self._clock()
            self._cases[area] += cases
            self._seconds[area] = self._seconds.get(area, 0) + now - self._last
            self._last = now

    def __str__(self) -> str:
        usual = sum(self._seconds.values()) / max(1, self._cases.total())
        rates = {
            area: self._seconds[area] / cases
            for area, cases in self._cases.items()
            if cases >= _CASES_TO_TRUST_AN_AREA
        }
        left = sum(cases * rates.get(area, usual) for area, cases in self._left.values())
        return (
            f"{self._total - len(self._left):,} of {self._total:,} tests in "
            f"{_minutes(self._last - self._started)}, about {_minutes(left)} left"
        )


class ProgressLines:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._said = config, time.monotonic()
        self._estimate: Estimate | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if collection := self._config.pluginmanager.get_plugin("spmd-collection"):
            executor = collection.checks.backend
            if executor.hosts:
                self._say(f"spmd hosts: {', '.join(executor.hosts)}")
            for feature, reason in executor.description.lacking.items():
                self._say(f"spmd leaves out {feature} by default: {reason}")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._plan([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._plan(ids)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if self._estimate and (key := key_of(nodeid)):
            self._estimate.finish(key)
            if time.monotonic() - self._said >= SECONDS_BETWEEN_LINES:
                self._said = time.monotonic()
                self._say(f"spmd progress: {self._estimate}")

    def _plan(self, node_ids: Sequence[str]) -> None:
        keys = [key for key in map(key_of, node_ids) if key and key.test in manifest.entries()]
        self._estimate, self._said = Estimate(keys, time.monotonic), time.monotonic()

    def _say(self, line: str) -> None:
        terminal: Any = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and self._config.get_verbosity() >= 0:
            terminal.write_line(printable(line))


def _work(key: TestKey) -> tuple[str, int]:
    """A test's area, and its cases at standard depth. Other depths keep the proportions."""
    entry = manifest.entries()[key.test]
    return REQUIREMENTS[entry.requirement].area, entry.cases("standard", key.devices)


def _minutes(seconds: float) -> str:
    hours, minutes = divmod(max(1, round(seconds / 60)), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
