"""`to_local`, and gradients through it and through sharded tensors."""

from typing import Literal

import torch

from spmd_conformance.cases.draw import FLOATS, LONG
from spmd_conformance.cases.types import TensorCase
from spmd_conformance.cases.values import values
from spmd_conformance.programs.calls import one_call
from spmd_conformance.programs.check import conformance, each
from spmd_conformance.programs.demands import same_layout, same_on_host, same_result, same_values
from spmd_conformance.programs.inputs import annotate, leaf, unannotated
from spmd_conformance.programs.program import Program

from .pending import REDUCTIONS, pending_tensor
from .steps import update, weighted_sum

GRAD_MODES = ("off", "set-before-sharding", "set-after-sharding", "no_grad")
EXISTING = ("none", "assigned", "from-backward", "copy-updated", "original-updated", "replaced")
ROUTES = ("leaf", "non-leaf", "two-passes", "also-directly", "called-twice", "under-no_grad")
PASSES = ("default", "partial", "two-passes", "after-partial", "any-gradient")


def differentiable(draw, **choices):
    return {"x": draw.tensor(dtypes=FLOATS, fills=["small"], **choices)}


def in_a_way(draw, how: Literal[(*GRAD_MODES, *EXISTING, *ROUTES, "through-clone")]):
    return {**differentiable(draw), "how": how}


@conformance("LOCAL-1", lambda draw: {"x": draw.tensor(pending=True)}, cases=24)
def test_to_local_is_the_whole_value(x):
    def body(spmd, x, ordinary):
        local = spmd.to_local(x)
        return {
            "is ordinary": lambda: type(local) is type(ordinary),
            "is on the same device": lambda: local.device == ordinary.device,
            "local": local,
            "x": x,
        }

    demands = {
        "is ordinary": same_result(),
        "is on the same device": same_result(),
        "local": same_values(),
        "x": same_values() if x.pending else same_layout(),  # LAYOUT-9 checks a pending one's.
    }
    return Program({"x": x, "ordinary": TensorCase((1,), "float32")}, body, demands)


def one_side_updated(draw, side: Literal["local", "sharded"]):
    return {"x": draw.tensor(fills=["distinct"]), "side": side, "how": draw.pick(["add", "zero"])}


@conformance("LOCAL-2", one_side_updated, each(side=["local", "sharded"]), cases=6)
def test_to_local_has_its_own_storage(x, side, how):
    def body(spmd, x):
        local = spmd.to_local(x)
        update(local if side == "local" else x, how)
        return {"local": local, "x": x}

    return Program({"x": x}, body, same_values("exact"))


@conformance("LOCAL-1", lambda draw: {"x": draw.tensor(fills=["distinct"])}, cases=6)
def test_to_local_is_the_current_value(x):
    def body(spmd, x):
        update(spmd.to_local(x), "zero")
        update(x, "add")
        return {"local": spmd.to_local(x)}

    return Program({"x": x}, body, same_values("exact"))


@conformance("LOCAL-3", in_a_way, each(how=GRAD_MODES), cases=8)
def test_to_local_keeps_requires_grad(x, how):
    def body(spmd, tensor):
        sharded = annotate(spmd, tensor.requires_grad_(how == "set-before-sharding"), x)
        if how in ("set-after-sharding", "no_grad"):
            sharded.requires_grad_()
        with torch.set_grad_enabled(how != "no_grad"):
            local = spmd.to_local(sharded)
        return {
            "local requires grad": lambda: local.requires_grad,
            "x requires grad": lambda: sharded.requires_grad,
        }

    return Program({"tensor": unannotated(x)}, body, same_result())


