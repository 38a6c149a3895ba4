"""`to_local`, and gradients through it and through sharded tensors."""

import torch

from spmd_conformance.cases.check import conformance
from spmd_conformance.cases.draw import FLOATS
from spmd_conformance.cases.types import TensorCase
from spmd_conformance.cases.values import values
from spmd_conformance.compare.observations import laid_out, on_host, valued

from .steps import annotate, leaf, on_device, place, update, weighted_sum


def differentiable(draw, **choices):
    return {"x": draw.tensor(dtypes=FLOATS, fills=["small"], **choices)}


def with_variant(draw, how):
    return {**differentiable(draw), "how": how}


@conformance("LOCAL-1", lambda draw: {"x": draw.tensor(pending=True)}, cases=24)
def test_to_local_is_the_whole_value(spmd, x):
    tensor, ordinary = place(spmd, x), spmd.to_device(torch.zeros(1))
    local = spmd.to_local(tensor)
    return {
        "is ordinary": type(local) is type(ordinary),
        "is on the same device": local.device == ordinary.device,
        "local": valued(spmd, local),
        # LAYOUT-9 checks the layout of a pending result.
        "x": (valued if x.pending else laid_out)(spmd, tensor),
    }


def one_side_updated(draw, side):
    return {"x": draw.tensor(fills=["distinct"]), "side": side, "how": draw.pick(["add", "zero"])}


@conformance("LOCAL-2", one_side_updated, variants=["local", "sharded"], cases=6)
def test_to_local_has_its_own_storage(spmd, x, side, how):
    tensor = place(spmd, x)
    local = spmd.to_local(tensor)
    update(local if side == "local" else tensor, how)
    return {"local": valued(spmd, local, "exact"), "x": valued(spmd, tensor, "exact")}


GRAD_MODES = ["off", "set-before-sharding", "set-after-sharding", "no_grad"]


@conformance("LOCAL-3", with_variant, variants=GRAD_MODES, cases=8)
def test_to_local_keeps_requires_grad(spmd, x, how):
    tensor = annotate(spmd, on_device(spmd, x).requires_grad_(how == "set-before-sharding"), x)
    if how in ("set-after-sharding", "no_grad"):
        tensor.requires_grad_()
    with torch.set_grad_enabled(how != "no_grad"):
        local = spmd.to_local(tensor)
    return {"local requires grad": local.requires_grad, "x requires grad": tensor.requires_grad}


EXISTING = ["none", "assigned", "from-backward", "copy-updated", "original-updated"]


@conformance("LOCAL-4", with_variant, variants=EXISTING, cases=4)
def test_existing_gradient_is_copied(spmd, x, how):
    tensor = leaf(spmd, x)
    if how == "from-backward":
        weighted_sum(spmd, tensor, x).backward()
    elif how != "none":
        tensor.grad = place(spmd, x._replace(salt=x.salt + 1))
    local = spmd.to_local(tensor)
    if how.endswith("updated"):
        update((local if how == "copy-updated" else tensor).grad, "add")
    # Reading `grad` of a non-leaf warns unless it has one, or is told to keep one.
    local.retain_grad()
    return {
        "local.grad": valued(spmd, local.grad, "exact"),
        "x.grad": valued(spmd, tensor.grad, "exact"),
    }


ROUTES = ["leaf", "non-leaf", "two-passes", "also-directly", "called-twice", "under-no_grad"]


@conformance("LOCAL-5", with_variant, variants=ROUTES, cases=4)
def test_backward_through_to_local(spmd, x, how):
    tensor = leaf(spmd, x)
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
    return {"x.grad": valued(spmd, tensor.grad, "exact"), "x": laid_out(spmd, tensor)}


