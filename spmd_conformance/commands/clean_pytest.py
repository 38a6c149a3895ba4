"""Runs pytest in a process that nothing in the user's environment can configure."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Sequence

from spmd_conformance.hosts.links import link_descriptors

# PYTHONOPTIMIZE removes the assertion that compares a snapshot.
_DROPPED = ("PYTEST_", "HYPOTHESIS_", "EXPECTTEST_", "PYTHONOPTIMIZE", "PYTHONSAFEPATH")
_SECONDS_TO_TIDY_UP = 3

# `-c` puts the current folder first on the path. The parent's first entry replaces it.
_BOOTSTRAP = f"import sys; sys.path[0] = sys.argv.pop(1); import {__name__} as m; m.child()"


def run_pytest(words: Sequence[str]) -> int:
    variables = {name: text for name, text in os.environ.items() if not name.startswith(_DROPPED)}
    process = subprocess.Popen(
        [sys.executable, "-c", _BOOTSTRAP, sys.path[0], *words],
        stdin=subprocess.PIPE,
        pass_fds=link_descriptors(),
        env={**variables, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )
    with process:  # Leaving the block closes the pipe, which ends the child.
        try:
            process.wait()
        except KeyboardInterrupt:  # A terminal sends it to the child too, which then tidies up.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_TIDY_UP)
    return process.returncode


def child() -> None:
    threading.Thread(target=_end_with_parent, args=[os.dup(0)], daemon=True).start()
    import pytest

    sys.exit(pytest.main(sys.argv[1:]))


def _end_with_parent(pipe: int) -> None:
    """Else a killed `certify` would leave a run that holds the chips and writes the journal."""
    os.read(pipe, 1)
    os._exit(1)
