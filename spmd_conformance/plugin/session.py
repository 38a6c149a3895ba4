"""Sets a run up in each of its processes: alone, as xdist's controller, or as its worker."""

import dataclasses
import importlib
import pickle
import signal
import tempfile
import threading
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pytest

from spmd_conformance import hardware
from spmd_conformance.engine.description import describe
from spmd_conformance.engine.loading import launch, load
from spmd_conformance.errors import InputError
from spmd_conformance.files import check_writable, set_aside
from spmd_conformance.hosts.links import host_count
from spmd_conformance.imports import quick_imports
from spmd_conformance.plugin.hosts import fitted_to_hosts, worker_executor
from spmd_conformance.plugin.options import Settings, add_options, settings_from
from spmd_conformance.plugin.recorder import Recorder
from spmd_conformance.workers.client import Server

if TYPE_CHECKING:
    from spmd_conformance.engine.executors import Executor
    from spmd_conformance.plugin.items import Collection

# The reference's first checkpoint and first optimizer take over a second to import these.
_IMPORTED_BY_CASES = ("torch.distributed.checkpoint", "torch._dynamo")


def begin(config: pytest.Config) -> None:
    workerinput = getattr(config, "workerinput", None)
    if workerinput is not None:
        settings = pickle.loads(workerinput["spmd_settings"])
        session = Session(config, settings, None, workerinput.get("spmd_server"))
    else:
        settings = _one_owner(config, fitted_to_hosts(config, settings_from(config)))
        if settings.report:
            check_writable(settings.report)
            if not config.option.collectonly:
                set_aside(settings.report)
        _interrupt_on_sigterm(config)
        recorder = Recorder(config, settings)
        config.pluginmanager.register(recorder, "spmd-recorder")
        session = Session(config, settings, recorder)
    config.pluginmanager.register(session, "spmd-session")


class _Options:
    def pytest_addoption(self, parser: pytest.Parser) -> None:
        add_options(parser.getgroup("spmd"))


def on_demand(config: pytest.Config) -> "Collection":
    """For `spmd_check`. Unless an option has started the backend, its first use does."""
    plugins = config.pluginmanager
    if not plugins.has_plugin("spmd-session"):
        if not hasattr(config.option, "spmd_backend"):
            plugins.register(_Options())  # This gives each option its default.
        try:
            session = Session(config, settings_from(config), None)
            session.prepare(for_suites=False)
        except InputError as error:
            raise pytest.fail.Exception(f"spmd_check: {error}", pytrace=False) from None
    return cast("Collection", plugins.get_plugin("spmd-collection"))


def _interrupt_on_sigterm(config: pytest.Config) -> None:
    """A cancelled or preempted job then still writes its report, as after Ctrl-C."""
    ours = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)

        def restore() -> None:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

        config.add_cleanup(restore)


def _one_owner(config: pytest.Config, settings: Settings) -> Settings:
    """Hardware has one owner, so more local processes could only wait for each other."""
    one_owner = settings.choice.hardware or host_count() > 1
    if not (one_owner and _worker_specs(config) and _only_local(config)):
        return settings
    config.option.dist, config.option.tx, config.option.numprocesses = "no", [], 0
    note = "one process owns the devices at a time, so -n has no effect"
    return dataclasses.replace(settings, notes=(*settings.notes, note))


def _check_users_deviations(settings: Settings) -> None:
    """This imports the suites, and so torch. The product's own tests check the bundled files."""
    entries = [entry for file in settings.deviation_files for entry in file.deviation if entry.when]
    if entries:
        from spmd_conformance.catalog import all_checks
        from spmd_conformance.deviations.conditions import check_conditions

        for entry in entries:
            check_conditions(entry, all_checks().values())


def _worker_specs(config: pytest.Config) -> list[str]:
    if getattr(config.option, "dist", "no") == "no" or config.option.collectonly:
        return []
    return [spec.rpartition("*")[2] for spec in config.option.tx]


