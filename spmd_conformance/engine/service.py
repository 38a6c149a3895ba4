"""A backend as the fork server and its workers hold it."""

import importlib.metadata
import itertools
import os
import pickle
import pkgutil
import platform
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from spmd_conformance.backends.lacking import OF_DEVICE
from spmd_conformance.backends.protocol import Backend, Devices, Setup
from spmd_conformance.backends.registry import XLA_CURE
from spmd_conformance.compare.rounding import TOLERANCES
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.description import Description
from spmd_conformance.engine.outcomes import (
    Broken,
    Failed,
    Outcome,
    Refused,
    error_summary,
    execute,
    outcome_of,
    trace_of,
)
from spmd_conformance.errors import InputError
from spmd_conformance.hardware import device_plugins
from spmd_conformance.programs.program import Job
from spmd_conformance.reports.privacy import public_options
from spmd_conformance.reports.schema import Environment
from spmd_conformance.spec import features
from spmd_conformance.spec.depth import MAX_DEVICES
from spmd_conformance.spec.profiles import PROFILES

RECORDED_VARIABLES = (
    "CONVERT_SHLO_TO_SHARDY",
    "LIBTPU_INIT_ARGS",
    "NEURON_CC_FLAGS",
    "PJRT_DEVICE",
    "TPU_ACCELERATOR_TYPE",
    "XLA_AUTO_SPMD",
    "XLA_DISABLE_FUNCTIONALIZATION",
    "XLA_DOWNCAST_BF16",
    "XLA_FLAGS",
    "XLA_USE_32BIT_LONG",
    "XLA_USE_BF16",
    "XLA_USE_EAGER_DEBUG_MODE",
)
"""Only these reach a report: any other variable might hold a secret."""


class Reply(NamedTuple):
    outcome: Outcome
    reusable: bool


class BackendService:
    def __init__(self, choice: BackendChoice) -> None:
        self._description: Description | str
        self._case_numbers = itertools.count()
        try:
            self.backend = _instantiate(choice)
            self.backend.preload()
            counts = (None, *range(1, MAX_DEVICES + 1))
            known = {**OF_DEVICE.get(choice.device_type, {}), **self.backend.lacks}
            lacking = {} if choice.claims_lacking else known
            self._description = Description(
                _environment(choice, self.backend, lacking),
                {count: self.backend.processes(count) for count in counts},
                self.backend.modes_share_workers,
                dict(self.backend.script_source()),
                {count: self.backend.rank_processes(count) for count in counts if count},
                lacking,
                self.backend.spans_hosts,
            )
        except InputError as error:
            self._description = f"backend {choice.name}: {error}"
        except Exception as error:
            cure = XLA_CURE if "backends.xla:" in choice.target else trace_of(error)
            cause = error_summary(error)
            self._description = f"backend {choice.name} failed to load: {cause}\n{cure}"

    def describe(self) -> Description | str:
        """A text says why the backend cannot be used."""
        return self._description

    def handle(self, message: Setup | bytes) -> Reply | Devices | Refused | Failed:
        return self.start(message) if isinstance(message, Setup) else self.run(message)

    def start(self, setup: Setup) -> Devices | Refused | Failed:
        self.backend.setup = setup
        self._shared_folder = setup.hosts.shared_folder
        try:
            return self.backend.start(setup)
        except Exception as error:
            return outcome_of(error)

    def run(self, pickled_job: bytes) -> Reply:
        try:
            job: Job = pickle.loads(pickled_job)
            job.program(self.backend.profile)
        except Exception as error:  # Such as a module that this process cannot import.
            return Reply(Broken(trace_of(error)), reusable=True)
        if self._shared_folder:  # A network file system remembers names, so none is used twice.
            setup, folder = self.backend.setup, self._shared_folder / str(next(self._case_numbers))
            self.backend.setup = setup._replace(hosts=replace(setup.hosts, shared_folder=folder))
        outcome = execute(self.backend, job)
        try:
            self.backend.reset()
        except Exception:
            return Reply(outcome, reusable=False)
        summary = outcome.summary if isinstance(outcome, Failed) else ""
        return Reply(
            outcome, reusable=not any(text in summary for text in self.backend.fatal_errors)
        )


def _instantiate(choice: BackendChoice) -> Backend:
    kind = pkgutil.resolve_name(choice.target)
    if not (isinstance(kind, type) and issubclass(kind, Backend)):
        raise InputError(f"{choice.target} is not a subclass of spmd_conformance's Backend")
    if getattr(kind, "profile", None) not in PROFILES:
        raise InputError(f"{choice.target} must set `profile` to one of {', '.join(PROFILES)}")
    for name, _ in choice.options:
        if name not in kind.option_defaults:
            known = ", ".join(kind.option_defaults) or "none"
            raise InputError(f"it has no option {name!r} (its options: {known})")
    if not set(kind.secret_options) <= set(kind.option_defaults):  # A slip would publish one.
        raise InputError(f"{choice.target}.secret_options must be a tuple of its options' names")
    backend = kind(choice.device_type, dict(choice.options))
    if backend.precision not in TOLERANCES:
        raise InputError(f"{choice.target}.precision must be one of {', '.join(TOLERANCES)}")
    return backend


def _version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:  # torchax may come inside torch_xla's wheel.
        return str(getattr(sys.modules.get(name), "__version__", ""))


def _environment(choice: BackendChoice, backend: Backend, lacking: Iterable[str]) -> Environment:
    names = (*backend.packages, "torch", *device_plugins(), "hypothesis")
    packages = {name: version for name in names if (version := _version(name))}
    return Environment(
        backend=choice.name,
        family=backend.family or choice.name,
        version=packages.get(backend.packages[0], "0"),
        profile=backend.profile,
        device_type=choice.device_type,
        precision=backend.precision,
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        packages=packages,
        patches=list(backend.patches),
        options=public_options(choice.options, backend.secret_options),
        without=sorted(features.named([*choice.without, *backend.without, *lacking])),
        variables={name: os.environ[name] for name in RECORDED_VARIABLES if name in os.environ},
    )
