"""Loaded into every pytest run, and idle unless the command line has an --spmd option.

A checkout's conftest.py is not enough. pytest looks for it before it knows our options, so it
takes the file in `--spmd-deviations /elsewhere/mine.toml` for a test path, and looks there.
"""

import copy

import pytest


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
