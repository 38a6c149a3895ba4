"""Views share memory with their base, and a scalar reads the same in Python."""

from typing import Literal

import torch

from spmd_conformance.cases.draw import MEDIUM
from spmd_conformance.programs.check import conformance, each, named
from spmd_conformance.programs.demands import same_result, same_values
from spmd_conformance.programs.program import Program

from .steps import compiler

# Each gives two views of one shape. `half` is half the size of the dimension.
VIEWS = {
    "split": lambda x, dim, half: x.split(half, dim)[:2],
    "unbind": lambda x, dim, half: x.unbind(dim)[:2],
    "narrow": lambda x, dim, half: (x.narrow(dim, 0, half), x.narrow(dim, half, half)),
    "select": lambda x, dim, half: (x.select(dim, 0), x.select(dim, -1)),
    "step": lambda x, dim, half: [x.transpose(0, dim)[at : 2 * half : 2] for at in (0, 1)],
}
UPDATES = {
    "copy_": lambda view, factor: view.copy_(view * factor),
    "add_": lambda view, factor: view.add_(factor),
    "fill_": lambda view, factor: view.fill_(factor),
}


def small_integers(draw, **style):
    style = {"dtypes": ["float32", "int32"], "fills": ["small"], "split": True, **style}
    x = draw.tensor(mesh=draw.mesh(axes=[1, 2]), ranks=[2, 3], **style)
    return x._replace(held="plain" if draw.gspmd else "wrapper", memory="contiguous")


def viewed(draw, view: Literal[tuple(VIEWS)]):
    x = small_integers(draw, sizes=["small", "small", "around 8"])
    along_a_split = draw.one_in(3, "along a split")
    dim = x.parts.index((max if along_a_split else min)(x.parts))
    shape = [max(size, 2) if at == dim else size for at, size in enumerate(x.shape)]
    return {
        "x": x._replace(shape=tuple(shape)),
        "view": view,
        "dim": dim,
        "along_a_split": x.parts[dim] > 1,
        "update": draw.pick(list(UPDATES), "update"),
    }


def viewed_and_compiled(draw):
    return viewed(draw, draw.pick(["narrow", "select", None], "view")) | {
        "compiler": compiler(draw)
    }


@conformance("PROG-4", viewed, each(view=list(VIEWS)), cases=8, min_devices=2)
@conformance("PROG-4", viewed_and_compiled, named("compiled"), cases=6, min_devices=2)
def test_update_through_a_view(x, view, dim, along_a_split, update, compiler=None):
    """With no `view`, only the base is updated."""
    half = x.shape[dim] // 2

    def function(base):
        views = VIEWS[view](base, dim, half) if view else ()
        for at, part in enumerate(views):
            UPDATES[update](part, (3, -5)[at])
        base.mul_(2)
        return [part + 1 for part in (*views, base)]

    def body(spmd, base):
        *views, _ = (spmd.compile(function, compiler) if compiler else function)(base)
        return {"base": base, **{f"view {at}": part for at, part in enumerate(views)}}

    return Program({"base": x}, body, same_values("exact"), isolated=True)


REDUCED = {"sum": torch.sum, "max": torch.max, "last": lambda x: x[(-1,) * x.dim()]}


def reduced(draw):
    return {"x": small_integers(draw, sizes=MEDIUM), "by": draw.pick(list(REDUCED), "reduction")}


@conformance("PROG-5", reduced, cases=9, min_devices=2)
def test_scalar_in_python(x, by):
    def body(spmd, x):
        scalar = REDUCED[by](x.cumsum(0))
        return {
            "item": lambda: scalar.item(),
            "float": lambda: float(scalar),
        }

    return Program({"x": x}, body, same_result())
