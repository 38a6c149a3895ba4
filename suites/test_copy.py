"""Clones and copies keep values and sharding, and are independent of their sources."""

import copy
from typing import Literal

import torch

from spmd_conformance.cases.draw import DTYPES, FLOATS, INTEGERS, MEDIUM
from spmd_conformance.programs.calls import one_call
from spmd_conformance.programs.check import conformance, each
from spmd_conformance.programs.demands import (
    same_label,
    same_layout,
    same_on_host,
    same_result,
    same_values,
)
from spmd_conformance.programs.inputs import leaf, on_host, parameter, unannotated
from spmd_conformance.programs.program import Program

from .pending import REDUCTIONS, pending_tensor
from .steps import update
from .training import Network, network_case, optimizer_for, train

GSPMD = ("gspmd",)
Kind = Literal["alike", "different", "replicated", "unannotated", "host", "cast", "broadcast"]


def source(draw):
    return {"x": draw.tensor(pending=True), "sync": draw.one_in(2, "sync")}


def copy_keeps_layout(name, make_copy, x, sync, profile):
    """Both before and after a sync."""
    early = [f"{name} before a sync"] * (profile == "gspmd" and x.split)

    def body(spmd, x):
        if sync:
            spmd.sync()
        return {**dict.fromkeys([*early, name], make_copy(x)), "x": x}

    demands = {**dict.fromkeys(early, same_label()), name: same_layout(), "x": same_layout()}
    return Program({"x": x}, body, demands)


def as_placed(case):
    """The compiler chooses the layout of a result that nobody annotated."""
    return same_values() if case.pending and case.mesh is None else same_layout()


@conformance("COPY-1", source, cases=70)
def test_clone_keeps_sharding(x, sync, profile):
    return copy_keeps_layout("clone", lambda x: x.clone(), x, sync, profile)


def to_be_viewed(draw):
    x = draw.tensor(ranks=[1, 2], sizes=MEDIUM, split=True)
    x = x._replace(shape=(3, *x.shape), spec=(None, *x.spec))
    return {"x": x, "fresh": draw.one_in(2, "memory format")}


@conformance("COPY-1", to_be_viewed, cases=8)
def test_clone_of_a_view(x, fresh):
    def body(spmd, x):
        view = x.transpose(0, -1)[..., 1:]
        kept = torch.contiguous_format if fresh else torch.preserve_format
        return {"clone": view.clone(memory_format=kept), "x": x}

    return Program({"x": x}, body, {"clone": same_values("exact"), "x": same_layout()})


@conformance(
    "COPY-1", lambda draw: {"x": unannotated(draw.tensor(pending=True))}, cases=8, profiles=GSPMD
)
def test_clone_of_an_unannotated_tensor(x):
    return Program({"x": x}, lambda spmd, x: {"clone": x.clone()}, as_placed(x))


def laid_out_as(draw, other, kind):
    """A tensor with the shape of `other`, and a layout of the given kind."""
    case = draw.beside(other, split=True)
    if kind == "alike":
        case = case._replace(mesh=other.mesh, spec=other.spec)
    elif kind == "replicated":
        case = case._replace(spec=(None,) * len(other.shape))
    elif kind in ("unannotated", "host"):
        case = unannotated(case)
    # Most programs hold all their tensors in one way.
    held = case.held if draw.one_in(4) or case.mesh is None else other.held
    return case._replace(held=held, pending=draw.gspmd and kind != "host" and draw.one_in(8))


def cast_pair(draw):
    """A fill and two dtypes between which C++ defines every conversion of that fill."""
    fill, family = "positive", DTYPES
    if draw.one_in(2, "every bit"):
        fill, family = "extreme", draw.pick([FLOATS[:3], INTEGERS, ("float32", "float64")])
    elif draw.one_in(2, "fractions"):  # To be cut off towards zero, or to count as true.
        return "halves", draw.dtype(FLOATS), draw.dtype(["int32", "int64", "bool", "int8"])
    first = draw.dtype(family)
    return fill, first, draw.dtype([dtype for dtype in family if dtype != first])


def split_source(draw, kind: Kind):
    src = draw.tensor(split=True, pending=draw.one_in(3))
    dst = laid_out_as(draw, src, kind)
    if kind == "cast":
        fill, first, second = cast_pair(draw)
        src, dst = src._replace(fill=fill, dtype=first), dst._replace(dtype=second)
    return {"dst": dst, "src": src, "sync": draw.one_in(2, "sync")}


def copied(spmd, dst, src):
    dst.copy_(src)
    return {"dst": dst, "src": src}


@conformance(
    "COPY-2", split_source, each(kind=["alike", "different", "replicated"]), cases=14, min_devices=2
)
@conformance("COPY-2", split_source, each(kind="cast"), cases=10, min_devices=2)
@conformance(
    "COPY-2", split_source, each(kind="unannotated"), cases=14, profiles=GSPMD, min_devices=2
)
def test_copy_from_a_split_source(dst, src, sync):
    def body(spmd, dst, src):
        if sync:
            spmd.sync()
        return copied(spmd, dst, src)

    return Program({"dst": dst, "src": src}, body, same_layout())


