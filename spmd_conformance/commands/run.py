"""`run`: pytest on the bundled suites, from any folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from spmd_conformance.locations import SUITES


def run_suites(words: Sequence[str]) -> int:
    import pytest

    cache = Path(".pytest_cache", "spmd").absolute()
    return pytest.main([*suite_arguments(), f"--override-ini=cache_dir={cache}", *words])


def suite_arguments() -> list[str]:
    """Keeps out the configuration of the current folder, and of the folders above the suites."""
    return [
        f"--config-file={os.devnull}",
        f"--rootdir={SUITES}",
        "--noconftest",
        "--assert=plain",
        *("-p", "spmd_conformance.plugin"),
        *("-p", "spmd_conformance.commands.run_plugin"),
    ]
