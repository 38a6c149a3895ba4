"""Which part of a tensor each device holds."""

import itertools
from typing import Literal

from spmd_conformance.cases.draw import DTYPES, LONG, MEMORY, SMALL
from spmd_conformance.cases.types import MeshCase
from spmd_conformance.programs.check import conformance, each
from spmd_conformance.programs.demands import (
    raises,
    same_layout,
    same_on_host,
    same_result,
    same_values,
)
from spmd_conformance.programs.inputs import annotate, on_host, unannotated
from spmd_conformance.programs.program import Program
from spmd_conformance.spec.profiles import DTENSOR

from .pending import REDUCTIONS, pending_tensor
from .steps import update

ALL_RANKS = (1, 2, 2, 3, 3, 4, 5, 0)
CORNERS = (
    "size-1-axes",
    "reversed-devices",
    "five-dimensions",
    "zero-size",
    "long",
    "channels-last",
)
TILES = ("short", "empty", "short-then-empty")
MESH_FLAWS = ("too-few-devices", "too-many-devices", "shape-of-another-size", "repeated-id")
MESH_FLAWS += ("id-too-large", "repeated-name", "too-few-names", "negative-id")
SPEC_FLAWS = ("too-short", "too-long", "unknown-name", "index-too-large", "negative-index")
SPEC_FLAWS += ("axis-twice", "nested-tuple")


def only_placed(x):
    return Program({"x": x}, lambda spmd, x: {"x": x}, same_layout())


def any_tensor(draw):
    return {"x": draw.tensor(ranks=ALL_RANKS, memory=MEMORY)}


def of_dtype(draw, dtype: Literal[DTYPES]):
    return {"x": draw.tensor(ranks=[1, 2, 3], dtypes=[dtype], split=True)}


def in_a_corner(draw, corner: Literal[CORNERS]):
    mesh = draw.mesh(axes=[4] if corner == "size-1-axes" else ())
    if corner == "reversed-devices":
        mesh = mesh._replace(devices=tuple(reversed(range(draw.devices))))
    rank = draw.pick({"five-dimensions": [5], "channels-last": [4, 5]}.get(corner, [1, 2, 3]))
    x = draw.tensor(mesh=mesh, ranks=[rank], split=True, sizes=SMALL)
    if corner == "zero-size":
        empty = draw.integer(0, rank - 1)
        x = x._replace(shape=tuple(0 if dim == empty else n for dim, n in enumerate(x.shape)))
    elif corner == "channels-last":
        x = x._replace(memory=corner)
    elif corner == "long":
        x = x._replace(shape=(x.shape[0] + draw.integer(128, 300) * x.parts[0], *x.shape[1:]))
    return {"x": x}


@conformance("LAYOUT-1", any_tensor, cases=400)
@conformance("LAYOUT-1", in_a_corner, each(corner=CORNERS), cases=12)
@conformance("LAYOUT-1", of_dtype, each(dtype=DTYPES), cases=12)
def test_each_device_holds_its_tile(x):
    return only_placed(x)


def placed_twice(draw):
    return {"x": draw.tensor(fills=["distinct", "subnormal"], sizes=LONG, split=True)}


@conformance("LAYOUT-1", placed_twice, cases=16)
def test_host_tensor_that_is_used_again(x):
    """As a loader does, which fills one buffer with batch after batch."""

    def body(spmd, buffer, later):
        first = annotate(spmd, spmd.to_device(buffer), x)
        spmd.sync()
        buffer.copy_(later)
        return {"first": first, "second": annotate(spmd, spmd.to_device(buffer), x)}

    return Program({"buffer": on_host(x), "later": on_host(x.other_values())}, body, same_layout())


def partly_replicated(draw):
    mesh = draw.mesh(axes=[2, 3, 4])
    unused = draw.pick([axis for axis, size in enumerate(mesh.shape) if size > 1] or [0])
    axes = mesh.axes_of(draw.spec(mesh, draw.pick([1, 2, 3]), split=True))
    spec = draw.spell(mesh, [[axis for axis in group if axis != unused] for group in axes])
    return {"x": draw.tensor(mesh=mesh, spec=spec)}


@conformance("LAYOUT-3", partly_replicated, cases=160)
def test_unused_axes_replicate(x):
    return only_placed(x)


def uneven(draw, tiles: Literal[TILES]):
    x = draw.tensor(split=True, sizes=SMALL, ranks=(1, 2, 2, 3))
    sizes = {
        "short": lambda parts: parts * draw.pick([2, 3, 2, 3, 9, 129, 1025], "tile") - 1,
        "empty": lambda parts: draw.integer(1, max(parts - 1, 1)),
        "short-then-empty": lambda parts: parts + 1,
    }
    # Only one dimension may be long.
    first = x.parts.index(max(x.parts))
    shape = [
        sizes[tiles](n) if dim == first or tiles != "short" else 2 * n - 1
        for dim, n in enumerate(x.parts)
    ]
    return {"x": x._replace(shape=tuple(shape))}