@conformance(
    "LOCAL-5",
    lambda draw, dtype: {"x": draw.tensor(dtypes=[dtype], fills=["small"])},
    variants=["float32", "float64"],
    cases=2,
)
def test_backward_keeps_full_precision(spmd, x):
    tensor = leaf(spmd, x)
    weighted_sum(spmd, spmd.to_local(tensor), x, fill="mixed").backward()
    return {"x.grad": valued(spmd, tensor.grad, "exact")}


@conformance("LOCAL-5", differentiable, cases=4)
def test_backward_reaches_the_tensor_that_was_annotated(spmd, x):
    tensor = on_device(spmd, x).requires_grad_()
    weighted_sum(spmd, spmd.to_local(annotate(spmd, tensor, x)), x).backward()
    return {"x.grad": valued(spmd, tensor.grad, "exact")}


@conformance("LOCAL-6", lambda draw: differentiable(draw, even=True, split=True), cases=6)
def test_gradient_has_its_tensors_layout(spmd, x):
    tensor = leaf(spmd, x)
    weighted_sum(spmd, spmd.to_local(tensor), x).backward()
    return {"x.grad": laid_out(spmd, tensor.grad, "exact")}


@conformance("LOCAL-7", with_variant, variants=["leaf", "two-passes", "through-clone"], cases=4)
def test_backward_through_a_sharded_tensor(spmd, x, how):
    tensor = leaf(spmd, x)
    for salt in range(2 if how == "two-passes" else 1):
        used = tensor.clone() if how == "through-clone" else tensor
        weighted_sum(spmd, used * tensor, x, salt).backward()
    return {"x.grad": valued(spmd, tensor.grad, "exact")}


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


@conformance("LOCAL-7", differentiable, cases=4)
def test_backward_through_updates_and_custom_functions(spmd, x):
    tensor = leaf(spmd, x)
    result = Doubled.apply(Doubled.apply(tensor).mul_(-3))
    weighted_sum(spmd, result, x).backward()
    return {"x.grad": valued(spmd, tensor.grad, "exact")}


def annotated_in_graph(draw, how):
    return {"x": differentiable(draw)["x"]._replace(held="wrapper"), "how": how}


@conformance(
    "LOCAL-7", annotated_in_graph, variants=["leaf", "non-leaf"], cases=4, profiles=("gspmd",)
)
def test_wrapper_and_plain_tensor_share_a_gradient(spmd, x, how):
    tensor = on_device(spmd, x).requires_grad_()
    wrapper = annotate(spmd, tensor if how == "leaf" else tensor * 2, x)
    (weighted_sum(spmd, 3 * wrapper, x) + tensor.sum()).backward()
    return {"x.grad": on_host(spmd.to_host(tensor.grad), "exact")}


@conformance("LOCAL-8", lambda draw: {"x": draw.tensor(fills=["distinct"])}, cases=60)
def test_to_local_is_this_ranks_shard(spmd, x):
    tensor = place(spmd, x)
    seen = {}
    for rank, local in spmd.to_local_by_rank(tensor, False).items():
        seen[f"rank {rank}"] = on_host(local.cpu())
        seen[f"rank {rank} is ordinary"] = type(local) is torch.Tensor
        update(local, "add")
    return {**seen, "x after updating each local": laid_out(spmd, tensor, "exact")}


def by_rank(draw, how):
    return {"x": draw.tensor(dtypes=["float32", "float64"], fills=["small"]), "how": how}


@conformance("LOCAL-9", by_rank, variants=["default", "partial", "two-passes"], cases=16)
def test_local_gradients_stay_on_their_ranks(spmd, x, how):
    tensor = leaf(spmd, x)
    for salt in range(2 if how == "two-passes" else 1):
        losses = []
        for rank, local in spmd.to_local_by_rank(tensor, how == "partial").items():
            weights = TensorCase(tuple(local.shape), x.dtype, fill="small", salt=salt + 2 * rank)
            losses.append((local * values(weights).to(local.device)).sum())
        sum(losses).backward()
    return {"x.grad": laid_out(spmd, tensor.grad, "exact")}
