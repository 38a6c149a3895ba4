"""Draws what the ranks of a collective send, and makes their tensors."""

import math
import random
from functools import partial
from typing import Literal

import torch

from spmd_conformance.cases.draw import EXACT, LENGTHS
from spmd_conformance.cases.types import TensorCase, itemsize
from spmd_conformance.cases.values import values
from spmd_conformance.programs.inputs import ByRank

SHAPES = ("one", "vector", "matrix")
WHERE = ("world", "subgroups")
WIDE = ("int64", "float64")
"""Their values need all 64 bits. A group of one would move none of them."""
CORE = ("float32", "bfloat16", "float32", "bfloat16", "int32", "int64", "bool")
# Gloo and NCCL have no 16-bit integers.
MOVABLE = (*CORE, "float16", "float64", "int8", "uint8")
# Views on one side only, or a backend that copies raw memory would be right by luck.
VIEWS = (
    ("transposed", "inputs"),
    ("sliced", "inputs"),
    ("offset", "both"),
    ("expanded", "inputs"),
    ("transposed", "outputs"),
    ("sliced", "outputs"),
)
WRITABLE_VIEWS, READ_VIEWS = VIEWS[:3], VIEWS[:4]

Shape = Literal[("scalar", *SHAPES)] | None
Where = Literal[WHERE] | None
Wide = Literal[WIDE] | None
Focus = Literal["dtypes", "large", "non-contiguous"] | None
"""What is costly, or needs a feature, has a variant of its own."""


def equal_groups(draw):
    size, order = draw.divisor(), list(range(draw.devices))
    count = draw.devices // size
    arrangement = draw.pick(["blocks", "strided", "strided", "shuffled"], "arrangement")
    if arrangement == "shuffled":
        random.Random(size).shuffle(order)
    if arrangement == "strided":
        return tuple(tuple(order[start::count]) for start in range(count))
    return tuple(tuple(sorted(order[i * size : (i + 1) * size])) for i in range(count))


def _sizes(draw, kind):
    if kind in ("scalar", "one"):
        return (1,) * (kind == "one")
    sizes = [draw.integer(2, 5)] if kind == "vector" else [draw.integer(2, 3), draw.integer(2, 3)]
    # What all ranks gather grows with the square of their number.
    classes = ["small", *LENGTHS][: None if draw.devices <= 16 else 2]
    if (size := draw.pick(classes, "size")) != "small":
        sizes[draw.pick(range(len(sizes)), "long dimension")] = draw.pick(LENGTHS[size])
    return tuple(sizes)


def message(
    draw,
    shape: Shape = None,
    where: Where = None,
    dtype: Wide = None,
    focus: Focus = None,
    *,
    shapes=(*SHAPES, "matrix", "matrix"),
    dtypes=MOVABLE,
    fills=lambda dtype: EXACT,
    views=VIEWS,
    mebibytes=1.25,
):
    """What is not given is drawn. `mebibytes` is the size of a large tensor, or of one part."""
    fill = "extreme" if dtype else None
    dtype = dtype or draw.dtype([d for d in dtypes if d in CORE or focus == "dtypes"])
    if focus == "large":
        dtype = next(d for d in dtypes if itemsize(d) == 4)
        length = math.ceil(mebibytes * 2**17 * min(1, 8 / draw.devices) ** 2)
        sizes, fill, where = (2, length + 1), "distinct", "world"
    else:
        shapes = {"dtypes": SHAPES[1:], "non-contiguous": ["matrix"]}.get(focus, shapes)
        sizes = _sizes(draw, shape or draw.pick(shapes, "shape"))
    fill = fill or draw.pick(fills(dtype), "float fill" if "float" in dtype else "fill")
    memory, viewed = draw.pick(views if focus == "non-contiguous" else [(None, None)], "view")
    x = TensorCase(sizes, dtype, fill=fill, salt=draw.salt(), memory=memory or "contiguous")
    where = where or draw.pick(WHERE, "where")
    groups = equal_groups(draw) if where == "subgroups" else None
    return {
        "x": x,
        "groups": groups,
        "whole_world": groups is None or len(groups) == 1,
        "async_op": draw.one_in(3, "async_op"),
        **({"viewed": viewed} if viewed else {}),
    }


