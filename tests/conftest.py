"""Fixtures for the product's own tests."""

import contextlib
import functools
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def scratch():
    """A folder whose path is short enough to hold a socket, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory(prefix="t") as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def _scripted_servers(tmp_path_factory):
    """Each kind is launched on first use, since that costs an import of torch."""
    from scripted import choice_of, write_script
    from support import serving

    with contextlib.ExitStack() as stack:

        @functools.cache
        def launched(kind):
            script = write_script(tmp_path_factory.mktemp(kind) / "script")
            server = stack.enter_context(serving(choice_of(script, kind)))
            server.describe()
            return script, server

        yield launched


@pytest.fixture
def scripted(_scripted_servers):
    """Makes a CheckRunner of a backend that misbehaves as `scripted.write_script` describes."""
    from scripted import choice_of, write_script

    from spmd_conformance.deviations.selection import Selection
    from spmd_conformance.engine.check_runner import CheckRunner
    from spmd_conformance.engine.executors import WorkerExecutor
    from spmd_conformance.workers.client import Server

    def checks(*fault, kind="Scripted", timeout=60, patience=60, when="always", **settings):
        script, server = _scripted_servers(kind)
        for mark in script.parent.glob("misbehaved.*"):
            mark.unlink()
        choice = choice_of(write_script(script, *fault, when=when), kind)
        runner = WorkerExecutor(choice, Server(server.folder, patience), timeout)
        stack.callback(runner.close)
        if isinstance(settings.get("deviations"), list):
            settings["deviations"] = Selection(assumed=settings["deviations"])
        made = CheckRunner(choice, runner, **{"depth": "quick", "shrink_seconds": 0, **settings})
        made.script, made.server = script, server
        return made

    with contextlib.ExitStack() as stack:
        yield checks


@pytest.fixture
def script_folders(tmp_path, monkeypatch):
    """For tests that run scripts, which leave their temporary folders behind."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