@conformance("LAYOUT-4", uneven, each(tiles=TILES), cases=60)
def test_late_tiles_are_short_or_empty(x):
    return only_placed(x)


@conformance("LAYOUT-5", lambda draw: {"x": draw.tensor(ranks=[0])}, cases=24)
def test_scalar_is_replicated(x):
    return only_placed(x)


def tuple_axes(draw):
    mesh = draw.mesh(axes=[2, 3, 3, 4])
    axes = sorted(draw.shuffled(range(len(mesh.shape)))[: draw.integer(2, min(len(mesh.shape), 3))])
    dimensions = draw.shuffled([axes, []])
    return {"x": draw.tensor(mesh=mesh, spec=draw.spell(mesh, dimensions))}


@conformance("LAYOUT-2", tuple_axes, cases=40)
def test_tuple_axes_in_every_order(x, profile):
    axes = next(entry for entry in x.spec if entry)
    # DTensor's placements can only nest axes in mesh order.
    orders = itertools.permutations(axes) if profile == "gspmd" else [axes]
    tensors = {f"order {o}": x._replace(spec=tuple(e and o for e in x.spec)) for o in orders}
    return Program(tensors, lambda spmd, **tensors: tensors, same_layout())


@conformance("LAYOUT-6", any_tensor, cases=30)
def test_moving_to_the_host_gives_the_whole_value(x):
    def body(spmd, x):
        return {"host": spmd.to_host(x), "x": x}

    return Program({"x": x}, body, {"host": same_on_host(), "x": same_layout()})


@conformance("LAYOUT-6", lambda draw: {"x": draw.tensor()._replace(pending=draw.gspmd)}, cases=8)
def test_moving_a_pending_result_to_the_host(x):
    return Program({"x": x}, lambda spmd, x: {"host": spmd.to_host(x.clone())}, same_on_host())


@conformance("LAYOUT-6", lambda draw: {"x": draw.tensor(fills=["distinct"])}, cases=10)
def test_transfers_carry_the_values_of_their_moment(x):
    def body(spmd, host):
        tensor = annotate(spmd, spmd.to_device(host), x)
        update(host, "zero")
        spmd.to_host(tensor)
        update(tensor, "add")
        return {"host": spmd.to_host(tensor)}

    return Program({"host": on_host(x)}, body, same_on_host("exact"))


def invalid_mesh(draw, flaw: Literal[MESH_FLAWS]):
    x = draw.tensor(mesh=draw.mesh(axes=[2, 3]), ranks=[2], split=True, sizes=SMALL)
    shape, _, devices = x.mesh
    count, names = draw.devices, ("x", "y", "z")[: len(shape)]
    others = [device for device in devices if device != count - 1]
    bad = {
        "too-few-devices": MeshCase((count - 1, 1), None, tuple(range(count - 1))),
        "too-many-devices": MeshCase((count + 1, 1), None, tuple(range(count + 1))),
        "shape-of-another-size": MeshCase((*shape, 2), None, devices),
        "repeated-id": MeshCase(shape, None, (*others, 0)),
        "id-too-large": MeshCase(shape, None, (*others, count)),
        "negative-id": MeshCase(shape, None, (*others, -1)),
        "repeated-name": MeshCase(shape, ("x",) * len(shape), devices),
        "too-few-names": MeshCase(shape, names[1:], devices),
    }
    return {"x": x, "mesh": bad[flaw], "spec": draw.pick([(0, 1), (1, None), (None, None)])}


def invalid_spec(draw, flaw: Literal[SPEC_FLAWS]):
    mesh = draw.mesh(axes=[2, 3])
    mesh = mesh._replace(names=("x", "y", "z")[: len(mesh.shape)])
    bad = {
        "too-short": [("x",), ()],
        "too-long": [("x", None, None), (None, None, "y")],
        "unknown-name": [("q", None), (None, ("x", "q"))],
        "index-too-large": [(len(mesh.shape), None), (None, (0, 7))],
        "negative-index": [(-1, None), (0, -1)],
        "axis-twice": [("x", "x"), (0, "x"), (("y", "y"), None), (("x", "y"), 1)],
        "nested-tuple": [((("x",), "y"), None)],
    }
    x = draw.tensor(mesh=mesh, ranks=[2], sizes=SMALL)
    return {"x": x, "mesh": mesh, "spec": draw.pick(bad[flaw])}


@conformance("LAYOUT-7", invalid_mesh, each(flaw=MESH_FLAWS[:-1]), cases=6, min_devices=2)
@conformance("LAYOUT-17", invalid_mesh, each(flaw="negative-id"), cases=6, min_devices=2)
@conformance("LAYOUT-8", invalid_spec, each(flaw=SPEC_FLAWS), cases=10)
def test_invalid_input_is_refused(x, mesh, spec):
    def body(spmd, tensor, valid):
        return {"refused": lambda: spmd.shard(tensor, mesh, spec), "valid afterwards": valid}

    # Without the second, a backend that refuses everything would pass.
    demands = {"refused": raises(), "valid afterwards": same_layout()}
    return Program({"tensor": unannotated(x), "valid": x}, body, demands)


