"""Draws tensors whose ranks hold the terms of a reduction."""

from spmd_conformance.cases.draw import FLOATS, LONG

REDUCTIONS = ("sum", "avg", "max", "min")


def pending_tensor(draw, op):
    dtypes = [*FLOATS, *["int64", "int32"] * (op != "avg")]
    x = draw.tensor(mesh=draw.mesh(axes=[1, 2, 2]), ranks=[1, 2], dtypes=dtypes, sizes=LONG)
    x = x._replace(fill=draw.pick(["small", "spread" if x.dtype in FLOATS else "large"], "fill"))
    return replicated_along_longest_axis(draw, x)._replace(reduction=op)


def replicated_along_longest_axis(draw, x):
    unused = x.mesh.shape.index(max(x.mesh.shape))
    axes = [[axis for axis in group if axis != unused] for group in x.mesh.axes_of(x.spec)]
    return x._replace(spec=draw.spell(x.mesh, axes), memory="contiguous")
