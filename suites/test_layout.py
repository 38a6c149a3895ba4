"""Which part of a tensor each device holds."""

import itertools

from spmd_conformance.cases.check import conformance
from spmd_conformance.cases.draw import DTYPES
from spmd_conformance.cases.types import MeshCase
from spmd_conformance.compare.observations import laid_out, on_host, refused, valued

from .steps import on_device, place

ALL_RANKS = (1, 2, 2, 3, 3, 4, 5, 0)


def any_tensor(draw):
    return {"x": draw.tensor(ranks=ALL_RANKS)}


def corner(draw, name):
    mesh, rank = draw.mesh(), draw.pick([1, 2, 3])
    if name == "size-1-axes":
        mesh = draw.mesh(axes=[4])
    elif name == "reversed-devices":
        mesh = mesh._replace(devices=tuple(reversed(range(draw.devices))))
    elif name == "five-dimensions":
        rank = 5
    x = draw.tensor(
        mesh=mesh, ranks=[rank], dtypes=[name] if name in DTYPES else DTYPES, split=True
    )
    if name == "zero-size":
        empty = draw.integer(0, rank - 1)
        x = x._replace(shape=tuple(0 if dim == empty else n for dim, n in enumerate(x.shape)))
    elif name == "long":
        x = x._replace(shape=(x.shape[0] + draw.integer(128, 1100), *x.shape[1:]))
    return {"x": x}


def partly_replicated(draw):
    mesh = draw.mesh(axes=[2, 3, 4])
    unused = draw.pick([axis for axis, size in enumerate(mesh.shape) if size > 1] or [0])
    axes = mesh.axes_of(draw.spec(mesh, draw.pick([1, 2, 3]), split=True))
    spec = draw.spell(mesh, [[axis for axis in group if axis != unused] for group in axes])
    return {"x": draw.tensor(mesh=mesh, spec=spec)}


def uneven(draw, tiles):
    x = draw.tensor(split=True)
    sizes = {
        "short": lambda parts: parts * draw.integer(2, 3) - 1,
        "empty": lambda parts: draw.integer(1, max(parts - 1, 1)),
        "short-then-empty": lambda parts: parts + 1,
    }
    return {"x": x._replace(shape=tuple(sizes[tiles](parts) for parts in x.parts))}


CORNERS = ["size-1-axes", "reversed-devices", "five-dimensions", "zero-size", "long", *DTYPES]


@conformance("LAYOUT-1", any_tensor, cases=450)
@conformance("LAYOUT-1", corner, variants=CORNERS, cases=20)
def test_each_device_holds_its_tile(spmd, x):
    return {"x": laid_out(spmd, place(spmd, x))}


@conformance("LAYOUT-3", partly_replicated, cases=160)
def test_unused_axes_replicate(spmd, x):
    return {"x": laid_out(spmd, place(spmd, x))}


@conformance("LAYOUT-4", uneven, variants=["short", "empty", "short-then-empty"], cases=60)
def test_late_tiles_are_short_or_empty(spmd, x):
    return {"x": laid_out(spmd, place(spmd, x))}


@conformance("LAYOUT-5", lambda draw: {"x": draw.tensor(ranks=[0])}, cases=24)
def test_scalar_is_replicated(spmd, x):
    return {"x": laid_out(spmd, place(spmd, x))}


def tuple_axes(draw):
    mesh = draw.mesh(axes=[2, 3, 3, 4])
    axes = sorted(draw.shuffled(range(len(mesh.shape)))[: draw.integer(2, min(len(mesh.shape), 3))])
    dimensions = draw.shuffled([axes, []])
    return {"x": draw.tensor(mesh=mesh, spec=draw.spell(mesh, dimensions))}


@conformance("LAYOUT-2", tuple_axes, cases=40)
def test_tuple_axes_in_every_order(spmd, x):
    axes = next(entry for entry in x.spec if entry)
    # DTensor's placements can only nest axes in mesh order.
    orders = itertools.permutations(axes) if spmd.profile == "gspmd" else [axes]
    return {
        f"order {order}": laid_out(
            spmd, place(spmd, x._replace(spec=tuple(entry and order for entry in x.spec)))
        )
        for order in orders
    }


