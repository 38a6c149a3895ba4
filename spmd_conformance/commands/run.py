"""`run`: pytest on the bundled suites, from any folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from spmd_conformance.locations import SUITES


def run_suites(words: Sequence[str]) -> int:
    import pytest

    return pytest.main([*suite_arguments(), *words])


def suite_arguments() -> list[str]:
    """Keeps out the configuration of the current folder, and writes nothing beside the suites."""
    return [
        f"--config-file={os.devnull}",
        f"--rootdir={SUITES}",
        f"--override-ini=cache_dir={Path('.pytest_cache', 'spmd').absolute()}",
        "--noconftest",
        "--assert=plain",
        *("-p", "spmd_conformance.plugin"),
        *("-p", "spmd_conformance.commands.run_plugin"),
    ]
