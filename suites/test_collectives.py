"""Collectives. Each body runs on every rank, and every rank's result is compared."""

import random
from functools import partial
from typing import Literal

import torch
from torch.distributed import ReduceOp

from spmd_conformance.cases.draw import DTYPES, EXACT
from spmd_conformance.cases.types import TensorCase
from spmd_conformance.cases.values import values
from spmd_conformance.programs.check import conformance, each
from spmd_conformance.programs.demands import same_on_host
from spmd_conformance.programs.inputs import ByRank
from spmd_conformance.programs.program import Program

collective = partial(conformance, mode="ranks")

SHAPES = ("one", "vector", "matrix")
WHERE = ("world", "subgroups")
OPERATIONS = ("SUM", "PRODUCT", "MIN", "MAX")
WIDE = ("int64", "float64")
"""Their values need all 64 bits. A group of one would move none of them."""
# Gloo and NCCL have no 16-bit integers.
MOVABLE = tuple(dtype for dtype in DTYPES if dtype != "int16")

Shape = Literal[("scalar", *SHAPES)] | None
Where = Literal[WHERE] | None
Wide = Literal[WIDE] | None


def members_of(rank, groups, devices):
    return list(next(group for group in groups or [range(devices)] if rank in group))


def own_group(rank, groups):
    """The process group, and its members."""
    return groups and rank.group(groups), members_of(rank.index, groups, rank.size)


def sent(x, rank, part=0, devices=0):
    """Values that differ from rank to rank, and from part to part."""
    return values(x.other_values(rank + part * devices))


def buffer(x, shape=None):
    """An output buffer, full of a value that must not survive."""
    return torch.full(x.shape if shape is None else shape, 99).to(getattr(torch, x.dtype))


def buffers(x, groups, devices):
    return ByRank(lambda rank: [buffer(x) for _ in members_of(rank, groups, devices)])


def numbered(tensors):
    return {f"output {index}": tensor for index, tensor in enumerate(tensors)}


def equal_groups(draw):
    size, order = draw.divisor(), list(range(draw.devices))
    count = draw.devices // size
    arrangement = draw.pick(["blocks", "strided", "strided", "shuffled"])
    if arrangement == "shuffled":
        random.Random(size).shuffle(order)
    if arrangement == "strided":
        return tuple(tuple(order[start::count]) for start in range(count))
    return tuple(tuple(sorted(order[i * size : (i + 1) * size])) for i in range(count))


def message(
    draw,
    shape: Shape = None,
    where: Where = None,
    dtype: Wide = None,
    *,
    shapes=(*SHAPES, "matrix", "matrix"),
    dtypes=MOVABLE,
    fills=EXACT,
):
    """What is not given is drawn."""
    sizes = {
        "scalar": (),
        "one": (1,),
        "vector": (draw.integer(2, 5),),
        "matrix": (draw.integer(2, 3), draw.integer(2, 3)),
    }[shape or draw.pick(shapes)]
    fill = "extreme" if dtype else draw.pick(fills)
    x = TensorCase(sizes, dtype or draw.dtype(dtypes), fill=fill, salt=draw.salt())
    where = where or draw.pick(["world", "subgroups", "subgroups"])
    groups = equal_groups(draw) if where == "subgroups" else None
    return {"x": x, "groups": groups, "whole_world": groups is None or len(groups) == 1}


def scalar(draw, where: Where, dtype: Wide = None):
    return message(draw, "scalar", where, dtype)


@collective("COLL-1", scalar, each(where=WHERE), cases=7)
@collective("COLL-1", scalar, each(where="world", dtype=WIDE), cases=1)
@collective("COLL-2", message, each(shape=SHAPES), cases=4)
@collective("COLL-2", message, each(shape="vector", where="world", dtype=WIDE), cases=1)
def test_all_gather(x, groups, whole_world, devices):
    def body(rank, tensor, outputs):
        rank.dist.all_gather(outputs, tensor, group=own_group(rank, groups)[0])
        return {**numbered(outputs), "input": tensor}

    inputs = {"tensor": ByRank(partial(sent, x)), "outputs": buffers(x, groups, devices)}
    return Program(inputs, body, same_on_host())


def in_a_form(
    draw,
    form: Literal["concatenated", "stacked", "scalar", "list", "tensor"],
    where: Where = None,
    dtype: Wide = None,
):
    return {**message(draw, "scalar" if form == "scalar" else None, where, dtype), "form": form}


