"""What changes in a run that has several hosts."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from spmd_conformance.errors import InputError
from spmd_conformance.hosts.links import agents, host_count
from spmd_conformance.plugin.options import Settings
from spmd_conformance.workers.client import Server

if TYPE_CHECKING:
    from spmd_conformance.engine.executors import Executor


def fitted_to_hosts(config: pytest.Config, settings: Settings) -> Settings:
    """Device counts are those of all hosts together, so each host must get an equal part."""
    hosts, counts = host_count(), settings.device_counts
    if hosts == 1:
        return settings
    if settings.choice.inline:
        raise InputError("the reference runs on one host only")
    if counts is None:
        return settings
    fitting = tuple(count for count in counts if count % hosts == 0)
    if not fitting or (config.option.spmd_devices and fitting != counts):
        raise InputError(
            f"--spmd-devices counts the devices of all {hosts} hosts, so give multiples of {hosts}"
        )
    return dataclasses.replace(settings, device_counts=fitting)


def worker_executor(config: pytest.Config, settings: Settings, server: Server) -> "Executor":
    from spmd_conformance.engine.executors import WorkerExecutor

    if host_count() == 1:
        return WorkerExecutor(settings.choice, server, settings.timeout)
    from spmd_conformance.engine.spanning import SpanningExecutor

    return SpanningExecutor(settings.choice, server, settings.timeout, agents(), shared_dir(config))


def shared_dir(config: pytest.Config) -> Path | None:
    given = config.option.spmd_shared_dir
    return given and given.absolute()
