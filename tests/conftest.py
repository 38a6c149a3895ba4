"""Fixtures for the product's own tests."""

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
