"""The one way to set a part of pytest that it does not document."""

import operator

import pytest


def overwrite(owner: object, path: str, value: object) -> None:
    """A plain assignment would go on succeeding, to no effect, if pytest renamed the attribute."""
    try:
        operator.attrgetter(path)(owner)
    except AttributeError:
        raise pytest.UsageError(
            f"spmd-conformance needs {type(owner).__name__}.{path}, which pytest "
            f"{pytest.__version__} does not have. Install pytest 8.4 to 9.2, and report this."
        ) from None
    parent, _, name = path.rpartition(".")
    setattr(operator.attrgetter(parent)(owner) if parent else owner, name, value)
