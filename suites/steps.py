"""Steps that bodies share."""

import torch

from spmd_conformance.cases.types import TensorCase
from spmd_conformance.programs.inputs import place


def weighted_sum(spmd, tensor, like, salt=0, fill="small", shape=None):
    """A loss whose gradient differs from element to element. `like` gives the mesh."""
    shape = tuple(tensor.shape) if shape is None else shape
    weights = TensorCase(shape, like.dtype, fill=fill, salt=like.salt + salt + 1)
    if like.held == "wrapper":  # Operators take wrappers or plain tensors, not always a mix.
        weights = weights._replace(mesh=like.mesh, spec=(None,) * tensor.dim())
    return (tensor * place(spmd, weights)).sum()


def update(tensor, how):
    """Changes a tensor in place."""
    with torch.no_grad():
        if how == "zero":
            tensor.zero_()
        elif tensor.dtype == torch.bool:
            tensor.logical_not_()
        else:
            tensor.add_(3)


def compiler(draw):
    """Inductor takes seconds for each case, so only a deep run draws it."""
    others = ["eager-mode"] if draw.gspmd else ["default", "default", "inductor"] * draw.deep
    return draw.pick(["default", *others], "compiler")