@conformance("LAYOUT-9", lambda draw: {"x": draw.tensor()._replace(pending=True)}, cases=14)
def test_pending_result_takes_its_annotation(x):
    return only_placed(x)


def two_layouts(draw):
    x = draw.tensor(split=True)
    return {"x": x, "then": draw.beside(x)}


@conformance("LAYOUT-10", two_layouts, cases=10)
def test_cleared_tensor_can_be_sharded_again(x, then):
    def body(spmd, x, twin):
        cleared, also_cleared = spmd.clear_sharding(x), spmd.clear_sharding(twin)
        spmd.sync()
        return {"cleared": cleared, "sharded again": spmd.shard(also_cleared, then.mesh, then.spec)}

    return Program({"x": x, "twin": x}, body, same_layout())


def wrapper(draw, **choices):
    return draw.tensor(**choices)._replace(held="wrapper")


@conformance("LAYOUT-11", lambda draw: {"x": wrapper(draw, split=True)}, cases=30)
def test_placements_name_the_split_dimensions(x):
    # An axis of size 1 splits nothing, whatever it is called.
    axes = [axis for axis, size in enumerate(x.mesh.shape) if size > 1]

    def body(spmd, x):
        placements = spmd.placements(x)
        by_axis = {f"axis {axis}": lambda axis=axis: placements[axis] for axis in axes}
        return {"axes": lambda: len(placements), **by_axis}

    return Program({"x": x}, body, same_result())


def other_placements(draw, x):
    axes = x.mesh.axes_of(draw.spec(x.mesh, len(x.shape), sizes=x.shape))
    spec = tuple(tuple(sorted(group)) or None for group in axes)
    return x._replace(spec=spec, reduction=None, split_factor=1)


def new_placements(draw):
    x = wrapper(draw, ranks=[1, 2, 2, 3], even=not draw.feature("uneven", 3))
    return {"x": x, "target": other_placements(draw, x)}


@conformance("LAYOUT-12", new_placements, cases=50)
def test_redistribute_moves_the_values(x, target):
    def body(spmd, x):
        return {"moved": spmd.redistribute(x, target.mesh, target.placements), "source": x}

    return Program({"x": x}, body, {"moved": same_layout(), "source": same_values()})


def to_replicas(draw):
    x = wrapper(draw, mesh=draw.mesh(axes=[1, 2]), ranks=[2, 3], split=True, sizes=SMALL)
    return {"x": x._replace(memory="contiguous")}


@conformance("LAYOUT-12", to_replicas, cases=12, profiles=(DTENSOR,), min_devices=2)
def test_gathered_tensor_has_the_strides_that_it_claims(x):
    def body(spmd, tensor):
        whole = spmd.redistribute(tensor, x.mesh, (None,) * len(x.mesh.shape))
        return {"flat": whole.view(-1)}

    return Program({"tensor": x}, body, same_values())


@conformance("LAYOUT-16", new_placements, cases=8, min_devices=2)
def test_redistribute_leaves_its_source(x, target):
    def body(spmd, x):
        spmd.redistribute(x, target.mesh, target.placements)
        return {"source": x}

    return Program({"x": x}, body, same_layout())


@conformance("LAYOUT-13", lambda draw: {"x": wrapper(draw)}, cases=24)
def test_full_tensor_is_the_whole_value(x):
    return Program({"x": x}, lambda spmd, x: {"whole": spmd.full_tensor(x)}, same_on_host())


def pending_reduction(draw, op: Literal[REDUCTIONS]):
    x = pending_tensor(draw, op)
    return {"x": x, "target": other_placements(draw, x)}


def strided_shard(draw):
    """As FSDP leaves a weight that tensor parallelism has split along the same dimension."""
    mesh = draw.mesh(axes=[2])
    spec = draw.spell(mesh, draw.shuffled([[0, 1], []]))
    x = draw.tensor(mesh=mesh, spec=spec, even=True)
    factor = max(mesh.shape[1], 2)
    shape = tuple(size * factor // mesh.shape[1] for size in x.shape)
    x = x._replace(shape=shape, split_factor=factor, memory="contiguous")
    return {"x": x, "target": other_placements(draw, x)}


@conformance("LAYOUT-14", pending_reduction, each(op=REDUCTIONS), cases=8, min_devices=2)
@conformance("LAYOUT-15", strided_shard, cases=12, min_devices=2)
def test_tensor_from_local_parts(x, target):
    def body(spmd, x):
        moved = spmd.redistribute(x, target.mesh, target.placements)
        return {"x": x, "clone": x.clone(), "moved": moved, "whole": spmd.full_tensor(x)}

    match = "close" if x.reduction else "exact"
    demands = dict.fromkeys(["x", "moved"], same_layout(match))
    return Program(
        {"x": x}, body, {**demands, "clone": same_values(match), "whole": same_on_host(match)}
    )
