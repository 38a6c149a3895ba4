"""Lets torch_xla's scan take the wrappers that `mark_sharding` returns."""

from collections.abc import Callable
from typing import Any

from torch.utils._pytree import tree_map
from torch_xla.experimental import scan

from spmd_conformance.patches.wrapper import unwrap


def install() -> None:
    # `scan` itself may already be imported by name, so the two steps that it calls are wrapped.
    scan.value_and_grad_partitioned = _unwrapping(scan.value_and_grad_partitioned)
    scan.Scan.apply = _unwrapping(scan.Scan.apply)


def _unwrapping(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*tree_map(unwrap, args), **kwargs)