def without_handle(case):
    """For calls that have no `async_op`."""
    return {key: value for key, value in case.items() if key != "async_op"}


def with_root(draw, case):
    """`source` counts within each group. With `in_group`, the call is told so too."""
    source = draw.pick(range(draw.devices), "root")
    return {**case, "source": source, "in_group": draw.one_in(3, "in_group")}


def scalar(draw, where: Where, dtype: Wide = None):
    return message(draw, "scalar", where, dtype)


def in_a_form(
    draw,
    form: Literal["concatenated", "stacked", "scalar", "list", "tensor"],
    where: Where = None,
    dtype: Wide = None,
    focus: Focus = None,
):
    shape = "scalar" if form == "scalar" else None
    return {**message(draw, shape, where, dtype, focus), "form": form}


def native_gather(
    draw,
    pin_layout: bool,
    where: Where = None,
    shape: Shape = None,
    dtype: Wide = None,
    dim: int | None = None,
    focus: Focus = None,
):
    case = without_handle(message(draw, shape, where, dtype, focus, views=READ_VIEWS))
    rank = len(case["x"].shape)
    if dim is None:
        dim = draw.pick(range(-rank, rank), "dim") if rank else 0
    return {**case, "dim": dim, "pin_layout": pin_layout}


def rooted(draw, focus: Focus = None):
    return with_root(draw, message(draw, focus=focus, shapes=("scalar", *SHAPES)))


def from_source(
    draw,
    where: Where = None,
    dtype: Wide = None,
    fill: Literal[EXACT] | None = None,
    focus: Focus = None,
):
    options = {"shapes": ("scalar", *SHAPES), "views": WRITABLE_VIEWS, "mebibytes": 5}
    fills = [fill] if fill else EXACT
    case = message(draw, None, where, dtype, focus, fills=lambda _: fills, **options)
    return with_root(draw, case)


def along_a_chain(draw, focus: Focus = None):
    case = with_root(draw, message(draw, focus=focus, shapes=("scalar", *SHAPES), mebibytes=3))
    return {**case, "tag": draw.pick([0, 7], "tag")}


def split_unevenly(draw, focus: Focus = None):
    return {**message(draw, focus=focus), "empty_parts": draw.one_in(2, "empty parts")}


def members_of(rank, groups, devices):
    return list(next(group for group in groups or [range(devices)] if rank in group))


def sent(x, rank, part=0, devices=0):
    """Values that differ from rank to rank, and from part to part."""
    return values(x.other_values(rank + part * devices))


def buffer(x, shape=None):
    """An output buffer, full of a value that must not survive."""
    return torch.full(x.shape if shape is None else shape, 99).to(getattr(torch, x.dtype))


def repeated(x, times):
    return x._replace(shape=(times * x.shape[0], *x.shape[1:]))


def input_of(x, viewed, make=None):
    return ByRank(make or partial(sent, x), None if viewed == "outputs" else x)


def output_of(x, viewed, make=None):
    return ByRank(make or (lambda _: buffer(x)), None if viewed == "inputs" else x)


def one_part_for_each(make, form, groups, devices):
    """`make(rank, part, devices)` gives one part. They come as a list, or joined."""

    def parts(rank):
        count = len(members_of(rank, groups, devices))
        listed = [make(rank, part, devices) for part in range(count)]
        return listed if form == "list" else torch.cat(listed)

    return parts


def buffers(x, viewed, groups, devices, form="list"):
    return output_of(x, viewed, one_part_for_each(lambda *_: buffer(x), form, groups, devices))
