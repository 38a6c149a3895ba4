"""The steps of a chain. Each takes any shape, so that any step can follow any other.

A step gets the last result `t`, a dimension of it, and the chain's `Operands`. Thresholds differ
from step to step, so that no step leaves values on the kink of another.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F


class Operands(NamedTuple):
    x: torch.Tensor
    """The input of the chain."""
    scalar: torch.Tensor
    indices: torch.Tensor
    """Both are replicated."""
    move: Any
    """`move(t, dim)` splits `t` along `dim`, or replicates it for None."""


def gram(t, dim, _):
    rows = t.movedim(dim, 0)
    rows = rows if rows.dim() == 2 else rows.unsqueeze(1) if rows.dim() == 1 else rows.sum(-1)
    return rows.t() @ rows.sum(1, keepdim=True).sin()


REDUCTIONS = {
    "sum": lambda t, dim, _: t.sum(dim),
    "mean": lambda t, dim, _: t.mean(dim),
    "amax": lambda t, dim, _: t.amax(dim),
    "amin": lambda t, dim, _: t.amin(dim),
    "norm": lambda t, dim, _: torch.linalg.vector_norm(t, dim=dim),
    "total": lambda t, dim, _: t.sum(),
}

ELEMENTWISE = {
    "add-number": lambda t, dim, _: t + 3,
    "subtract-from-number": lambda t, dim, _: 2 - t,
    "scale": lambda t, dim, _: t * -1.5,
    "divide": lambda t, dim, _: t / -4,
    "negate": lambda t, dim, _: -t,
    "abs": lambda t, dim, _: t.abs(),
    "square": lambda t, dim, _: t * t,
    "sin": lambda t, dim, _: t.sin(),
    "relu": lambda t, dim, _: t.relu(),
    "where": lambda t, dim, _: torch.where(t > 0.2137, t, t * 0.5),
    "add-replicated": lambda t, dim, given: t + given.scalar,
    "multiply-replicated": lambda t, dim, given: t * given.scalar,
    "divide-replicated": lambda t, dim, given: t / given.scalar,
    "maximum-replicated": lambda t, dim, given: torch.maximum(t, given.scalar * 0.3137),
    "add-pending": lambda t, dim, given: t + given.x.sum(),
    "subtract-pending": lambda t, dim, given: t - given.x.amax([*range(given.x.dim())]) * 2,
    "multiply-pending": lambda t, dim, given: t * given.x.mean(),
    "clone": lambda t, dim, _: t.clone(),
    "copy_": lambda t, dim, _: torch.zeros_like(t).copy_(t),
    "add_": lambda t, dim, _: t.clone().add_(0.75),
    "mul_": lambda t, dim, given: t.clone().mul_(given.scalar),
    "clamp_": lambda t, dim, _: t.clone().clamp_(max=0.4137),
    "ones_like": lambda t, dim, _: torch.ones_like(t) + t,
    "squeeze": lambda t, dim, _: t.squeeze(),
    "unsqueeze": lambda t, dim, _: t.unsqueeze(dim),
    "expand": lambda t, dim, _: t.expand(2, *t.shape),
    "stack": lambda t, dim, _: torch.stack([t, t * 2], dim),
    "replicate": lambda t, dim, given: given.move(t, None),
}

OF_A_DIMENSION = {
    "product": gram,
    "lookup": lambda t, dim, given: t.index_select(dim, given.indices % t.shape[dim]),
    "index": lambda t, dim, given: t[(slice(None),) * dim + (given.indices % t.shape[dim],)],
    "variance": lambda t, dim, _: t.var(dim, correction=0),
    "softmax": lambda t, dim, _: t.softmax(dim),
    "cumsum": lambda t, dim, _: t.cumsum(dim),
    "transpose": lambda t, dim, _: t.transpose(dim, dim - 1),
    "flatten": lambda t, dim, _: t.flatten(),
    "select": lambda t, dim, _: t.select(dim, -1),
    "slice": lambda t, dim, _: t.narrow(dim, t.shape[dim] // 2, (t.shape[dim] + 1) // 2),
    "cat": lambda t, dim, _: torch.cat([t, t * 2], dim),
    "pad": lambda t, dim, _: F.pad(t, (1, 0), value=1.25),
    "split": lambda t, dim, given: given.move(t, dim),
}

# Later in a chain, these could meet zeros and ties that only rounding tells apart.
SECOND_ONLY = {
    "divide-into": lambda t, dim, given: given.scalar / t,
    "argmax": lambda t, dim, _: t.argmax(),
}

STEPS = ELEMENTWISE | REDUCTIONS | OF_A_DIMENSION | SECOND_ONLY


def follow(chain, given):
    """The result of each step."""
    t, results = given.x, []
    for name, number in chain:
        if name in OF_A_DIMENSION and not t.dim():
            t = t.unsqueeze(0)
        t = STEPS[name](t, number % max(t.dim(), 1), given)
        results.append(t)
    return results
