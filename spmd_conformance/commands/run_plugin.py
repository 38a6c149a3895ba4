"""The pytest plugin that reads test names as relative to the suites, wherever they are."""

from pathlib import Path

import pytest

from spmd_conformance.locations import SUITES
from spmd_conformance.plugin.undocumented import overwrite


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if not config.option.help:
        # Only pytest knows which words are tests, and which are the values of options.
        config.args = [locate(word) for word in config.option.file_or_dir] or [str(SUITES)]


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Shows tests by the names that select them, not by the way from here to site-packages."""
    overwrite(session.config, "cwd_relative_nodeid", lambda nodeid: nodeid)
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    if terminal:
        overwrite(terminal, "startpath", SUITES)


def locate(word: str) -> str:
    file, colons, test = word.strip().partition("::")
    for base in (SUITES, SUITES.parent, Path.cwd()):
        path = (base / file).resolve()
        if path.is_relative_to(SUITES) and path.exists():
            return f"{path}{colons}{test}"
    names = ", ".join(path.name for path in sorted(SUITES.glob("test_*.py")))
    raise pytest.UsageError(f"{file!r} is not one of the suites: {names}")
