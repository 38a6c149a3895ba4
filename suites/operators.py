"""The operators that models use.

An operand is written as its dimensions. Equal letters are equal sizes, a capital is at least 3,
and a digit is that size. After a colon comes its usual fill, or `index` for indices.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F

from spmd_conformance.cases.draw import LONG, MEDIUM, SMALL

from . import operator_families as family


class Operator(NamedTuple):
    operands: str
    call: Callable
    """Gets the operands and a value for each argument. Returns a tensor, or several by name."""
    arguments: dict = {}  # noqa: RUF012
    """The values that each takes. A stored case that names none gets the first."""
    values: tuple = ("spread",)
    """The other fills that it is fed, and "integers"."""
    sizes: tuple = LONG
    cases: int = 12
    selects: bool = False
    """Its gradient goes to one of several equal elements, which 16 bits cannot keep apart."""
    exact: bool = False
    """Its result is not rounded."""
    only: tuple = ()
    """If given, it is fed these alone."""
    profiles: tuple = ("gspmd", "dtensor")


VAST = (*LONG, "around 65536")
ANY = ("spread", "special", "integers")
FLOAT = ("spread", "special")
TIED = (*ANY, "halves")
MOMENTS = ("spread", "offset")
MOVED = ("special", "integers")
LOGITS = ("masked", "special", "offset")
DIM = {"dim": (0, 1, -1)}
ALONG = {**DIM, "keepdim": (False, True)}
LAST = {"dim": (1, 0, -1)}


def unary(function, fill="mixed", values=FLOAT, **arguments):
    return Operator(f"ab:{fill}", function, arguments, values, cases=8)


def product(operands, call, values=("spread", "integers"), **arguments):
    """The partitioner has the most ways to go wrong where operands split different dimensions."""
    return Operator(operands, call, arguments, values, cases=40)


def cross_entropy(x, i, **arguments):
    return F.cross_entropy(x, i % x.shape[1], **arguments)


def layer_norm(x, w, b, affine, small_eps):
    return F.layer_norm(
        x, x.shape[-1:], *([w, b] if affine else []), eps=1e-5 if small_eps else 0.1
    )


def batch_norm(x, w, b, training, small_eps):
    statistics = [None, None] if training else [b.detach(), w.detach().abs()]
    return F.batch_norm(x, *statistics, w, b, training, eps=1e-5 if small_eps else 0.1)


RESAMPLINGS = {
    "nearest": {"mode": "nearest"},
    "bilinear": {"mode": "bilinear"},
    "corners": {"mode": "bilinear", "align_corners": True},
}


def interpolate(x, how):
    return F.interpolate(x, scale_factor=2, **RESAMPLINGS[how])


OPERATORS = {
    "add": Operator("ab ab", torch.add, {"alpha": (1, 3)}, ANY, VAST),
    "add-broadcast": Operator("ab b", lambda x, y: x + y, values=ANY),
    "sub": Operator("ab a1", torch.sub, {"alpha": (1, -2)}, ANY),
    "mul": Operator("abc bc", lambda x, y: x * y, values=ANY),
    "div": Operator("ab ab:above", lambda x, y: x / y, values=FLOAT),
    "pow": unary(torch.pow, "above", exponent=(1.5, 2, -1, 0.5)),
    "exp": unary(torch.exp, values=("special", "halves", "masked")),
    "log": unary(torch.log, "above"),
    "rsqrt": unary(torch.rsqrt, "above"),
    "tanh": unary(torch.tanh, values=(*FLOAT, "masked")),
    "sigmoid": unary(torch.sigmoid, values=(*FLOAT, "masked")),
    "relu": unary(torch.relu, values=TIED),
    "gelu": unary(F.gelu, values=("spread", "logits"), approximate=("none", "tanh")),
    "silu": unary(F.silu, values=("spread", "logits")),
    "clamp": unary(torch.clamp, min=(-0.4567, None, 0.125), max=(0.3456, 0.8125)),
    "where": Operator("ab ab", lambda x, y: torch.where(x > 0, x, y), values=ANY),
    "masked_fill": Operator(
        "ab ab:index", lambda x, i, value: x.masked_fill(i > 8, value), {"value": (-5, 0)}, MOVED
    ),
    "sum": Operator("ab:above", lambda x: (x + 1).sum(), values=ANY),
    "sum-dim": Operator("abc", lambda x, **how: (x + 1).sum(**how), {**ALONG, **LAST}, ANY),
    "mean": Operator("ab:above", torch.mean, values=FLOAT, sizes=VAST),
    "mean-dim": Operator("ab:above", torch.mean, {**DIM, "keepdim": (True, False)}, FLOAT),
    "prod": Operator("ab:above", torch.prod, ALONG, (), SMALL),
    "amax": Operator("ab:below", torch.amax, ALONG, TIED),
    "amin": Operator("ab:above", torch.amin, {**ALONG, **LAST}, ANY),
    "max": Operator("ab:below", torch.max, values=ANY),
    "max-dim": Operator(
        "ab:below", lambda x, **how: x.max(**how)[0], {**ALONG, **LAST}, ANY, selects=True
    ),
    "argmax": Operator("ab:below", torch.argmax, ALONG, ("spread", "integers", "halves"), VAST),
    "all": Operator("ab:above", lambda x, **how: (x > 0).all(**how), ALONG, ANY),
    "var": Operator("AB:above", torch.var, {**ALONG, "correction": (1, 0, 2)}, MOMENTS),
    "norm": Operator("ab", torch.linalg.vector_norm, {**ALONG, **LAST, "ord": (2, 1, 3)}),
    "logsumexp": Operator("ab:below", torch.logsumexp, ALONG, LOGITS),
    "cumsum": Operator("ab", torch.cumsum, DIM, ANY),
    "sort": Operator(
        "ab:above",
        lambda x, **how: x.sort(**how)[0],
        {**DIM, "descending": (False, True)},
        ANY,
        selects=True,
    ),
    "topk": Operator(
        "AB:below",
        lambda x, **how: x.topk(**how)[0],
        {"k": (2, 1, 3), **LAST, "largest": (True, False)},
        ("spread", "integers"),
        selects=True,
    ),
    # Padding that is zero going in is not zero when it is multiplied.
    "matmul": product("ab bc", lambda x, y: (x + 1) @ (y + 1), ANY),
    "matvec": Operator("ab b", lambda x, y: x @ y, values=("spread", "integers")),
    "bmm": product("abc acd", torch.bmm),
    "linear": product(
        "ab cb c",
        lambda x, w, b, bias: F.linear(x, w, b if bias else None),
        ("spread",),
        bias=(True, False),
    ),
    "einsum": product("abc cd", lambda x, y: torch.einsum("abc,cd->adb", x, y)),
    "attention": product(
        "nab ncb ncb", lambda q, k, v: (q @ k.transpose(1, 2)).softmax(-1) @ v, ()
    )._replace(cases=24, sizes=MEDIUM),
    "reshape": Operator("ab", lambda x: x.reshape(x.shape[1], x.shape[0]), values=MOVED),
    "flatten": Operator("abc", torch.flatten, {"start_dim": (0, 1), "end_dim": (1, -1)}, MOVED),
    "unflatten": Operator(
        "a6", lambda x, sizes: x.unflatten(1, sizes), {"sizes": ((2, 3), (3, -1))}, MOVED
    ),
    "transpose": unary(torch.t, values=MOVED),
    "permute": Operator("abc", torch.permute, {"dims": ((2, 0, 1), (1, 0, 2), (0, -1, 1))}, MOVED),
    "squeeze": Operator("a1b", torch.squeeze, {"dim": (1, -2)}, MOVED),
    "expand": Operator(
        "a1", lambda x, size: x.expand(size), {"size": ((-1, 5), (2, -1, 4))}, MOVED
    ),
    "repeat": Operator(
        "ab", lambda x, times: x.repeat(times), {"times": ((2, 1), (1, 3), (2, 2, 1))}, MOVED
    ),
    "slice": Operator("AB", lambda x, by: x[by:, :-by], {"by": (1, 2)}, MOVED),
    "slice-step": Operator("Ab", lambda x, step: x[::step], {"step": (2, 3)}, MOVED),
    "select": Operator("ab", torch.select, {**DIM, "index": (-1, 0)}, MOVED),
    "split": Operator("AB", lambda x, dim: x.split(2, dim)[-1], DIM, MOVED, MEDIUM),
    "cat": Operator("ab cb", lambda x, y, dim: torch.cat([x, y], dim), {"dim": (0, -2)}, MOVED),
    "stack": Operator("ab ab", lambda x, y, dim: torch.stack([x, y], dim), LAST, MOVED),
    "flip": Operator("ab", torch.flip, {"dims": ((0,), (-1,), (0, 1))}, MOVED),
    "roll": Operator("Ab", torch.roll, {"shifts": (2, -1, 9), "dims": (0, 1)}, MOVED),
    "pad": Operator(
        "Ab", F.pad, {"pad": ((1, 2, 0, 1), (0, 3), (0, 0, -1, 2)), "value": (7, 0)}, MOVED
    ),
    "tril": Operator("ab", torch.tril, {"diagonal": (0, 1, -2)}, MOVED),
    "index": Operator("ab c:index", lambda x, i: x[i % x.shape[0]], values=MOVED),
    "index_select": Operator(
        "ab c:index", lambda x, i, dim: x.index_select(dim, i % x.shape[dim]), LAST, MOVED
    ),
    "gather": Operator("ab cb:index", lambda x, i: x.gather(0, i % x.shape[0]), values=MOVED),
    "scatter_add": product("ab cb:index cb", lambda x, i, y: x.scatter_add(0, i % x.shape[0], y)),
    "embedding": Operator(
        "ab cd:index",
        lambda table, i, **how: F.embedding(i % table.shape[0], table, **how),
        {"padding_idx": (None, 0), "scale_grad_by_freq": (False, False, True)},
        ("special",),
        cases=24,
    ),
    "softmax": Operator("ab:below", torch.softmax, DIM, LOGITS, VAST),
    "log_softmax": Operator("ab:below", torch.log_softmax, LAST, LOGITS),
    "cross_entropy": Operator(
        "aB a:index",
        cross_entropy,
        {
            "reduction": ("mean", "sum", "none"),
            "ignore_index": (-100, 1),
            "label_smoothing": (0, 0.25),
        },
        ("logits",),
        cases=16,
    ),
    "mse_loss": Operator("ab ab", F.mse_loss, {"reduction": ("mean", "sum", "none")}),
    "layer_norm": Operator(
        "aB B B", layer_norm, {"affine": (True, False), "small_eps": (False, True)}, ("offset",)
    ),
    "rms_norm": Operator("aB:above B", lambda x, w: x * (x * x).mean(1, keepdim=True).rsqrt() * w),
    "batch_norm": Operator(
        "Ab b b", batch_norm, {"training": (True, False), "small_eps": (False, True)}, ("offset",)
    ),
    "conv1d": product(
        "abC db2", F.conv1d, ("spread",), padding=(1, 0), stride=(1, 2), dilation=(1, 1, 2)
    ),
    "conv2d": product(
        "naBC da22", F.conv2d, ("spread",), padding=(0, 0, 1), stride=(1, 1, 2), dilation=(1, 1, 2)
    )._replace(sizes=MEDIUM),
    "max_pool2d": Operator(
        "naBC:below",
        F.max_pool2d,
        {"kernel_size": (2, 3), "stride": (2, 1), "padding": (0, 1), "ceil_mode": (False, True)},
        sizes=MEDIUM,
        selects=True,
    ),
    "avg_pool2d": Operator(
        "naBC",
        F.avg_pool2d,
        {
            "kernel_size": (2, 3),
            "stride": (2, 1),
            "padding": (0, 1),
            "count_include_pad": (True, False),
        },
        sizes=MEDIUM,
    ),
    "smooth": Operator("ab", family.smooth, cases=6),
    "of-positives": Operator("ab:above", family.of_positives, cases=6),
    "activations": Operator("ab", family.activations, {"slope": (1, 0.25)}, ("logits",), cases=6),
    "rounding": Operator("ab", family.rounding, only=("halves", *FLOAT), cases=8, exact=True),
    "of-two": Operator("ab ab:above", family.of_two, {"scalar": (0.1, -3)}, ("spread",), cases=6),
    "comparisons": Operator("ab ab", family.comparisons, values=TIED, cases=8),
    "of-integers": Operator(
        "ab ab", family.of_integers, {"divisor": (7, -3)}, only=("integers",), cases=6
    ),
    "promotions": Operator("ab ab", family.promotions, values=ANY, cases=6),
    "in-place": Operator("ab ab", family.in_place, cases=6),
    "statistics": Operator("AB", family.statistics, only=("logits",), cases=4),
    "running-statistics": Operator(
        "Ab b b:above", family.running_statistics, {"momentum": (0.1, 0.5)}, (), cases=6
    ),
    "pad-modes": Operator(
        "nAB",
        F.pad,
        {"mode": ("reflect", "replicate", "circular"), "pad": ((1, 2), (2, 0, 1, 1))},
        (),
        MEDIUM,
        cases=8,
    ),
    "like": Operator("ab", family.like, values=MOVED, cases=4),
    "max-indices": Operator("ab", lambda x, **how: x.max(**how)[1], ALONG, ("halves", "integers")),
    "argmin": Operator("ab:above", torch.argmin, {"dim": (None, 0, -1)}, ("halves",), cases=8),
    "argsort": Operator(
        "ab",
        lambda x, **how: x.sort(stable=True, **how)[1],
        {**DIM, "descending": (False, True)},
        only=("halves", "usual"),
    ),
    "any": Operator("ab", lambda x, **how: (x > 0.5).any(**how), ALONG, cases=6),
    "count": Operator("ab", lambda x, **how: (x > 0).sum(**how), ALONG, cases=6),
    "sum-dims": Operator(
        "abc", torch.sum, {"dim": ((0, 2), (-1, 1)), "keepdim": (False, True)}, ANY, cases=8
    ),
    "std": Operator("AB", torch.std, {**ALONG, "correction": (1, 0)}, ("offset",), cases=8),
    "addmm": Operator("c ab bc", torch.addmm, {"beta": (1, 0.5, 0), "alpha": (1, -2)}),
    "baddbmm": Operator("abd abc acd", torch.baddbmm, {"beta": (1, 0.5), "alpha": (1, -2)}),
    "batched-matmul": Operator("nab bc", torch.matmul, sizes=MEDIUM),
    "scaled-attention": Operator(
        "nhab nhcb nhcb",
        F.scaled_dot_product_attention,
        {"is_causal": (False, True), "scale": (None, 2)},
        (),
        MEDIUM,
        cases=8,
        # On the CPU, DTensor 2.9 has no strategy for it, and 2.16 searches for one for over 25 s.
        profiles=("gspmd",),
    ),
    "grouped-conv": Operator(
        "n4C 423 4", partial(F.conv1d, groups=2), {"padding": (0, 2)}, cases=8
    ),
    "conv_transpose": Operator(
        "naC ad2", F.conv_transpose1d, {"stride": (1, 2), "padding": (0, 1)}, cases=8
    ),
    "group_norm": Operator(
        "n4C 4 4", lambda x, w, b: F.group_norm(x, 2, w, b, 0.1), values=("offset",), cases=8
    ),
    "interpolate": Operator("naBC", interpolate, {"how": tuple(RESAMPLINGS)}, (), MEDIUM, cases=8),
    "nll_loss": Operator(
        "aB a:index B:above",
        lambda x, i, w, **how: F.nll_loss(x, i % x.shape[1], w.detach(), **how),
        {"reduction": ("mean", "sum", "none"), "ignore_index": (-100, 1)},
        (),
    ),
    "binary_cross_entropy": Operator(
        "ab ab",
        lambda x, y: F.binary_cross_entropy_with_logits(x, (y > 0).to(x.dtype), reduction="sum"),
        values=("logits",),
        cases=6,
    ),
    "index_add": Operator(
        "ab c:index cb", lambda x, i, y: x.index_add(0, i % x.shape[0], y, alpha=2), cases=8
    ),
    "index_put": Operator(
        "ab c:index cb", lambda x, i, y: x.index_put((i % x.shape[0],), y, True), cases=8
    ),
    "negative-index": Operator("ab c:index", lambda x, i: x[-1 - i % x.shape[0]], cases=6),
    "triu": Operator("abc", torch.triu, {"diagonal": (0, 1, -2)}, MOVED, cases=6),
    "totals": Operator("ab", family.totals, DIM, only=("integers",), cases=6),
    # DTensor caches each output's shape, so two calls that differ in one number test its key.
    "topk-twice": Operator(
        "Ab", lambda x: {f"k={k}": x.detach().topk(k, 0)[0] for k in (1, 3)}, cases=2
    ),
    "pad-twice": Operator(
        "Ab", lambda x: {f"by {n}": F.pad(x.detach(), (0, n)) for n in (1, 3)}, cases=2
    ),
    "embedding-two-tables": Operator(
        "2b 3b cd:index",
        lambda short, long, i: torch.cat([F.embedding(i % 2, short), F.embedding(i % 3, long)]),
        values=(),
        profiles=("dtensor",),
    ),
}
