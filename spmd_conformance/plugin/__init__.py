"""The pytest plugin. It is loaded by name only, so other projects' runs never see it."""

from pathlib import Path

import pytest

from spmd_conformance.errors import InputError
from spmd_conformance.locations import SUITES
from spmd_conformance.plugin.options import add_options
from spmd_conformance.spec.requirements import AREAS


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.getgroup("spmd", "SPMD conformance"))


def pytest_configure(config: pytest.Config) -> None:
    for marker in (
        "cpu: runs on devices emulated on the CPU",
        "tpu: runs on the chips of a TPU host; left out unless selected",
        "devices(count): runs on this many devices",
        *(f"{area}: checks the {area} requirements" for area in AREAS),
    ):
        config.addinivalue_line("markers", marker)
    if config.option.help or config.option.markers or not _is_conformance_run(config):
        return
    from spmd_conformance.plugin.session import begin

    try:
        begin(config)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def _is_conformance_run(config: pytest.Config) -> bool:
    """False for the product's own tests, which share a checkout with the suites."""
    if hasattr(config, "workerinput"):
        return "spmd_settings" in config.workerinput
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