@conformance("LOCAL-4", in_a_way, each(how=EXISTING), cases=4)
def test_existing_gradient_is_copied(x, how):
    def body(spmd, tensor, gradient=None):
        if how == "from-backward":
            weighted_sum(spmd, tensor, x).backward()
        elif how == "replaced":
            tensor.grad = gradient * 2
            spmd.to_local(tensor)
            tensor.grad = gradient
        elif how != "none":
            tensor.grad = gradient
        local = spmd.to_local(tensor)
        if how in ("copy-updated", "original-updated"):
            update((local if how == "copy-updated" else tensor).grad, "add")
        # Reading `grad` of a non-leaf warns unless it has one, or is told to keep one.
        local.retain_grad()
        return {"local.grad": local.grad, "x.grad": tensor.grad}

    gradient = {} if how in ("none", "from-backward") else {"gradient": x.other_values()}
    return Program({"tensor": leaf(x), **gradient}, body, same_values("exact"))


@conformance("LOCAL-5", in_a_way, each(how=ROUTES), cases=4)
def test_backward_through_to_local(x, how):
    def body(spmd, tensor):
        loss = weighted_sum(spmd, spmd.to_local(tensor * 2 if how == "non-leaf" else tensor), x)
        if how == "two-passes":
            loss.backward()
            loss = weighted_sum(spmd, spmd.to_local(tensor), x, salt=1)
        elif how == "also-directly":
            loss = loss + weighted_sum(spmd, tensor, x, salt=1)
        elif how == "called-twice":
            loss = loss + weighted_sum(spmd, spmd.to_local(tensor), x, salt=1)
        elif how == "under-no_grad":
            with torch.no_grad():
                constant = spmd.to_local(tensor)
            loss = loss + weighted_sum(spmd, constant, x, salt=1)
        loss.backward()
        return {"x.grad": tensor.grad, "x": tensor}

    return Program({"tensor": leaf(x)}, body, {"x.grad": same_values("exact"), "x": same_layout()})


def gradient_through_to_local(x, demand, fill="small"):
    def body(spmd, tensor):
        weighted_sum(spmd, spmd.to_local(tensor), x, fill=fill).backward()
        return {"x.grad": tensor.grad}

    return Program({"tensor": leaf(x)}, body, demand)


def of_dtype(draw, dtype: Literal[FLOATS]):
    return {"x": draw.tensor(dtypes=[dtype], fills=["small"])}


@conformance("LOCAL-5", of_dtype, each(dtype=["float32", "float64"]), cases=2)
def test_backward_keeps_full_precision(x):
    return gradient_through_to_local(x, same_values("exact"), fill="mixed")


@conformance("LOCAL-5", differentiable, cases=8)
def test_backward_carries_any_gradient(x):
    def body(spmd, tensor, gradient):
        spmd.to_local(tensor).transpose(0, -1).backward(gradient)
        return {"x.grad": tensor.grad}

    turned = (*x.shape[1:][-1:], *x.shape[1:-1], *x.shape[:1])
    gradient = TensorCase(turned, x.dtype, fill="extreme")
    return Program({"tensor": leaf(x), "gradient": gradient}, body, same_values("exact"))


@conformance("LOCAL-5", differentiable, cases=4)
def test_backward_reaches_the_tensor_that_was_annotated(x):
    def body(spmd, tensor):
        weighted_sum(spmd, spmd.to_local(annotate(spmd, tensor, x)), x).backward()
        return {"x.grad": tensor.grad}

    return Program({"tensor": leaf(unannotated(x))}, body, same_values("exact"))


@conformance("LOCAL-6", lambda draw: differentiable(draw, even=True, split=True), cases=6)
def test_gradient_has_its_tensors_layout(x):
    return gradient_through_to_local(x, same_layout("exact"))


@conformance("LOCAL-7", in_a_way, each(how=["leaf", "two-passes", "through-clone"]), cases=4)
def test_backward_through_a_sharded_tensor(x, how):
    def body(spmd, tensor):
        for salt in range(2 if how == "two-passes" else 1):
            used = tensor.clone() if how == "through-clone" else tensor
            weighted_sum(spmd, used * tensor, x, salt).backward()
        return {"x.grad": tensor.grad}

    return Program({"tensor": leaf(x)}, body, same_values("exact"))


