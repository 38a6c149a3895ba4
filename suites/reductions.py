"""Draws reductions across ranks, with operands whose result does not depend on their order."""

from functools import partial
from typing import Literal

from spmd_conformance.cases.draw import FLOATS
from spmd_conformance.cases.types import itemsize
from spmd_conformance.cases.values import values
from spmd_conformance.programs.demands import same_on_host

from .messages import (
    MOVABLE,
    READ_VIEWS,
    SHAPES,
    WRITABLE_VIEWS,
    Focus,
    Where,
    Wide,
    message,
    sent,
    with_root,
    without_handle,
)

OPERATIONS = ("SUM", "PRODUCT", "MIN", "MAX")
BITWISE = ("BAND", "BOR", "BXOR")
ROUNDED = ("mixed", "spread", "special")
Operation = Literal[(*OPERATIONS, "AVG", "bitwise")] | None


def _dtypes(op, devices):
    if op in BITWISE:
        return [dtype for dtype in MOVABLE if dtype not in FLOATS]
    # No source says what the sum of bools is, or how an average of integers rounds.
    left_out = {"SUM": ["bool"], "AVG": set(MOVABLE) - set(FLOATS)}.get(op, ())
    # Many terms overflow a narrow type, or round too often.
    narrow_fits = devices <= 8 or op in ("MIN", "MAX")
    return [d for d in MOVABLE if d not in left_out and (narrow_fits or itemsize(d) > 2)]


def _fills(op, dtype):
    if op in BITWISE:
        return ["distinct", "large", "extreme"]
    if dtype not in FLOATS:
        return {"int8": ["small"], "uint8": ["positive"]}.get(dtype, ["distinct", "large"])
    # No source says what MIN and MAX make of a NaN.
    fills = ("mixed", "wide", "masked") if op in ("MIN", "MAX") else ROUNDED
    # Whole numbers would not show that a float64 passed through float32.
    return {"float32": ["distinct", *fills], "bfloat16": ["small", *fills]}.get(dtype, fills)


def _reduced(draw, op, where=None, dtype=None, focus=None, **options):
    op = draw.pick({None: ["SUM", *OPERATIONS], "bitwise": BITWISE}.get(op, [op]), "op")
    options |= {"dtypes": _dtypes(op, draw.devices), "fills": partial(_fills, op)}
    return {**message(draw, None, where, dtype, focus, **options), "op": op}


def reduction(
    draw, op: Operation = None, where: Where = None, dtype: Wide = None, focus: Focus = None
):
    options = {"shapes": ("scalar", *SHAPES), "views": WRITABLE_VIEWS, "mebibytes": 5}
    return _reduced(draw, op, where, dtype, focus, **options)


def to_a_root(draw, op: Operation = None, focus: Focus = None):
    return with_root(draw, reduction(draw, op, focus=focus))


def scattered(
    draw,
    form: Literal["list", "tensor"],
    op: Operation = None,
    where: Where = None,
    dtype: Wide = None,
    focus: Focus = None,
):
    return {**_reduced(draw, op, where, dtype, focus), "form": form}


def overlapping(draw, focus: Focus = None):
    return without_handle(_reduced(draw, None, focus=focus))


def unequal_groups(draw, focus: Focus = None):
    size = draw.pick([n for n in range(1, draw.devices) if 2 * n != draw.devices], "first group")
    groups = (tuple(range(size)), tuple(range(size, draw.devices)))
    return {"x": _reduced(draw, "SUM", "world", focus=focus)["x"], "groups": groups}


def _functional(draw, call, op, focus, **options):
    options = {"dtypes": _dtypes(op, draw.devices), "fills": partial(_fills, op), **options}
    case = without_handle(message(draw, focus=focus, views=READ_VIEWS, **options))
    # The documentation allows another dimension than the first for scattering only.
    dim = draw.pick(range(len(case["x"].shape)), "dim") if "scatter" in call else 0
    return {**case, "call": call, "op": op, "dim": dim}


DIFFERENTIABLE = ("all_gather_tensor", "reduce_scatter_tensor", "all_to_all_single")


def functional(draw, focus: Focus = None):
    call = draw.pick(["all_reduce", *DIFFERENTIABLE], "call")
    op = draw.pick(["SUM", "MAX", "MIN"], "op") if "reduce" in call else "MAX"
    return _functional(draw, call, op, focus)


def differentiated(draw, focus: Focus = None):
    floats = [dtype for dtype in _dtypes("SUM", draw.devices) if dtype in FLOATS]
    return _functional(draw, draw.pick(DIFFERENTIABLE, "call"), "SUM", focus, dtypes=floats)


def operand(x, op, rank, part=0, devices=0):
    """Whole numbers reduce exactly, in any order and on up to 256 ranks."""
    host = sent(x, rank, part, devices)
    if x.dtype == "bool" or op in BITWISE:
        return host
    near_one = partial(sent, x._replace(fill="above"), rank, part, devices)
    if op == "PRODUCT" and x.fill in (*ROUNDED, "large"):
        return host if rank == 0 else host.sign() if x.fill == "large" else near_one()
    if op == "PRODUCT":
        return host.sign() * (1 + ((host.abs() % 3 == 0) & (rank < 24))).to(host.dtype)
    if x.fill == "spread":  # An element is tiny on all ranks, or a larger term would hide it.
        return values(x.other_values(part)) * near_one()
    if x.fill == "extreme":
        return host // 512 + rank  # Far beyond 2^32, with room for the sum.
    return host % 4093 - 2000 if x.fill == "distinct" else host


def same_reduction(x, op):
    rounds = op == "AVG" or (x.fill in ROUNDED and op in ("SUM", "PRODUCT"))
    return same_on_host("close" if rounds else "exact")
