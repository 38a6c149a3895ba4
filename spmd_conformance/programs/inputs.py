"""The inputs of a program, and how they get onto a backend."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from spmd_conformance.backends.protocol import Backend
from spmd_conformance.cases.types import MeshCase, TensorCase
from spmd_conformance.cases.values import as_view, values
from spmd_conformance.programs.calls import one_call
from spmd_conformance.reference import Mesh
from spmd_conformance.spec.profiles import DTENSOR


class InRole(NamedTuple):
    case: TensorCase
    role: Literal["leaf", "parameter", "host"]


class ByRank(NamedTuple):
    """For collectives: `make(rank)` gives that rank's host tensor, or a list of them."""

    make: Callable[[int], Any]
    like: TensorCase | None = None
    """On the device, each has the kind of memory of this case."""


def leaf(case: TensorCase) -> InRole:
    """A tensor whose `grad` a backward pass fills."""
    return InRole(case, "leaf")


def parameter(case: TensorCase) -> InRole:
    return InRole(case, "parameter")


def on_host(case: TensorCase) -> InRole:
    return InRole(case, "host")


def unannotated(case: TensorCase) -> TensorCase:
    """The same values on the device, with no layout."""
    return case._replace(mesh=None, spec=(), held="plain")


def place(spmd: Any, given: Any) -> Any:
    """`spmd` is a backend, or one of its ranks. Lists and dicts are placed member by member."""
    match given:
        case TensorCase(mesh=MeshCase() as mesh) if given.reduction or given.split_factor > 1:
            return spmd.from_local(_tiles(given, mesh), mesh, given.placements, given.shape)
        case TensorCase():
            return annotate(spmd, _on_device(spmd, given), given)
        case InRole(case, "host"):
            return values(case)
        case InRole(case, "leaf"):
            return place(spmd, case).requires_grad_()
        case InRole(case, "parameter") if case.held == "wrapper":
            return one_call(torch.nn.Parameter, place(spmd, case))
        case InRole(case, "parameter"):
            return annotate(spmd, one_call(torch.nn.Parameter, _on_device(spmd, case)), case)
        case ByRank(make, TensorCase() as like):
            return tree_map(lambda host: as_view(like, host, spmd.to_device), make(spmd.index))
        case ByRank(make):
            return place(spmd, make(spmd.index))
        case Tensor():
            return spmd.to_device(given)
        case list():
            return [place(spmd, member) for member in given]
        case dict():
            return {name: place(spmd, member) for name, member in given.items()}
    raise TypeError(f"{given!r} is no input of a program")


def annotate(spmd: Backend, tensor: Tensor, case: TensorCase) -> Tensor:
    """Returns what the case says that the user holds afterwards."""
    if case.mesh is None:
        return tensor
    wrapper = spmd.shard(tensor, case.mesh, case.spec)
    return wrapper if case.held == "wrapper" else tensor


def _on_device(spmd: Backend, case: TensorCase) -> Tensor:
    if spmd.profile == DTENSOR:
        return as_view(case, values(case), spmd.to_device)
    if not case.pending:  # A view on a lazy device would be pending, so this one is on the host.
        return spmd.to_device(as_view(case, values(case), lambda host: host))
    dims = list(range(len(case.shape)))
    return as_view(case, values(case).flip(dims), spmd.to_device).flip(dims)


def _tiles(case: TensorCase, mesh: MeshCase) -> list[Tensor]:
    """What each rank holds. The holders of one tile get different terms of a reduction."""
    sharding = Mesh(mesh.devices, mesh.shape, profile=DTENSOR).placed(case.placements, case.shape)
    term = {d: number for group in sharding.holders.values() for number, d in enumerate(group)}
    return [
        values(case.other_values(term[d] * bool(case.reduction)))[sharding.index(d, case.shape)]
        for d in range(len(mesh.devices))
    ]
