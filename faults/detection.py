"""Runs the suites against each fault."""

import tempfile
from contextlib import closing
from pathlib import Path

from spmd_conformance.catalog import all_checks
from spmd_conformance.deviations.selection import select
from spmd_conformance.engine.check_runner import CheckRunner
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.executors import WorkerExecutor
from spmd_conformance.engine.loading import launch

_TIMEOUT = 60
_START_TIMEOUT = 300


class _NoScripts:
    """A script would call the stock backend, which does not have the fault."""

    def offer(self, *failure):
        return None, ""


def hunt(faults, device_counts, seed=0, every_requirement=False, depth="standard"):
    """Yields each fault and device count, with the first catching result of each requirement.

    Known deviations are in force, so a fault that hides behind one counts as missed.
    """
    for base in dict.fromkeys(fault.base for fault in faults):
        target = f"faults.backends:{base.title().replace('-', '')}"
        with tempfile.TemporaryDirectory() as folder:
            current = Path(folder, "fault")
            choice = BackendChoice(target, target, options=(("fault_file", str(current)),))
            with closing(launch(choice, _START_TIMEOUT)) as server:
                for fault in (fault for fault in faults if fault.base == base):
                    current.write_text(fault.name)
                    for devices in device_counts:
                        with closing(WorkerExecutor(choice, server, _TIMEOUT)) as runner:
                            known = select((), True, runner.description.environment)
                            checks = CheckRunner(
                                choice, runner, known, depth, seed, shrink_seconds=0
                            )
                            checks.scripts = _NoScripts()
                            caught = _catches(checks, fault, devices, every_requirement)
                        yield fault, devices, caught


def _catches(checks, fault, devices, every_requirement):
    caught = {}
    for check in all_checks().values():
        name = check.requirement.id
        named = fault.requirement in (name, check.requirement.area) and not caught
        wanted = name not in caught and (every_requirement or named)
        if wanted and check.applies(checks.environment.profile, devices):
            result = checks.run(check, devices)
            if checks.stopped:
                raise RuntimeError(f"{fault.name}: {checks.stopped}")
            if result.status == "fail" and (result.failure.kind == "raises") == fault.raises:
                caught[name] = result
    return caught
