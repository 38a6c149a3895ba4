"""Scan as a Python loop, with the layouts of its inputs carried to its outputs."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from spmd_conformance.reference.mesh import Sharding
from spmd_conformance.reference.tensor import ShardedTensor, redistribute


def scan(body: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any) -> tuple[Any, Any]:
    """Folds `body(carry, x) -> (carry, y)` over the first dimension of `xs`; all are pytrees.

    The final carry is laid out like `init`, the stacked `ys` like each `y` behind an unsplit
    first dimension, and gradients like their inputs.
    """
    for leaf in tree_leaves((init, xs)):
        if not isinstance(leaf, ShardedTensor):
            raise TypeError(f"scan takes sharded tensors, not a {type(leaf).__name__}: use shard()")
    lengths = {len(leaf) for leaf in tree_leaves(xs)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"the leaves of xs need one non-zero length, not {sorted(lengths)}")
    carry, own_xs = tree_map(lambda leaf: redistribute(leaf, leaf.sharding), (init, xs))
    ys = []
    for step in range(lengths.pop()):
        carry, y = body(carry, tree_map(lambda leaf, step=step: _row(leaf, step), own_xs))
        ys.append(y)
    carry = tree_map(lambda final, first: redistribute(final, first.sharding), carry, init)
    return carry, tree_map(_stack, *ys)


def scan_layers(layers: Iterable[torch.nn.Module], value: torch.Tensor) -> torch.Tensor:
    for layer in layers:
        value = layer(value)
    return value


def _row(xs: ShardedTensor, step: int) -> ShardedTensor:
    row: Any = xs[step]
    return redistribute(row, Sharding(xs.sharding.mesh, xs.sharding.axes[1:]))


def _stack(*rows: Any) -> ShardedTensor | None:
    if rows[0] is None:
        return None
    stacked: Any = torch.stack(rows)
    return redistribute(stacked, Sharding(rows[0].sharding.mesh, ((), *rows[0].sharding.axes)))
