"""Turns each check into one pytest item per device count, and runs it."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import msgspec
import pytest

from spmd_conformance.deviations.selection import select
from spmd_conformance.engine.check_runner import CheckRunner
from spmd_conformance.engine.executors import Executor
from spmd_conformance.locations import SUITES
from spmd_conformance.plugin.ids import item_name
from spmd_conformance.plugin.options import Settings
from spmd_conformance.plugin.recorder import Progress, repro_path
from spmd_conformance.programs.check import Check, checks_of
from spmd_conformance.programs.plan import Plan
from spmd_conformance.reports.privacy import redacted, secret_hider
from spmd_conformance.reports.schema import FAILING, Result

DEEP_DATABASE = Path(".hypothesis", "spmd")


class Collection:
    def __init__(self, settings: Settings, runner: Executor) -> None:
        self.settings = settings
        environment = runner.description.environment
        deviations = select(settings.deviation_files, settings.bundled_deviations, environment)
        self.checks = CheckRunner(
            settings.choice,
            runner,
            deviations,
            settings.depth,
            settings.seed,
            settings.shrink_seconds,
            # Only deep runs remember, so that the others draw the same cases every time.
            DEEP_DATABASE.absolute() if settings.depth == "deep" else None,
            settings.timeout,
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Module, name: str, obj: object
    ) -> list[pytest.Item] | None:
        if not collector.istestfunction(obj, name):
            return None
        checks = list(checks_of(obj))
        if not checks:
            if collector.path.resolve().is_relative_to(SUITES):
                raise collector.CollectError(f"{name} names no requirement: use @conformance")
            return None
        environment = self.checks.environment
        return [
            CheckItem.from_parent(
                collector,
                name=item_name(name, check.variant, environment.device_type, devices),
                collection=self,
                check=check,
                devices=devices,
            )
            for check in checks
            for devices in self.settings.device_counts or ()
            if check.applies(environment.profile, devices)
            and Plan(check, devices, environment.profile).needs.isdisjoint(environment.without)
        ]

    def pytest_unconfigure(self) -> None:
        self.checks.scripts.close()

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.settings.choice.hardware:  # Each change of mode restarts the runtime.
            items.sort(key=lambda item: isinstance(item, CheckItem) and item.check.mode == "ranks")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(item, CheckItem) and call.when == "call" and item.result:
            self.attach(item.result, report)
            item.result = None
            report.sections.clear()  # What libraries log here is no part of the failure.
        return report

    def attach(self, result: Result, report: Any) -> None:
        """As text, it travels with the report from any xdist worker."""
        checks = self.checks
        runtimes = sorted(checks.backend.runtimes)
        progress = Progress(result, checks.environment, runtimes, checks.stopped)
        report.spmd_progress = msgspec.json.encode(progress).decode()


class CheckItem(pytest.Item):
    def __init__(self, *, collection: Collection, check: Check, devices: int, **node: Any) -> None:
        # From the name alone, pytest 9.2 makes an id that differs from the one that --lf stores.
        super().__init__(nodeid=f"{node['parent'].nodeid}::{node['name']}", **node)
        self.collection, self.check, self.devices = collection, check, devices
        self.result: Result | None = None
        self.add_marker(check.requirement.area)
        self.add_marker(pytest.mark.devices(count=devices))
        device_type = collection.settings.choice.device_type.lower()
        if device_type in ("cpu", "tpu"):
            self.add_marker(device_type)
        self.extra_keyword_matches.add(check.requirement.id)
        self.user_properties.append(("requirement", check.requirement.id))

    def runtest(self) -> None:
        checks = self.collection.checks
        hide = secret_hider(self.collection.settings.choice.options, checks.environment)

        def announce(result: Result) -> None:
            # pytest counts no passed set-up, but hands it on at once, from xdist's workers too.
            early = pytest.TestReport(self.nodeid, self.location, {}, "passed", None, "setup")
            self.collection.attach(redacted(result, hide), early)
            self.ihook.pytest_runtest_logreport(report=early)

        self.result = result = redacted(checks.run(self.check, self.devices, announce), hide)
        self.user_properties.append(("cases", result.cases))
        if checks.stopped:
            self.session.shouldfail = "the backend cannot go on"
        if result.status in FAILING:
            path = repro_path(self.collection.settings.repro_folder, result)
            hint = f"\nreproduce: python {path}" if path else ""
            pytest.fail(result.message + hint, pytrace=False)
        if result.status == "known":
            pytest.xfail(f"known deviation: {', '.join(result.deviations)}")
        if result.status == "unsupported":
            pytest.skip(f"unsupported: {result.message}")

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, pytest.fail.Exception | pytest.xfail.Exception):
            return excinfo.value.msg
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.check.test.__code__.co_firstlineno - 1, self.name