@conformance("LAYOUT-6", any_tensor, cases=16)
def test_moving_to_the_host_gives_the_whole_value(spmd, x):
    tensor = place(spmd, x)
    return {"host": on_host(spmd.to_host(tensor)), "x": laid_out(spmd, tensor)}


@conformance("LAYOUT-6", lambda draw: {"x": draw.tensor()._replace(pending=draw.gspmd)}, cases=5)
def test_moving_a_pending_result_to_the_host(spmd, x):
    return {"host": on_host(spmd.to_host(place(spmd, x).clone()))}


def invalid_mesh(draw, flaw):
    x = draw.tensor(mesh=draw.mesh(axes=[2, 3]), ranks=[2], split=True)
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


def invalid_spec(draw, flaw):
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
    return {"x": draw.tensor(mesh=mesh, ranks=[2]), "mesh": mesh, "spec": draw.pick(bad[flaw])}


MESH_FLAWS = ["too-few-devices", "too-many-devices", "shape-of-another-size", "repeated-id"]
MESH_FLAWS += ["id-too-large", "negative-id", "repeated-name", "too-few-names"]
SPEC_FLAWS = ["too-short", "too-long", "unknown-name", "index-too-large", "negative-index"]
SPEC_FLAWS += ["axis-twice", "nested-tuple"]


@conformance("LAYOUT-7", invalid_mesh, variants=MESH_FLAWS, cases=6, min_devices=2)
@conformance("LAYOUT-8", invalid_spec, variants=SPEC_FLAWS, cases=10)
def test_invalid_input_is_refused(spmd, x, mesh, spec):
    tensor = on_device(spmd, x)
    return {
        "refused": refused(lambda: spmd.shard(tensor, mesh, spec)),
        # Without this, a backend that refuses everything would pass.
        "valid afterwards": laid_out(spmd, place(spmd, x)),
    }


@conformance("LAYOUT-9", lambda draw: {"x": draw.tensor()._replace(pending=True)}, cases=14)
def test_pending_result_takes_its_annotation(spmd, x):
    return {"x": laid_out(spmd, place(spmd, x))}


def two_layouts(draw):
    x = draw.tensor(split=True)
    return {"x": x, "then": draw.beside(x)}


@conformance("LAYOUT-10", two_layouts, cases=10)
def test_cleared_tensor_can_be_sharded_again(spmd, x, then):
    cleared = spmd.clear_sharding(place(spmd, x))
    after_clearing = laid_out(spmd, cleared)
    again = spmd.shard(cleared, then.mesh, then.spec)
    return {"cleared": after_clearing, "sharded again": laid_out(spmd, again)}


def wrapper(draw, **choices):
    return draw.tensor(**choices)._replace(held="wrapper")


@conformance("LAYOUT-11", lambda draw: {"x": wrapper(draw, split=True)}, cases=30)
def test_placements_name_the_split_dimensions(spmd, x):
    placements = spmd.placements(place(spmd, x))
    # An axis of size 1 splits nothing, whatever it is called.
    axes = enumerate(zip(placements, x.mesh.shape, strict=True))
    return {"axes": len(placements), **{f"axis {i}": dim for i, (dim, size) in axes if size > 1}}


def new_placements(draw):
    x = wrapper(draw, ranks=[1, 2, 2, 3], even=not draw.one_in(3))
    options = [None, *range(len(x.shape))]
    placements = tuple(draw.pick(options) for _ in x.mesh.shape)
    axes = [tuple(a for a, dim in enumerate(placements) if dim == d) for d in range(len(x.shape))]
    target = x._replace(spec=tuple(group or None for group in axes))
    return {"x": x, "target": target}


@conformance("LAYOUT-12", new_placements, cases=12)
def test_redistribute_moves_the_values(spmd, x, target):
    source = place(spmd, x)
    moved = spmd.redistribute(source, x.mesh, x.mesh.placements(target.spec))
    return {"moved": laid_out(spmd, moved), "source": valued(spmd, source)}


@conformance("LAYOUT-13", lambda draw: {"x": wrapper(draw)}, cases=8)
def test_full_tensor_is_the_whole_value(spmd, x):
    return {"whole": on_host(spmd.full_tensor(place(spmd, x)))}