def _only_local(config: pytest.Config) -> bool:
    return all(spec == "popen" for spec in _worker_specs(config))


class Session:
    """Owns the fork server and the runner. Local xdist workers share their controller's server."""

    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        recorder: Recorder | None,
        shared_server: str | None = None,
    ) -> None:
        self._config, self._settings, self._recorder = config, settings, recorder
        self._runs_tests = recorder is None or not _worker_specs(config)
        self._needs_backend = self._runs_tests or _only_local(config)
        self._server: Server | None = None
        self._runner: Executor | None = None
        self._patch = pytest.MonkeyPatch()
        if recorder and self._needs_backend:
            hardware.check_present(settings.choice.device_type)
        if shared_server:
            self._server = Server(Path(shared_server), settings.start_timeout)
        elif recorder and self._needs_backend:
            self._launch()
        config.add_cleanup(self._close)

    def _launch(self) -> None:
        # Now, so that the backend's import runs beside this process's import of torch.
        if not self._settings.choice.inline:
            self._server = launch(self._settings.choice, self._settings.start_timeout)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["spmd_settings"] = pickle.dumps(self._settings)
        if self._server:
            node.workerinput["spmd_server"] = str(self._server.folder)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        yield  # xdist's workers start first, so that they too load beside the backend.
        try:
            if self._runs_tests:
                self.prepare()
            elif self._needs_backend and self._recorder:
                choice = self._settings.choice
                service = self._server or load(choice)
                self._recorder.introduce(describe(choice, service).environment)
            if self._recorder:
                _check_users_deviations(self._settings)
        except InputError as error:
            if self._recorder:
                raise pytest.UsageError(str(error)) from None
            self._config.workeroutput["spmd_stopped"] = str(error)  # type: ignore[attr-defined]

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self) -> list[pytest.Item] | None:
        """An xdist worker that has no backend collects nothing, and its controller says why."""
        return None if self._config.pluginmanager.has_plugin("spmd-collection") else []

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not any(hasattr(item, "check") for item in session.items):
            self._patch.undo()  # A project's own tests keep their temporary folder.

    def prepare(self, for_suites: bool = True) -> None:
        settings, choice = self._settings, self._settings.choice
        if not (self._recorder or self._server):
            hardware.check_present(choice.device_type)
            self._launch()
        if self._server and for_suites:
            # The reference's checkpoints then go with the server, even if pytest is killed.
            self._patch.setattr(tempfile, "tempdir", str(self._server.folder))
        if for_suites:
            # Nothing is compiled here, but torch's optimizers make this folder if it is missing.
            self._patch.setenv("TORCHINDUCTOR_CACHE_DIR", tempfile.gettempdir())
        with quick_imports():
            hardware.import_torch_alone()
            from spmd_conformance.engine.executors import InlineExecutor
            from spmd_conformance.plugin.items import Collection

        # These import triton, which would report its frozen objects as leaks when pytest ends.
        for name in _IMPORTED_BY_CASES:
            if self._server and not self._server.ready:  # This process would only wait.
                importlib.import_module(name)

        self._runner = (
            worker_executor(self._config, settings, self._server)
            if self._server
            else InlineExecutor(choice)
        )
        if choice.hardware:
            count = self._runner.count_devices()
            if settings.device_counts not in (None, (count,)):
                raise InputError(
                    f"this machine has {count} {choice.device_type} devices, and that number is "
                    "fixed: leave out --spmd-devices"
                )
            settings = dataclasses.replace(settings, device_counts=(count,))
        self._config.pluginmanager.register(Collection(settings, self._runner), "spmd-collection")
        if self._recorder:
            self._recorder.hosts = list(self._runner.hosts)
            self._recorder.introduce(self._runner.description.environment, settings.device_counts)

    def _close(self) -> None:
        self._patch.undo()
        try:
            if self._runner:
                self._runner.close()
        finally:
            if self._server:
                self._server.close()