def any_source(draw, kind: Kind):
    dst = draw.tensor(split=True)
    src = laid_out_as(draw, dst, kind)
    if kind == "broadcast":
        trailing = dst.shape[draw.integer(0, len(dst.shape)) :]
        shape = [1 if draw.one_in(3) else size for size in trailing]
        src = draw.beside(dst._replace(shape=tuple(shape)))._replace(held=dst.held)
    if kind in ("host", "unannotated", "broadcast") and draw.one_in(3):
        fill, first, second = cast_pair(draw)
        src, dst = src._replace(fill=fill, dtype=first), dst._replace(dtype=second)
    return {"dst": dst, "src": src, "kind": kind}


@conformance("COPY-3", any_source, each(kind=["replicated", "broadcast"]), cases=12)
@conformance("COPY-3", any_source, each(kind=["unannotated", "host"]), cases=10, profiles=GSPMD)
def test_copy_gives_the_sources_values(dst, src, kind):
    if kind == "host":
        demands = {"dst": same_values(), "src": same_on_host()}
        return Program({"dst": dst, "src": on_host(src)}, copied, demands)
    return Program({"dst": dst, "src": src}, copied, {"dst": same_values(), "src": as_placed(src)})


@conformance("COPY-3", to_be_viewed, cases=8)
def test_copy_into_a_view(x, fresh):
    def body(spmd, dst, turned, src):
        dst[1:].copy_(src[:2], non_blocking=fresh)
        turned.transpose(0, -1).copy_(src.transpose(0, -1).contiguous())
        update(src, "zero")
        return {"dst": dst, "turned": turned}

    inputs = {"dst": x, "turned": x.other_values(2), "src": x.other_values()}
    return Program(inputs, body, same_values("exact"))


@conformance("COPY-3", lambda draw: {"x": draw.tensor()}, cases=5, profiles=GSPMD)
def test_copy_to_the_host(x):
    def body(spmd, x, host):
        host.copy_(x)
        return {"host": host, "x": x}

    inputs = {"x": x, "host": on_host(x.other_values())}
    return Program(inputs, body, {"host": same_on_host(), "x": same_layout()})


@conformance("COPY-4", any_source, each(kind=["unannotated", "host"]), cases=10)
def test_unsharded_source_leaves_the_layout(dst, src, kind):
    inputs = {"dst": dst, "src": on_host(src) if kind == "host" else src}
    return Program(inputs, lambda spmd, dst, src: {"dst": dst.copy_(src)}, same_layout())


def assigned(draw, kind: Literal["different", "unannotated", "from-unannotated"]):
    src = draw.tensor(split=True, dtypes=FLOATS)
    dst = laid_out_as(draw, src, kind)
    if kind == "from-unannotated":
        src = unannotated(src)
    # torch itself refuses `.data =` between a tensor and a subclass.
    held = src.held if kind == "different" else "plain"
    return {"dst": dst._replace(held=held), "src": src._replace(held=held)}


@conformance(
    "COPY-5", assigned, each(kind=["different", "unannotated", "from-unannotated"]), cases=12
)
def test_assigning_data_keeps_sharding(dst, src):
    def body(spmd, dst, src):
        dst.data = src
        return {"dst": dst, "src": src}

    return Program({"dst": dst, "src": src}, body, same_layout())


def deepcopy(value):
    return one_call(copy.deepcopy, value)


@conformance("COPY-6", source, cases=20)
def test_deepcopy_of_a_tensor(x, sync, profile):
    return copy_keeps_layout("copy", deepcopy, x, sync, profile)


def module_case(draw):
    weight = draw.tensor(dtypes=FLOATS, split=True)
    return {
        "weight": weight,
        "buffer": draw.tensor(mesh=weight.mesh, sizes=MEDIUM)._replace(held=weight.held),
    }


def module_of(weight, buffer):
    module = torch.nn.Module()
    module.weight = weight
    module.register_buffer("buffer", buffer)
    return module


@conformance("COPY-6", module_case, cases=12)
def test_deepcopy_of_a_module(weight, buffer):
    def body(spmd, weight, buffer):
        twin, lone = deepcopy(one_call(module_of, weight, buffer)), deepcopy(weight)
        return {
            "weight": twin.weight,
            "buffer": twin.buffer,
            "parameter alone": lone,
            "original": weight,
            "is a parameter": lambda: isinstance(lone, torch.nn.Parameter) and lone.requires_grad,
        }

    demands = dict.fromkeys(["weight", "buffer", "parameter alone", "original"], same_layout())
    inputs = {"weight": parameter(weight), "buffer": buffer}
    return Program(inputs, body, {**demands, "is a parameter": same_result()})


@conformance("COPY-6", lambda draw: {"x": draw.tensor(dtypes=FLOATS, sizes=MEDIUM)}, cases=6)
def test_deepcopy_keeps_gradients_and_ties(x):
    def body(spmd, x, gradient):
        x.grad = gradient
        first, second = deepcopy([x, x])
        return {"gradient": first.grad, "tied": lambda: first is second and first.requires_grad}

    inputs = {"x": leaf(x), "gradient": x.other_values()}
    return Program(inputs, body, {"gradient": same_values("exact"), "tied": same_result()})


