"""What torch finds as `torch.strict`. Each process is bound to one chip, which it calls 0."""

import os
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace

import torch

DEVICE = "strict"
RENDEZVOUS_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")

_owner: int | None = None


def start() -> None:
    """Called by all that touches the chip."""
    global _owner
    if _owner is None:
        if missing := [name for name in RENDEZVOUS_VARIABLES if name not in os.environ]:
            raise RuntimeError(f"the strict runtime needs {', '.join(missing)}: use torchrun")
        _owner = os.getpid()
    if _is_in_bad_fork():
        raise RuntimeError("the strict runtime was started before this process was forked")


def device_count() -> int:
    """The host's chips, until this process has taken one."""
    return 1 if is_initialized() else int(os.environ.get("STRICT_CHIPS", "4"))


def current_device() -> int:
    return 0


def set_device(index: int) -> None:
    start()
    if index != 0:
        raise ValueError(f"this process sees only device 0, not {index}")


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return _owner is not None


def _is_in_bad_fork() -> bool:
    return _owner not in (None, os.getpid())


def current_stream(device: object = None) -> SimpleNamespace:
    start()
    return SimpleNamespace(synchronize=synchronize)


def stream(chosen: object) -> AbstractContextManager[None]:
    return nullcontext()


def synchronize(device: object = None) -> None:
    """Every operator has finished when it returns."""


def get_amp_supported_dtype() -> list[torch.dtype]:
    """Activation checkpointing asks for these."""
    return [torch.bfloat16, torch.float16]


def manual_seed_all(seed: int) -> None:
    """The chip draws from the CPU's generator, which torch seeds itself."""


def get_rng_state(device: object = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(state: torch.Tensor, device: object = None) -> None:
    torch.set_rng_state(state)
