"""Small models, and how they are trained."""

from typing import Literal

import torch
import torch.nn.functional as F

from spmd_conformance.cases.draw import MEDIUM
from spmd_conformance.programs.calls import one_call

Optimizer = Literal["sgd", "momentum", "adam"]


class Network(torch.nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, batch):
        return torch.tanh(batch @ self.first) @ self.second


class Mlp(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.weights = torch.nn.ParameterList(weights)

    def forward(self, batch):
        up, down = self.weights
        return F.gelu(batch @ up) @ down


class TransformerBlock(Mlp):
    def forward(self, batch):
        up, down, query, key, value, out = self.weights
        normed = F.layer_norm(batch, batch.shape[-1:], eps=0.1)
        scores = (normed @ query) @ (normed @ key).transpose(1, 2) / query.shape[1]
        batch = batch + scores.softmax(-1) @ (normed @ value) @ out / out.shape[0]
        normed = F.layer_norm(batch, batch.shape[-1:], eps=0.1)
        return batch + F.gelu(normed @ up) @ down / down.shape[0]


def optimizer_for(model, name):
    parameters = list(model.parameters())
    if name == "adam":
        # A large eps keeps rounding in near-zero gradients from becoming whole steps.
        return one_call(torch.optim.Adam, parameters, lr=0.1, eps=0.1, foreach=False)
    momentum = 0.5 if name == "momentum" else 0
    return one_call(torch.optim.SGD, parameters, lr=0.1, momentum=momentum, foreach=False)


def training_step(model, optimizer, batch):
    optimizer.zero_grad()
    output = model(batch)
    loss = (output * output).sum() / output.numel()
    loss.backward()
    optimizer.step()
    return loss.detach()


def train(spmd, model, optimizer, batch, steps):
    """Returns the last loss."""
    for _ in range(steps):
        loss = one_call(training_step, model, optimizer, batch)
        spmd.sync()
    return loss


def network_case(draw, name: Optimizer):
    """A batch and two weights, of which the first is split."""
    style = {"dtypes": [draw.dtype(["float32", "bfloat16"])], "fills": ["mixed"], "sizes": MEDIUM}
    even = not draw.feature("uneven", 4)
    style["mesh"] = draw.mesh_for_many_operations()
    first = draw.tensor(ranks=[2], split=True, even=even, **style)
    second = draw.tensor(shape=(first.shape[1], 2), spec=(None, None), **style)
    batch = draw.tensor(shape=(3, first.shape[0]), spec=(None, None), **style)
    return {
        "first": first,
        "second": second._replace(held=first.held),
        "batch": batch._replace(held=first.held),
        "name": name,
    }