COPIES = {
    "clone": lambda x: x.clone(),
    "deepcopy": deepcopy,
    "copy_": lambda x, other: other.copy_(x),
    "to": lambda x: x.to(x.dtype, copy=True),
}
SIDES = {"updating-source": "source", "updating-copy": "copy"}


def one_side_updated(draw, way: Literal[tuple(COPIES)], side: Literal["source", "copy"]):
    return {
        "x": draw.tensor(fills=["distinct"]),
        "way": way,
        "side": side,
        "how": draw.pick(["add", "zero"], "update"),
        "sync": draw.one_in(2, "sync"),
    }


@conformance("COPY-7", one_side_updated, each(way=list(COPIES), side=SIDES), cases=4)
def test_copies_are_independent(x, way, side, how, sync):
    def body(spmd, x, **other):
        twin = COPIES[way](x, **other)
        if sync:
            spmd.sync()
        update(x if side == "source" else twin, how)
        return {"copy": twin, "x": x}

    other = {"other": x.other_values()} if way == "copy_" else {}
    return Program({"x": x, **other}, body, same_values("exact"))


@conformance("COPY-8", source, cases=20)
def test_detach_keeps_sharding(x, sync):
    def body(spmd, x):
        if sync:
            spmd.sync()
        detached = x.requires_grad_(x.is_floating_point()).detach()
        return {"detached": detached, "requires grad": lambda: detached.requires_grad}

    return Program({"x": x}, body, {"detached": same_layout(), "requires grad": same_result()})


@conformance(
    "COPY-8", lambda draw: {"x": draw.tensor(fills=["distinct"]), "back": draw.one_in(2)}, cases=8
)
def test_detach_shares_values(x, back):
    def body(spmd, x):
        detached = x.detach()
        update(detached if back else x, "add")
        return {"detached": detached, "x": x}

    return Program({"x": x}, body, same_values("exact"))


def conversion(draw):
    fill, first, second = cast_pair(draw)
    return {"x": draw.tensor(dtypes=[first], fills=[fill]), "dtype": second}


@conformance("COPY-9", conversion, cases=30)
def test_to_converts_values(x, dtype):
    def body(spmd, x):
        converted = x.to(getattr(torch, dtype))
        return {"converted": converted, "to its own device": x.to(x.device), "x": x}

    demands = {"converted": same_values(), "to its own device": same_layout(), "x": same_layout()}
    return Program({"x": x}, body, demands)


def stored_state(draw, kind: Kind):
    cases = module_case(draw)
    stored = [laid_out_as(draw, case, kind)._replace(pending=False) for case in cases.values()]
    return {**cases, "stored": stored, "kind": kind}


@conformance("COPY-10", stored_state, each(kind=["alike", "different"]), cases=6)
@conformance("COPY-10", stored_state, each(kind="host"), cases=6, profiles=GSPMD)
def test_load_state_dict(weight, buffer, stored, kind):
    def body(spmd, weight, buffer, stored):
        module = one_call(module_of, weight, buffer)
        one_call(module.load_state_dict, {"weight": stored[0], "buffer": stored[1]})
        return {"weight": module.weight, "buffer": module.buffer, "stored weight": stored[0]}

    inputs = {"weight": parameter(weight), "buffer": buffer}
    inputs["stored"] = [on_host(case) if kind == "host" else case for case in stored]
    demands = {
        "weight": same_layout() if stored[0].split else same_values(),
        "buffer": same_layout() if stored[1].split else same_values(),
        "stored weight": same_on_host() if kind == "host" else same_layout(),
    }
    return Program(inputs, body, demands)


@conformance(
    "COPY-11", network_case, each(name=["sgd", "momentum", "adam"]), cases=3, min_devices=2
)
def test_sharding_survives_optimizer_steps(first, second, batch, name):
    def body(spmd, first, second, batch):
        model = one_call(Network, first, second)
        train(spmd, model, optimizer_for(model, name), batch, 5 if name == "sgd" else 2)
        return {"first": first, "second": second}

    inputs = {"first": parameter(first), "second": parameter(second), "batch": batch}
    return Program(inputs, body, {"first": same_layout("close"), "second": same_values("close")})


@conformance("COPY-11", lambda draw: {"x": draw.tensor(dtypes=FLOATS)}, cases=16)
def test_sharding_survives_syncs(x):
    def body(spmd, weight):
        spmd.sync()
        spmd.sync()
        return {"weight": weight}

    return Program({"weight": parameter(x)}, body, same_layout())


def pending_source(draw):
    src = pending_tensor(draw, draw.pick(REDUCTIONS, "reduction"))
    return {"dst": draw.beside(src), "src": src}


@conformance("COPY-3", pending_source, cases=8, profiles=("dtensor",), min_devices=2)
def test_copy_from_a_pending_reduction(dst, src):
    def body(spmd, dst, src):
        return {"dst": dst.copy_(src), "src": src}

    return Program({"dst": dst, "src": src}, body, same_values("close"))