@conformance("LOCAL-7", lambda draw: differentiable(draw, sizes=LONG), cases=6)
def test_second_derivative(x):
    def body(spmd, tensor):
        loss = weighted_sum(spmd, tensor * tensor, x)
        (first,) = torch.autograd.grad(loss, tensor, create_graph=True)
        weighted_sum(spmd, first, x, salt=1).backward()
        return {"x.grad": tensor.grad}

    return Program({"tensor": leaf(x)}, body, same_values("exact"))


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


@conformance("LOCAL-7", differentiable, cases=4)
def test_backward_through_updates_and_custom_functions(x):
    def body(spmd, tensor):
        result = one_call(Doubled.apply, one_call(Doubled.apply, tensor).mul_(-3))
        weighted_sum(spmd, result, x).backward()
        return {"x.grad": tensor.grad}

    return Program({"tensor": leaf(x)}, body, same_values("exact"))


def annotated_in_graph(draw, how: Literal["leaf", "non-leaf"]):
    return {"x": differentiable(draw)["x"]._replace(held="wrapper"), "how": how}


@conformance(
    "LOCAL-7", annotated_in_graph, each(how=["leaf", "non-leaf"]), cases=4, profiles=("gspmd",)
)
def test_wrapper_and_plain_tensor_share_a_gradient(x, how):
    def body(spmd, tensor):
        wrapper = annotate(spmd, tensor if how == "leaf" else tensor * 2, x)
        (weighted_sum(spmd, 3 * wrapper, x) + tensor.sum()).backward()
        return {"x.grad": spmd.to_host(tensor.grad)}

    return Program({"tensor": leaf(unannotated(x))}, body, same_on_host("exact"))


@conformance("LOCAL-8", lambda draw: {"x": draw.tensor(fills=["distinct"])}, cases=60)
def test_to_local_is_this_ranks_shard(x, devices):
    def body(spmd, x):
        outputs = {}
        for rank, local in spmd.to_local_by_rank(x, False).items():
            outputs[f"rank {rank}"] = local.to("cpu", copy=True)
            new = torch.empty(0, device=local.device)  # A device may have a class of its own.
            outputs[f"rank {rank} is ordinary"] = lambda a=local, b=new: type(a) is type(b)
            update(local, "add")
        return {**outputs, "x after updating each local": x}

    demands = {"x after updating each local": same_layout("exact")}
    for rank in range(devices):
        demands |= {f"rank {rank}": same_on_host(), f"rank {rank} is ordinary": same_result()}
    return Program({"x": x}, body, demands)


def terms(draw):
    return {"x": pending_tensor(draw, draw.pick(REDUCTIONS, "reduction"))}


@conformance("LOCAL-8", terms, cases=8, min_devices=2)
def test_to_local_of_a_pending_reduction_is_its_term(x):
    def body(spmd, x):
        by_rank = spmd.to_local_by_rank(x, False).items()
        return {f"rank {rank}": local.to("cpu", copy=True) for rank, local in by_rank}

    return Program({"x": x}, body, same_on_host())


def by_rank(draw, how: Literal[PASSES]):
    return {"x": draw.tensor(dtypes=FLOATS, fills=["small"], sizes=LONG), "how": how}


@conformance("LOCAL-9", by_rank, each(how=PASSES), cases=16)
def test_local_gradients_stay_on_their_ranks(x, how):
    def body(spmd, tensor):
        if how == "after-partial":
            spmd.to_local_by_rank(tensor, True)
        for salt in range(2 if how == "two-passes" else 1):
            losses = []
            for rank, local in spmd.to_local_by_rank(tensor, how == "partial").items():
                weights = TensorCase(
                    tuple(local.shape), x.dtype, fill="small", salt=salt + 2 * rank
                )
                if how == "any-gradient":  # It arrives transposed, and not all of it is finite.
                    local = local.transpose(0, -1)
                    weights = weights._replace(shape=tuple(local.shape), fill="extreme")
                losses.append((local * values(weights).to(local.device)).sum())
            sum(losses[1:], losses[0]).backward()
        return {"x.grad": tensor.grad}

    # A gradient that is said to be `Partial` may stay a pending sum.
    demand = same_values("exact") if how == "partial" else same_layout("exact")
    return Program({"tensor": leaf(x)}, body, demand)
