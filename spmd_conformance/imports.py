"""Makes heavy imports cheaper."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """Imports make no garbage worth finding, and frozen objects stay shared after a fork."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
