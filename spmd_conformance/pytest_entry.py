"""Loaded into every pytest run, and idle without an --spmd option or `spmd_check`.

A checkout's conftest.py is not enough. pytest looks for it before it knows our options, so it
takes the file in `--spmd-deviations /elsewhere/mine.toml` for a test path, and looks there.
"""

import copy
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from spmd_conformance.fixture.check import SpmdCheck
    from spmd_conformance.plugin.items import Collection


@pytest.fixture(scope="session")
def _spmd_collection(pytestconfig: pytest.Config) -> "Collection":
    from spmd_conformance.plugin.session import on_demand

    return on_demand(pytestconfig)


@pytest.fixture
def spmd_check(_spmd_collection: "Collection", request: pytest.FixtureRequest) -> "SpmdCheck":
    """`spmd_check(function, *args)` compares a function or module, sharded and unsharded."""
    from spmd_conformance.fixture.check import SpmdCheck

    return SpmdCheck(_spmd_collection, request)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> None:
    if not any(str(argument).startswith("--spmd-") for argument in args):
        return
    early_config.pluginmanager.import_plugin("spmd_conformance.plugin")
    from spmd_conformance.locations import SUITES
    from spmd_conformance.plugin.undocumented import overwrite

    parsed = parser.parse_known_args(args, namespace=copy.copy(early_config.option))
    overwrite(early_config, "known_args_namespace.file_or_dir", parsed.file_or_dir)
    if not parsed.file_or_dir and SUITES.parent == early_config.invocation_params.dir.resolve():
        args.append(str(SUITES))  # The checkout's `testpaths` may have been missed too.
