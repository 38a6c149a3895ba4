"""Clones and copies keep values and sharding, and are independent of their sources."""

import copy

import torch

from spmd_conformance.cases.check import conformance
from spmd_conformance.cases.draw import DTYPES, FLOATS, INTEGERS, unannotated
from spmd_conformance.cases.values import values
from spmd_conformance.compare.observations import announced, laid_out, on_host, valued

from .steps import Network, network_cases, optimizer_for, parameter, place, train, update

GSPMD = ("gspmd",)


def source(draw):
    return {"x": draw.tensor(pending=True), "sync": draw.one_in(2)}


def ready(spmd, case, sync):
    tensor = place(spmd, case)
    if sync:
        spmd.sync()
    return tensor


def kept(spmd, name, tensor, case):
    """Observations that `tensor` has the layout of `case`, both before and after a sync."""
    early = spmd.profile == "gspmd" and case.split
    before = {f"{name} before a sync": announced(spmd, tensor)} if early else {}
    return {**before, name: laid_out(spmd, tensor)}


def as_placed(spmd, tensor, case):
    """The compiler chooses the layout of a result that nobody annotated."""
    return (valued if case.pending and case.mesh is None else laid_out)(spmd, tensor)


@conformance("COPY-1", source, cases=70)
def test_clone_keeps_sharding(spmd, x, sync):
    tensor = ready(spmd, x, sync)
    return {**kept(spmd, "clone", tensor.clone(), x), "x": laid_out(spmd, tensor)}


@conformance(
    "COPY-1", lambda draw: {"x": unannotated(draw.tensor(pending=True))}, cases=8, profiles=GSPMD
)
def test_clone_of_an_unannotated_tensor(spmd, x):
    return {"clone": as_placed(spmd, place(spmd, x).clone(), x)}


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
    if draw.one_in(2):
        family = draw.pick([FLOATS[:3], ("float32", "float64"), INTEGERS])
        return "extreme", *draw.shuffled(family)[:2]
    return "positive", *draw.shuffled(DTYPES)[:2]


def split_source(draw, kind):
    src = draw.tensor(split=True, pending=draw.one_in(3))
    dst = laid_out_as(draw, src, kind)
    if kind == "cast":
        fill, first, second = cast_pair(draw)
        src, dst = src._replace(fill=fill, dtype=first), dst._replace(dtype=second)
    return {"dst": dst, "src": src, "sync": draw.one_in(2)}


@conformance(
    "COPY-2", split_source, variants=["alike", "different", "replicated"], cases=14, min_devices=2
)
@conformance("COPY-2", split_source, variants=["cast"], cases=6, min_devices=2)
@conformance(
    "COPY-2", split_source, variants=["unannotated"], cases=14, profiles=GSPMD, min_devices=2
)
def test_copy_from_a_split_source(spmd, dst, src, sync):
    destination, tensor = place(spmd, dst), ready(spmd, src, sync)
    destination.copy_(tensor)
    return {"dst": laid_out(spmd, destination), "src": laid_out(spmd, tensor)}


def any_source(draw, kind):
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


def copied(spmd, dst, src, kind):
    destination = place(spmd, dst)
    tensor = values(src) if kind == "host" else place(spmd, src)
    destination.copy_(tensor)
    return destination, tensor


@conformance("COPY-3", any_source, variants=["replicated", "broadcast"], cases=8)
@conformance("COPY-3", any_source, variants=["unannotated", "host"], cases=10, profiles=GSPMD)
def test_copy_gives_the_sources_values(spmd, dst, src, kind):
    destination, tensor = copied(spmd, dst, src, kind)
    return {"dst": valued(spmd, destination), "src": as_placed(spmd, tensor, src)}


@conformance("COPY-3", lambda draw: {"x": draw.tensor()}, cases=5, profiles=GSPMD)
def test_copy_to_the_host(spmd, x):
    tensor, host = place(spmd, x), values(x._replace(salt=x.salt + 1))
    host.copy_(tensor)
    return {"host": on_host(host), "x": laid_out(spmd, tensor)}


@conformance("COPY-4", any_source, variants=["unannotated", "host"], cases=10)
def test_unsharded_source_leaves_the_layout(spmd, dst, src, kind):
    return {"dst": laid_out(spmd, copied(spmd, dst, src, kind)[0])}


def assigned(draw, kind):
    src = draw.tensor(split=True, dtypes=FLOATS)
    dst = laid_out_as(draw, src, kind)
    if kind == "from-unannotated":
        src = unannotated(src)
    # torch itself refuses `.data =` between a tensor and a subclass.
    held = "plain" if "unannotated" in kind else src.held
    return {"dst": dst._replace(held=held), "src": src._replace(held=held)}


@conformance(
    "COPY-5", assigned, variants=["different", "unannotated", "from-unannotated"], cases=12
)
def test_assigning_data_keeps_sharding(spmd, dst, src):
    destination, tensor = place(spmd, dst), place(spmd, src)
    destination.data = tensor
    return {"dst": laid_out(spmd, destination), "src": laid_out(spmd, tensor)}


@conformance("COPY-6", source, cases=20)
def test_deepcopy_of_a_tensor(spmd, x, sync):
    tensor = ready(spmd, x, sync)
    return {**kept(spmd, "copy", copy.deepcopy(tensor), x), "x": laid_out(spmd, tensor)}


