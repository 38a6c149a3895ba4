"""The pytest plugin. It is loaded by name only, so other projects' runs never see it."""

from collections.abc import Generator
from pathlib import Path

import pytest

from spmd_conformance.errors import InputError
from spmd_conformance.hosts.links import host_count
from spmd_conformance.locations import SUITES
from spmd_conformance.plugin.options import add_options, device_type_of
from spmd_conformance.spec.requirements import AREAS

# With its backend's processes, on 1, 2, 4 and 8 devices.
_BYTES_PER_WORKER = 4 << 30


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.getgroup("spmd", "SPMD conformance"))


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """On several hosts, the first comes here again once they have met, and runs the tests."""
    option = config.option
    idle = option.help or option.version or option.markers or hasattr(config, "workerinput")
    if idle or host_count() > 1 or not _is_conformance_run(config):
        return None
    from spmd_conformance.commands.together import on_all_hosts
    from spmd_conformance.hosts.place import find_place

    def run_tests() -> int:
        try:
            return config.hook.pytest_cmdline_main(config=config)
        except pytest.UsageError as error:
            raise InputError("\n".join(error.args)) from None

    try:
        place = find_place(device_type_of(option.spmd_device_type, option.markexpr))
        if place is None:
            return None
        words = config.invocation_params.args
        return on_all_hosts(run_tests, place, words, pytest.ExitCode.USAGE_ERROR)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Generator[None, int, int]:
    """`-n auto` takes a worker for each core, as far as memory allows."""
    cores = yield
    if not _is_conformance_run(config):
        return cores
    import psutil

    return max(1, min(cores, psutil.virtual_memory().available // _BYTES_PER_WORKER))


def pytest_configure(config: pytest.Config) -> None:
    for marker in (
        "cpu: runs on devices emulated on the CPU",
        "tpu: runs on the chips of a TPU slice; left out unless selected",
        "devices(count): runs on this many devices",
        *(f"{area}: checks the {area} requirements" for area in AREAS),
    ):
        config.addinivalue_line("markers", marker)
    if config.option.help or config.option.markers or not _is_conformance_run(config):
        return
    from spmd_conformance.plugin.progress import ProgressLines
    from spmd_conformance.plugin.session import begin

    try:
        begin(config)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(ProgressLines(config))


def _is_conformance_run(config: pytest.Config) -> bool:
    """False for the product's own tests, which share a checkout with the suites."""
    if hasattr(config, "workerinput"):
        return "spmd_settings" in config.workerinput
    if config.pluginmanager.has_plugin("spmd_conformance.commands.run_plugin"):
        return True  # It names the suites only later, when the hosts should have met.
    typed = any(str(word).startswith("--spmd-") for word in config.invocation_params.args)
    if typed or config.option.spmd_backend is not None or config.option.pyargs:
        return True
    paths = [
        Path(config.invocation_params.dir, a.partition("::")[0]).resolve() for a in config.args
    ]
    folders = [SUITES]
    if (config.rootpath / "spmd_conformance").is_dir():
        # In a checkout, the package that pytest loaded may still be an installed copy.
        folders.append(config.rootpath.resolve() / "suites")
    return any(p.is_relative_to(f) or f.is_relative_to(p) for p in paths for f in folders)
