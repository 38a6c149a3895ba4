"""Lets `pytest --spmd-report /elsewhere/old.json` find a checkout's conftest.py.

pytest looks for conftest files before it knows their options. It takes a value that names an
existing file for a test path, and then looks beside that file only.

Every pytest run loads this as an entry point. It is installed as a top-level module and imports
nothing of ours, so that a checkout's own copy of the package is still the one that runs.
"""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    here = early_config.invocation_params.dir
    if any(arg.startswith("--spmd-") for arg in args) and (here / "spmd_conformance").is_dir():
        early_config.known_args_namespace.file_or_dir.append(str(here))
