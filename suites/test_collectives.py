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


def inputs(draw, form=None, *, dtypes=MOVABLE, fills=EXACT, subgroups=None):
    shape = {
        "scalar": (),
        "one": (1,),
        "vector": (draw.integer(2, 5),),
        "matrix": (draw.integer(2, 3), draw.integer(2, 3)),
    }[form or draw.pick([*SHAPES, "matrix", "matrix"])]
    x = TensorCase(shape, draw.pick(dtypes), fill=draw.pick(fills), salt=draw.salt())
    subgroups = draw.integer(0, 2) > 0 if subgroups is None else subgroups
    groups = equal_groups(draw) if subgroups else None
    return {"x": x, "groups": groups, "whole_world": groups is None or len(groups) == 1}


def scalars(draw, where):
    return inputs(draw, "scalar", subgroups=where == "subgroups")


@collective("COLL-1", scalars, variants=["world", "subgroups"], cases=8)
@collective("COLL-2", inputs, variants=SHAPES, cases=4)
def test_all_gather(rank, x, groups, whole_world):
    group, members = own_group(rank, groups)
    tensor, outputs = rank.to_device(mine(rank, x)), [stale(rank, x) for _ in members]
    rank.dist.all_gather(outputs, tensor, group=group)
    return {**numbered(outputs), "input": tensor}


def output_form(draw, form):
    return {**inputs(draw, "scalar" if form == "scalar" else None), "form": form}


@collective("COLL-3", output_form, variants=["concatenated", "stacked"], cases=5)
@collective("COLL-4", output_form, variants=["scalar"], cases=4)
def test_all_gather_into_tensor(rank, x, groups, whole_world, form):
    group, members = own_group(rank, groups)
    shape = (len(members), *x.shape)
    if form == "concatenated":
        shape = (len(members) * x.shape[0], *x.shape[1:])
    tensor, output = rank.to_device(mine(rank, x)), stale(rank, x, shape)
    rank.dist.all_gather_into_tensor(output, tensor, group=group)
    return {"output": output, "input": tensor}


def native_gather(draw, variant):
    case = inputs(draw, "scalar" if variant.endswith("scalar") else None)
    rank = len(case["x"].shape)
    dim = draw.integer(-rank, rank - 1) if rank else 0
    return {**case, "dim": dim, "pin_layout": variant.startswith("pinned")}


@collective("COLL-4", native_gather, variants=["pinned-scalar", "unpinned-scalar"], cases=2)
@collective("COLL-5", native_gather, variants=["pinned"], cases=3)
@collective("COLL-5", native_gather, variants=["unpinned"], cases=6)
def test_native_all_gather(rank, x, groups, whole_world, dim, pin_layout):
    return {"output": rank.all_gather(rank.to_device(mine(rank, x)), dim, groups, pin_layout)}


OPERATIONS = ["SUM", "PRODUCT", "MIN", "MAX"]


def reduction(draw, op=None, forms=("scalar", *SHAPES)):
    op = op or draw.pick(OPERATIONS)
    dtypes, fills = ["float32", "int64", "int32", "float64"], ["distinct"]
    if op == "SUM" and draw.devices <= 16 and draw.one_in(4):
        dtypes, fills = ["bfloat16", "float16"], ["small"]
    elif op != "PRODUCT" and draw.one_in(3):
        dtypes, fills = ["int64"], ["extreme"]
    return {**inputs(draw, draw.pick(forms), dtypes=dtypes, fills=fills), "op": op}


def operand(rank, x, op, part=0):
    """Values whose reduction is exact, in whatever order it is done."""
    host = mine(rank, x, part)
    if op == "PRODUCT":
        return host.sign() * (1 + (host.abs() % 3 == 0)).to(host.dtype)
    # Far beyond 2^32, with room for the sum.
    return host // 512 + rank.index if x.fill == "extreme" else host


@collective("COLL-6", reduction, variants=OPERATIONS, cases=4)
def test_all_reduce(rank, x, groups, whole_world, op):
    tensor = rank.to_device(operand(rank, x, op))
    rank.dist.all_reduce(tensor, getattr(ReduceOp, op), group=own_group(rank, groups)[0])
    return {"result": tensor}


def scattered(draw, form):
    return {**reduction(draw, forms=SHAPES), "form": form}


@collective("COLL-7", scattered, variants=["list", "tensor"], cases=5)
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


def from_source(draw, fill):
    case = inputs(draw, draw.pick(("scalar", *SHAPES)), fills=[fill])
    return {**case, "source": draw.integer(0, draw.devices - 1)}


@collective("COLL-8", from_source, variants=EXACT, cases=5)
def test_broadcast(rank, x, groups, whole_world, source):
    group, members = own_group(rank, groups)
    tensor = rank.to_device(mine(rank, x))
    rank.dist.broadcast(tensor, members[source % len(members)], group=group)
    return {"result": tensor}


def exchanged(draw, variant):
    form, where = variant.split("-")
    return {**inputs(draw, subgroups=where == "subgroups"), "form": form}


EXCHANGES = ["list-world", "list-subgroups", "tensor-world", "tensor-subgroups"]


@collective("COLL-9", exchanged, variants=EXCHANGES, cases=3)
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


def to_root(draw, form):
    return {"x": inputs(draw, None if form == "tensor" else form)["x"]}


@collective("COLL-10", to_root, variants=["scalar", "tensor"], cases=3)
def test_gather_to_process_0(rank, x):
    tensor = rank.to_device(mine(rank, x))
    outputs = [stale(rank, x) for _ in range(rank.size)] if rank.index == 0 else None
    rank.dist.gather(tensor, outputs, dst=0)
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