@collective("COLL-3", in_a_form, each(form=["concatenated", "stacked"]), cases=4)
@collective("COLL-3", in_a_form, each(form="concatenated", where="world", dtype=WIDE), cases=1)
@collective("COLL-4", in_a_form, each(form="scalar"), cases=4)
def test_all_gather_into_tensor(x, groups, whole_world, form, devices):
    def body(rank, tensor, output):
        rank.dist.all_gather_into_tensor(output, tensor, group=own_group(rank, groups)[0])
        return {"output": output, "input": tensor}

    count = len(members_of(0, groups, devices))
    shape = (count * x.shape[0], *x.shape[1:]) if form == "concatenated" else (count, *x.shape)
    inputs = {"tensor": ByRank(partial(sent, x)), "output": ByRank(lambda _: buffer(x, shape))}
    return Program(inputs, body, same_on_host())


def native_gather(
    draw,
    pin_layout: bool,
    where: Where = None,
    shape: Shape = None,
    dtype: Wide = None,
    dim: int | None = None,
):
    case = message(draw, shape, where, dtype)
    rank = len(case["x"].shape)
    if dim is None:
        dim = draw.integer(-rank, rank - 1) if rank else 0
    return {**case, "dim": dim, "pin_layout": pin_layout}


PINNED, UNPINNED = {"pinned": True}, {"unpinned": False}
DIMENSIONS = {"first-dim": 0, "second-dim": 1, "last-dim": -1}
NATIVE_CORNERS = [
    *each(pin_layout=UNPINNED, where="world", shape="matrix", dim=DIMENSIONS),
    *each(pin_layout=PINNED | UNPINNED, where="world", dtype="int64"),
]


@collective("COLL-4", native_gather, each(pin_layout=PINNED | UNPINNED, shape="scalar"), cases=2)
@collective("COLL-5", native_gather, each(pin_layout=PINNED), cases=3)
@collective("COLL-5", native_gather, each(pin_layout=UNPINNED), cases=6)
@collective("COLL-5", native_gather, NATIVE_CORNERS, cases=1)
def test_native_all_gather(x, groups, whole_world, dim, pin_layout):
    def body(rank, tensor):
        return {"output": rank.all_gather(tensor, dim, groups, pin_layout)}

    return Program({"tensor": ByRank(partial(sent, x))}, body, same_on_host())


def reduction(
    draw,
    op: Literal[OPERATIONS],
    where: Where = None,
    dtype: Wide = None,
    shapes=("scalar", *SHAPES),
):
    dtypes, fills = ["float32", "int64", "int32", "float64"], ["distinct"]
    if op == "SUM" and draw.devices <= 16 and draw.one_in(4):
        dtypes, fills = ["bfloat16", "float16"], ["small"]
    case = message(draw, None, where, dtype, shapes=shapes, dtypes=dtypes, fills=fills)
    return {**case, "op": op}


def operand(x, op, rank, part=0, devices=0):
    """Values whose reduction is exact, in any order and on up to 256 ranks."""
    host = sent(x, rank, part, devices)
    if op == "PRODUCT":
        return host.sign() * (1 + ((host.abs() % 3 == 0) & (rank < 24))).to(host.dtype)
    if x.fill == "extreme":
        return host // 512 + rank  # Far beyond 2^32, with room for the sum.
    return host % 4093 - 2000 if x.fill == "distinct" else host


@collective("COLL-6", reduction, each(op=OPERATIONS, where=WHERE), cases=2)
@collective("COLL-6", reduction, each(op="SUM", where="world", dtype="int64"), cases=1)
def test_all_reduce(x, groups, whole_world, op):
    def body(rank, tensor):
        rank.dist.all_reduce(tensor, getattr(ReduceOp, op), group=own_group(rank, groups)[0])
        return {"result": tensor}

    return Program({"tensor": ByRank(partial(operand, x, op))}, body, same_on_host())


def scattered(
    draw,
    form: Literal["list", "tensor"],
    op: Literal[OPERATIONS],
    where: Where = None,
    dtype: Wide = None,
):
    return {**reduction(draw, op, where, dtype, SHAPES), "form": form}


