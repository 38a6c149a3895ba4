"""Steps that programs share."""

import torch

from spmd_conformance.cases.types import TensorCase
from spmd_conformance.cases.values import values


def on_device(spmd, case):
    """The case's values on the device, not annotated yet."""
    if not case.pending:
        return spmd.to_device(values(case))
    dims = list(range(len(case.shape)))
    return spmd.to_device(values(case).flip(dims)).flip(dims)


def annotate(spmd, tensor, case):
    """Returns what the case says that the user holds afterwards."""
    if case.mesh is None:
        return tensor
    wrapper = spmd.shard(tensor, case.mesh, case.spec)
    return wrapper if case.held == "wrapper" else tensor


def place(spmd, case):
    return annotate(spmd, on_device(spmd, case), case)


def leaf(spmd, case):
    """A tensor whose `grad` a backward pass fills."""
    return place(spmd, case).requires_grad_()


def parameter(spmd, case):
    if case.held == "wrapper":
        return torch.nn.Parameter(place(spmd, case))
    return annotate(spmd, torch.nn.Parameter(on_device(spmd, case)), case)


def weighted_sum(spmd, tensor, like, salt=0, fill="small"):
    """A loss whose gradient differs from element to element. `like` gives the mesh."""
    weights = TensorCase(tuple(tensor.shape), like.dtype, fill=fill, salt=like.salt + salt + 1)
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


class Network(torch.nn.Module):
    def __init__(self, spmd, first, second):
        super().__init__()
        self.first = parameter(spmd, first)
        self.second = parameter(spmd, second)

    def forward(self, batch):
        return torch.tanh(batch @ self.first) @ self.second


def optimizer_for(model, name):
    if name == "adam":
        # A large eps keeps rounding in near-zero gradients from becoming whole steps.
        return torch.optim.Adam(model.parameters(), lr=0.1, eps=0.1, foreach=False)
    momentum = 0.5 if name == "momentum" else 0
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=momentum, foreach=False)


def train(spmd, model, optimizer, batch, steps):
    """Returns the last loss."""
    for _ in range(steps):
        optimizer.zero_grad()
        output = model(batch)
        loss = (output * output).sum() / output.numel()
        loss.backward()
        optimizer.step()
        spmd.sync()
    return loss.detach()


def network_cases(draw):
    """A batch and two weights, of which the first is split."""
    style = {"dtypes": ["float32"], "fills": ["mixed"]}
    even = not draw.one_in(4)
    style["mesh"] = draw.mesh_for_many_operations()
    first = draw.tensor(ranks=[2], split=True, even=even, **style)
    second = draw.tensor(shape=(first.shape[1], 2), spec=(None, None), **style)
    batch = draw.tensor(shape=(3, first.shape[0]), spec=(None, None), **style)
    return {
        "first": first,
        "second": second._replace(held=first.held),
        "batch": batch._replace(held=first.held),
    }
