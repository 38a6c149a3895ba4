"""What a loaded backend says of itself. Importing this does not import torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.errors import InputError
from spmd_conformance.hosts.links import HostLost
from spmd_conformance.reports.schema import Environment
from spmd_conformance.workers.client import ServerLost


class BackendUnavailable(InputError):
    """No case can run, so the run stops."""


class Description(NamedTuple):
    environment: Environment
    processes: dict[int | None, int]
    """How many processes a worker has on one host, by that host's device count."""
    modes_share_workers: bool
    script_source: dict[str, str]
    rank_processes: dict[int | None, int]
    """The same as `processes`, for a worker that is started for collectives."""
    lacking: dict[str, str]
    """The features that are left out because the device lacks them, with the reasons."""
    spans_hosts: bool


def describe(choice: BackendChoice, service: Any) -> Description:
    """`service` is a fork server, or a backend service in this process."""
    with server_needed(choice):
        description = service.describe()
    if isinstance(description, str):
        raise BackendUnavailable(description)
    return description


@contextmanager
def server_needed(choice: BackendChoice) -> Iterator[None]:
    try:
        yield
    except ServerLost as lost:
        message = f"the process that imports backend {choice.name} is lost: {lost}"
        raise BackendUnavailable(message) from None
    except HostLost as lost:
        raise BackendUnavailable(str(lost)) from None