SCATTERS = [
    *each(form=["list", "tensor"], op="SUM", where=WHERE),
    *each(form="list", op=["MAX", "PRODUCT"]),
    *each(form="tensor", op="MIN"),
    *each(form="tensor", op="SUM", where="world", dtype="int64"),
]


def one_part_for_each(make, form, groups, devices):
    """`make(rank, part, devices)` gives one part. They come as a list, or joined."""

    def parts(rank):
        count = len(members_of(rank, groups, devices))
        listed = [make(rank, part, devices) for part in range(count)]
        return listed if form == "list" else torch.cat(listed)

    return ByRank(parts)


@collective("COLL-7", scattered, SCATTERS, cases=2)
def test_reduce_scatter(x, groups, whole_world, op, form, devices):
    def body(rank, parts, output):
        call = rank.dist.reduce_scatter if form == "list" else rank.dist.reduce_scatter_tensor
        call(output, parts, getattr(ReduceOp, op), group=own_group(rank, groups)[0])
        return {"output": output}

    parts = one_part_for_each(partial(operand, x, op), form, groups, devices)
    return Program({"parts": parts, "output": ByRank(lambda _: buffer(x))}, body, same_on_host())


def from_source(draw, where: Where = None, dtype: Wide = None, fill: Literal[EXACT] | None = None):
    fills = [fill] if fill else EXACT
    case = message(draw, None, where, dtype, shapes=("scalar", *SHAPES), fills=fills)
    return {**case, "source": draw.integer(0, draw.devices - 1)}


@collective("COLL-8", from_source, [*each(where=WHERE), *each(fill="extreme")], cases=4)
@collective("COLL-8", from_source, each(where="world", dtype=WIDE), cases=1)
def test_broadcast(x, groups, whole_world, source):
    def body(rank, tensor):
        group, members = own_group(rank, groups)
        rank.dist.broadcast(tensor, members[source % len(members)], group=group)
        return {"result": tensor}

    return Program({"tensor": ByRank(partial(sent, x))}, body, same_on_host())


@collective("COLL-9", in_a_form, each(form=["list", "tensor"], where=WHERE), cases=3)
@collective("COLL-9", in_a_form, each(form="list", where="world", dtype="int64"), cases=1)
@collective("COLL-9", in_a_form, each(form="tensor", where="world", dtype=WIDE), cases=1)
def test_all_to_all(x, groups, whole_world, form, devices):
    def body(rank, parts, output):
        call = rank.dist.all_to_all if form == "list" else rank.dist.all_to_all_single
        call(output, parts, group=own_group(rank, groups)[0])
        return numbered(output) if form == "list" else {"output": output}

    inputs = {
        "parts": one_part_for_each(partial(sent, x), form, groups, devices),
        "output": one_part_for_each(lambda *_: buffer(x), form, groups, devices),
    }
    return Program(inputs, body, same_on_host())


@collective("COLL-10", message, [*each(shape="scalar", where="world"), *each(where=WHERE)], cases=2)
@collective("COLL-10", message, each(where="world", dtype="int64"), cases=1)
def test_gather_to_process_0(x, groups, whole_world, devices):
    def body(rank, tensor, outputs):
        group, members = own_group(rank, groups)
        outputs = outputs if rank.index == members[0] else None
        rank.dist.gather(tensor, outputs, dst=members[0], group=group)
        return {**numbered(outputs or []), "input": tensor}

    inputs = {"tensor": ByRank(partial(sent, x)), "outputs": buffers(x, groups, devices)}
    return Program(inputs, body, same_on_host())


def unequal_groups(draw):
    size = draw.pick([n for n in range(1, draw.devices) if 2 * n != draw.devices])
    groups = (tuple(range(size)), tuple(range(size, draw.devices)))
    x = message(draw, dtypes=["float32", "int64"], fills=["distinct"])["x"]
    return {"x": x, "groups": groups}


@collective("COLL-11", unequal_groups, cases=6, min_devices=3)
def test_subgroups_of_unequal_size(x, groups, devices):
    def body(rank, tensor, total, outputs):
        group = rank.group(groups)
        rank.dist.all_gather(outputs, tensor, group=group)
        rank.dist.all_reduce(total, group=group)
        return {**numbered(outputs), "sum": total}

    tensor = ByRank(partial(sent, x))
    inputs = {"tensor": tensor, "total": tensor, "outputs": buffers(x, groups, devices)}
    return Program(inputs, body, same_on_host())
