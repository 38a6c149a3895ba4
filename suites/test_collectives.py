"""Collectives. Each program runs on every rank, and every rank's result is compared."""

import random
from functools import partial

import torch
from torch.distributed import ReduceOp

from spmd_conformance.cases.check import conformance
from spmd_conformance.cases.draw import DTYPES, EXACT
from spmd_conformance.cases.types import TensorCase
from spmd_conformance.cases.values import values

collective = partial(conformance, mode="ranks")

SHAPES = ("one", "vector", "matrix")
WIDE = ("int64", "float64")
# Gloo and NCCL have no 16-bit integers.
MOVABLE = tuple(dtype for dtype in DTYPES if dtype != "int16")


def mine(rank, x, part=0):
    """Values that differ from rank to rank, and from part to part."""
    return values(x._replace(salt=x.salt + rank.index + part * rank.size))


def stale(rank, x, shape=None):
    """An output buffer, full of a value that must not survive."""
    shape = x.shape if shape is None else shape
    return rank.to_device(torch.full(shape, 99).to(getattr(torch, x.dtype)))


def own_group(rank, groups):
    """The process group, and its members."""
    if groups is None:
        return None, list(range(rank.size))
    return rank.group(groups), next(list(group) for group in groups if rank.index in group)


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


def inputs(draw, variant="", *, shapes=(*SHAPES, "matrix", "matrix"), dtypes=MOVABLE, fills=EXACT):
    """The words of `variant` fix the shape, the groups or a 64-bit dtype; the rest is drawn."""
    words = variant.split("-")

    def chosen(options, drawn_from):
        return next((word for word in words if word in options), None) or draw.pick(drawn_from)

    shape = {
        "scalar": (),
        "one": (1,),
        "vector": (draw.integer(2, 5),),
        "matrix": (draw.integer(2, 3), draw.integer(2, 3)),
    }[chosen(("scalar", *SHAPES), shapes)]
    fill = "extreme" if set(words) & set(WIDE) else chosen(EXACT, fills)
    x = TensorCase(shape, chosen(WIDE, dtypes), fill=fill, salt=draw.salt())
    where = chosen(("world", "subgroups"), ["world", "subgroups", "subgroups"])
    groups = equal_groups(draw) if where == "subgroups" else None
    return {"x": x, "groups": groups, "whole_world": groups is None or len(groups) == 1}


def wide(*prefixes):
    """Variants whose values need all 64 bits. A group of one would move none of them."""
    return [f"{prefix}-{dtype}" for prefix in prefixes for dtype in WIDE]


def scalars(draw, variant):
    return inputs(draw, f"scalar-{variant}")


@collective("COLL-1", scalars, variants=["world", "subgroups"], cases=7)
@collective("COLL-1", scalars, variants=wide("world"), cases=1)
@collective("COLL-2", inputs, variants=SHAPES, cases=4)
@collective("COLL-2", inputs, variants=wide("vector-world"), cases=1)
def test_all_gather(rank, x, groups, whole_world):
    group, members = own_group(rank, groups)
    tensor, outputs = rank.to_device(mine(rank, x)), [stale(rank, x) for _ in members]
    rank.dist.all_gather(outputs, tensor, group=group)
    return {**numbered(outputs), "input": tensor}


def with_form(draw, variant):
    return {**inputs(draw, variant), "form": variant.split("-")[0]}


@collective("COLL-3", with_form, variants=["concatenated", "stacked"], cases=4)
@collective("COLL-3", with_form, variants=wide("concatenated-world"), cases=1)
@collective("COLL-4", with_form, variants=["scalar"], cases=4)
def test_all_gather_into_tensor(rank, x, groups, whole_world, form):
    group, members = own_group(rank, groups)
    shape = (len(members), *x.shape)
    if form == "concatenated":
        shape = (len(members) * x.shape[0], *x.shape[1:])
    tensor, output = rank.to_device(mine(rank, x)), stale(rank, x, shape)
    rank.dist.all_gather_into_tensor(output, tensor, group=group)
    return {"output": output, "input": tensor}


def native_gather(draw, variant):
    case = inputs(draw, variant)
    rank = len(case["x"].shape)
    dim = draw.integer(-rank, rank - 1) if rank else 0
    if "dim" in variant:
        dim = {"first": 0, "second": 1, "last": -1}[variant.split("-")[-2]]
    return {**case, "dim": dim, "pin_layout": variant.startswith("pinned")}


DIMENSIONS = [f"unpinned-world-matrix-{which}-dim" for which in ("first", "second", "last")]


@collective("COLL-5", native_gather, variants=DIMENSIONS, cases=1)
@collective("COLL-4", native_gather, variants=["pinned-scalar", "unpinned-scalar"], cases=2)
@collective("COLL-5", native_gather, variants=["pinned"], cases=3)
@collective("COLL-5", native_gather, variants=["unpinned"], cases=6)
@collective(
    "COLL-5", native_gather, variants=["pinned-world-int64", "unpinned-world-int64"], cases=1
)
def test_native_all_gather(rank, x, groups, whole_world, dim, pin_layout):
    return {"output": rank.all_gather(rank.to_device(mine(rank, x)), dim, groups, pin_layout)}


OPERATIONS = ["SUM", "PRODUCT", "MIN", "MAX"]