def module_cases(draw):
    weight = draw.tensor(dtypes=FLOATS, split=True)
    return {"weight": weight, "buffer": draw.tensor(mesh=weight.mesh)._replace(held=weight.held)}


def module_of(spmd, weight, buffer):
    module = torch.nn.Module()
    module.weight = parameter(spmd, weight)
    module.register_buffer("buffer", place(spmd, buffer))
    return module


@conformance("COPY-6", module_cases, cases=12)
def test_deepcopy_of_a_module(spmd, weight, buffer):
    module = module_of(spmd, weight, buffer)
    twin, lone = copy.deepcopy(module), copy.deepcopy(module.weight)
    return {
        "weight": laid_out(spmd, twin.weight),
        "buffer": laid_out(spmd, twin.buffer),
        "parameter alone": laid_out(spmd, lone),
        "is a parameter": isinstance(lone, torch.nn.Parameter) and lone.requires_grad,
        "original": laid_out(spmd, module.weight),
    }


COPIES = {
    "clone": lambda spmd, tensor, x: tensor.clone(),
    "deepcopy": lambda spmd, tensor, x: copy.deepcopy(tensor),
    "copy_": lambda spmd, tensor, x: place(spmd, x._replace(salt=x.salt + 1)).copy_(tensor),
    "to": lambda spmd, tensor, x: tensor.to(tensor.dtype, copy=True),
}


def one_side_updated(draw, variant):
    way, side = variant.split("-updating-")
    return {
        "x": draw.tensor(fills=["distinct"]),
        "way": way,
        "side": side,
        "how": draw.pick(["add", "zero"]),
        "sync": draw.one_in(2),
    }


SIDES = [f"{way}-updating-{side}" for way in COPIES for side in ("source", "copy")]


@conformance("COPY-7", one_side_updated, variants=SIDES, cases=4)
def test_copies_are_independent(spmd, x, way, side, how, sync):
    tensor = place(spmd, x)
    twin = COPIES[way](spmd, tensor, x)
    if sync:
        spmd.sync()
    update(tensor if side == "source" else twin, how)
    return {"copy": valued(spmd, twin, "exact"), "x": valued(spmd, tensor, "exact")}


@conformance("COPY-8", source, cases=20)
def test_detach_keeps_sharding(spmd, x, sync):
    tensor = ready(spmd, x, sync).requires_grad_(x.dtype in FLOATS)
    detached = tensor.detach()
    return {"detached": laid_out(spmd, detached), "requires grad": detached.requires_grad}


@conformance(
    "COPY-8", lambda draw: {"x": draw.tensor(fills=["distinct"]), "back": draw.one_in(2)}, cases=5
)
def test_detach_shares_values(spmd, x, back):
    tensor = place(spmd, x)
    detached = tensor.detach()
    update(detached if back else tensor, "add")
    return {"detached": valued(spmd, detached, "exact"), "x": valued(spmd, tensor, "exact")}


def conversion(draw):
    fill, first, second = cast_pair(draw)
    return {"x": draw.tensor(dtypes=[first], fills=[fill]), "dtype": second}


@conformance("COPY-9", conversion, cases=12)
def test_to_converts_values(spmd, x, dtype):
    tensor = place(spmd, x)
    return {
        "converted": valued(spmd, tensor.to(getattr(torch, dtype))),
        "to its own device": laid_out(spmd, tensor.to(tensor.device)),
        "x": laid_out(spmd, tensor),
    }


def stored_state(draw, kind):
    cases = module_cases(draw)
    stored = [laid_out_as(draw, case, kind)._replace(pending=False) for case in cases.values()]
    return {**cases, "stored": stored, "kind": kind}


@conformance("COPY-10", stored_state, variants=["alike", "different"], cases=6)
@conformance("COPY-10", stored_state, variants=["host"], cases=6, profiles=GSPMD)
def test_load_state_dict(spmd, weight, buffer, stored, kind):
    module = module_of(spmd, weight, buffer)
    tensors = [values(case) if kind == "host" else place(spmd, case) for case in stored]
    module.load_state_dict(dict(zip(["weight", "buffer"], tensors, strict=True)))
    return {
        "weight": (laid_out if stored[0].split else valued)(spmd, module.weight),
        "buffer": (laid_out if stored[1].split else valued)(spmd, module.buffer),
        "stored weight": laid_out(spmd, tensors[0]),
    }


def training(draw, name):
    return {**network_cases(draw), "name": name}


@conformance("COPY-11", training, variants=["sgd", "momentum", "adam"], cases=2, min_devices=2)
def test_sharding_survives_optimizer_steps(spmd, first, second, batch, name):
    model = Network(spmd, first, second)
    train(spmd, model, optimizer_for(model, name), place(spmd, batch), 5 if name == "sgd" else 2)
    return {
        "first": laid_out(spmd, model.first, "close"),
        "second": valued(spmd, model.second, "close"),
    }


@conformance("COPY-11", lambda draw: {"x": draw.tensor(dtypes=FLOATS)}, cases=16)
def test_sharding_survives_syncs(spmd, x):
    weight = parameter(spmd, x)
    spmd.sync()
    spmd.sync()
    return {"weight": laid_out(spmd, weight)}
