"""Loads a backend, here or in a fork server. Importing this does not import torch."""

from functools import partial
from typing import Any

from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.workers.client import Server


def load(choice: BackendChoice) -> Any:
    from spmd_conformance.engine.service import BackendService

    return BackendService(choice)


def launch(choice: BackendChoice, patience: float) -> Server:
    return Server.launch(partial(load, choice), patience)