def reduction(draw, variant, shapes=("scalar", *SHAPES)):
    op = next(word for word in variant.split("-") if word in OPERATIONS)
    dtypes, fills = ["float32", "int64", "int32", "float64"], ["distinct"]
    if op == "SUM" and draw.devices <= 16 and draw.one_in(4):
        dtypes, fills = ["bfloat16", "float16"], ["small"]
    return {**inputs(draw, variant, shapes=shapes, dtypes=dtypes, fills=fills), "op": op}


def operand(rank, x, op, part=0):
    """Values whose reduction is exact, in any order and on up to 256 ranks."""
    host = mine(rank, x, part)
    if op == "PRODUCT":
        return host.sign() * (1 + ((host.abs() % 3 == 0) & (rank.index < 24))).to(host.dtype)
    if x.fill == "extreme":
        return host // 512 + rank.index  # Far beyond 2^32, with room for the sum.
    return host % 4093 - 2000 if x.fill == "distinct" else host


REDUCTIONS = [f"{op}-{where}" for op in OPERATIONS for where in ("world", "subgroups")]


@collective("COLL-6", reduction, variants=REDUCTIONS, cases=2)
@collective("COLL-6", reduction, variants=["SUM-world-int64"], cases=1)
def test_all_reduce(rank, x, groups, whole_world, op):
    tensor = rank.to_device(operand(rank, x, op))
    rank.dist.all_reduce(tensor, getattr(ReduceOp, op), group=own_group(rank, groups)[0])
    return {"result": tensor}


def scattered(draw, variant):
    return {**reduction(draw, variant, SHAPES), "form": variant.split("-")[0]}


SCATTERS = ["list-SUM-world", "list-SUM-subgroups", "tensor-SUM-world", "tensor-SUM-subgroups"]
SCATTERS += ["list-MAX", "list-PRODUCT", "tensor-MIN", "tensor-SUM-world-int64"]


@collective("COLL-7", scattered, variants=SCATTERS, cases=2)
def test_reduce_scatter(rank, x, groups, whole_world, op, form):
    group, members = own_group(rank, groups)
    parts, output = [operand(rank, x, op, part) for part in range(len(members))], stale(rank, x)
    if form == "list":
        parts = [rank.to_device(part) for part in parts]
        rank.dist.reduce_scatter(output, parts, getattr(ReduceOp, op), group=group)
    else:
        whole = rank.to_device(torch.cat(parts))
        rank.dist.reduce_scatter_tensor(output, whole, getattr(ReduceOp, op), group=group)
    return {"output": output}


def from_source(draw, variant):
    case = inputs(draw, variant, shapes=("scalar", *SHAPES))
    return {**case, "source": draw.integer(0, draw.devices - 1)}


@collective("COLL-8", from_source, variants=["world", "subgroups", "extreme"], cases=4)
@collective("COLL-8", from_source, variants=wide("world"), cases=1)
def test_broadcast(rank, x, groups, whole_world, source):
    group, members = own_group(rank, groups)
    tensor = rank.to_device(mine(rank, x))
    rank.dist.broadcast(tensor, members[source % len(members)], group=group)
    return {"result": tensor}


EXCHANGES = ["list-world", "list-subgroups", "tensor-world", "tensor-subgroups"]


@collective("COLL-9", with_form, variants=EXCHANGES, cases=3)
@collective("COLL-9", with_form, variants=["list-world-int64", *wide("tensor-world")], cases=1)
def test_all_to_all(rank, x, groups, whole_world, form):
    group, members = own_group(rank, groups)
    parts = [mine(rank, x, part) for part in range(len(members))]
    if form == "list":
        outputs = [stale(rank, x) for _ in members]
        rank.dist.all_to_all(outputs, [rank.to_device(part) for part in parts], group=group)
        return numbered(outputs)
    whole = torch.cat(parts)
    output = stale(rank, x, whole.shape)
    rank.dist.all_to_all_single(output, rank.to_device(whole), group=group)
    return {"output": output}


@collective("COLL-10", inputs, variants=["scalar-world", "world", "subgroups"], cases=2)
@collective("COLL-10", inputs, variants=["world-int64"], cases=1)
def test_gather_to_process_0(rank, x, groups, whole_world):
    group, members = own_group(rank, groups)
    tensor = rank.to_device(mine(rank, x))
    outputs = [stale(rank, x) for _ in members] if rank.index == members[0] else None
    rank.dist.gather(tensor, outputs, dst=members[0], group=group)
    return {**numbered(outputs or []), "input": tensor}


def unequal_groups(draw):
    size = draw.pick([n for n in range(1, draw.devices) if 2 * n != draw.devices])
    groups = (tuple(range(size)), tuple(range(size, draw.devices)))
    return {
        "x": inputs(draw, dtypes=["float32", "int64"], fills=["distinct"])["x"],
        "groups": groups,
    }


@collective("COLL-11", unequal_groups, cases=6, min_devices=3)
def test_subgroups_of_unequal_size(rank, x, groups):
    group, members = own_group(rank, groups)
    total, outputs = rank.to_device(mine(rank, x)), [stale(rank, x) for _ in members]
    rank.dist.all_gather(outputs, rank.to_device(mine(rank, x)), group=group)
    rank.dist.all_reduce(total, group=group)
    return {**numbered(outputs), "sum": total}
