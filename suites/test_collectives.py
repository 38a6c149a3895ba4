"""Collectives. Each body runs on every rank, and every rank's result is compared."""

from functools import partial

import torch
from torch.distributed import ReduceOp

from spmd_conformance.programs.check import conformance, each
from spmd_conformance.programs.demands import same_on_host
from spmd_conformance.programs.inputs import ByRank
from spmd_conformance.programs.program import Program

from . import messages, reductions
from .messages import (
    SHAPES,
    WHERE,
    WIDE,
    buffer,
    buffers,
    from_source,
    in_a_form,
    input_of,
    members_of,
    message,
    native_gather,
    one_part_for_each,
    output_of,
    repeated,
    scalar,
    sent,
)
from .reductions import OPERATIONS, operand, reduction, same_reduction, scattered

collective = partial(conformance, mode="ranks")


def swept(requirement, source, *, dtypes=9, large=1, views=0, min_devices=1, **fixed):
    """A variant for each focus, with these numbers of cases."""

    def decorate(test):
        for focus, cases in {"non-contiguous": views, "large": large, "dtypes": dtypes}.items():
            variants = each(**fixed, focus=focus) if cases else []
            collective(requirement, source, variants, cases=cases, min_devices=min_devices)(test)
        return test

    return decorate


def call(rank, name, groups, async_op, *arguments, **options):
    function = partial(getattr(rank.dist, name), group=groups and rank.group(groups), **options)
    if async_op:
        function(*arguments, async_op=True).wait()
    else:
        function(*arguments)


def member(rank, groups, place, role, in_group):
    """The rank at a place in this rank's group, and the argument that names it."""
    members = members_of(rank.index, groups, rank.size)
    place %= len(members)
    return members[place], {f"group_{role}": place} if in_group else {role: members[place]}


def numbered(tensors):
    return {f"output {index}": tensor for index, tensor in enumerate(tensors)}


@collective("COLL-1", scalar, each(where=WHERE), cases=3)
@collective("COLL-1", scalar, each(where="world", dtype=WIDE), cases=1)
@swept("COLL-1", message, large=0, shape="scalar")
@collective("COLL-2", message, each(shape=SHAPES), cases=2)
@collective("COLL-2", message, each(shape="vector", where="world", dtype=WIDE), cases=1)
@swept("COLL-2", message, views=8)
def test_all_gather(x, groups, whole_world, devices, async_op=False, viewed=None):
    def body(rank, tensor, outputs):
        call(rank, "all_gather", groups, async_op, outputs, tensor)
        return {**numbered(outputs), "input": tensor}

    inputs = {"tensor": input_of(x, viewed), "outputs": buffers(x, viewed, groups, devices)}
    return Program(inputs, body, same_on_host())


@collective("COLL-3", in_a_form, each(form=["concatenated", "stacked"]), cases=3)
@collective("COLL-3", in_a_form, each(form="concatenated", where="world", dtype=WIDE), cases=1)
@swept("COLL-3", in_a_form, views=8, form="concatenated")
@collective("COLL-4", in_a_form, each(form="scalar"), cases=2)
@swept("COLL-4", in_a_form, large=0, form="scalar")
def test_all_gather_into_tensor(x, groups, whole_world, form, devices, async_op=False, viewed=None):
    def body(rank, tensor, output):
        call(rank, "all_gather_into_tensor", groups, async_op, output, tensor)
        return {"output": output, "input": tensor}

    count = len(members_of(0, groups, devices))
    shape = repeated(x, count).shape if form == "concatenated" else (count, *x.shape)
    output = output_of(x, viewed, lambda _: buffer(x, shape))
    return Program({"tensor": input_of(x, viewed), "output": output}, body, same_on_host())


@collective("COLL-3", message, each(shape="matrix"), cases=4, profiles=("dtensor",))
def test_all_gather_in_place(x, groups, whole_world, devices, async_op=False):
    """As FSDP calls it: each rank's input is its own part of the output."""

    def body(rank, tensor, output):
        own = output[members_of(rank.index, groups, devices).index(rank.index)].copy_(tensor)
        call(rank, "all_gather_into_tensor", groups, async_op, output.flatten(0, 1), own)
        return {"output": output}

    shape = (len(members_of(0, groups, devices)), *x.shape)
    inputs = {"tensor": input_of(x, None), "output": output_of(x, None, lambda _: buffer(x, shape))}
    return Program(inputs, body, same_on_host())


PINNED, UNPINNED = {"pinned": True}, {"unpinned": False}
DIMENSIONS = {"first-dim": 0, "second-dim": 1, "last-dim": -1}
NATIVE_CORNERS = [
    *each(pin_layout=UNPINNED, where="world", shape="matrix", dim=DIMENSIONS),
    *each(pin_layout=PINNED | UNPINNED, where="world", dtype="int64"),
]


@collective("COLL-4", native_gather, each(pin_layout=PINNED | UNPINNED, shape="scalar"), cases=2)
@collective("COLL-5", native_gather, each(pin_layout=PINNED), cases=6)
@collective("COLL-5", native_gather, each(pin_layout=UNPINNED), cases=2)
@collective("COLL-5", native_gather, NATIVE_CORNERS, cases=1)
@swept("COLL-5", native_gather, views=5, pin_layout=UNPINNED)
def test_native_all_gather(x, groups, whole_world, dim, pin_layout, viewed=None):
    def body(rank, tensor):
        return {"output": rank.all_gather(tensor, dim, groups, pin_layout)}

    return Program({"tensor": input_of(x, viewed)}, body, same_on_host())


@collective("COLL-6", reduction, each(op=OPERATIONS, where=WHERE), cases=3)
@collective("COLL-6", reduction, each(op="SUM", where="world", dtype="int64"), cases=1)
@swept("COLL-6", reduction, dtypes=16, views=8, op="SUM")
@swept("COLL-6", reduction, large=0)
@swept("COLL-19", reduction, dtypes=6, op="AVG")
@swept("COLL-20", reduction, op="bitwise")
def test_all_reduce(x, groups, whole_world, op, async_op=False, viewed=None):
    def body(rank, tensor):
        call(rank, "all_reduce", groups, async_op, tensor, getattr(ReduceOp, op))
        return {"result": tensor}

    tensor = input_of(x, viewed, partial(operand, x, op))
    return Program({"tensor": tensor}, body, same_reduction(x, op))


SCATTERS = [
    *each(form=["list", "tensor"], op="SUM", where=WHERE),
    *each(form="list", op=["MAX", "PRODUCT"]),
    *each(form="tensor", op="MIN"),
]


@collective("COLL-7", scattered, SCATTERS, cases=2)
@collective(
    "COLL-7", scattered, each(form="tensor", op="SUM", where="world", dtype="int64"), cases=1
)
@swept("COLL-7", scattered, dtypes=16, views=8, form="tensor", op="SUM")
@swept("COLL-7", scattered, views=8, form="list")
@collective("COLL-19", scattered, each(form=["list", "tensor"], op="AVG"), cases=2)
def test_reduce_scatter(x, groups, whole_world, op, form, devices, async_op=False, viewed=None):
    def body(rank, parts, output):
        name = "reduce_scatter" if form == "list" else "reduce_scatter_tensor"
        call(rank, name, groups, async_op, output, parts, getattr(ReduceOp, op))
        return {"output": output, "input": parts[0] if form == "list" else parts}

    parts = one_part_for_each(partial(operand, x, op), form, groups, devices)
    inputs = {"parts": input_of(x, viewed, parts), "output": output_of(x, viewed)}
    return Program(inputs, body, same_reduction(x, op))


@collective("COLL-8", from_source, [*each(where=WHERE), *each(fill="extreme")], cases=3)
@collective("COLL-8", from_source, each(where="world", dtype=WIDE), cases=1)
@swept("COLL-8", from_source, views=8)
def test_broadcast(x, groups, whole_world, source, async_op=False, viewed=None, in_group=False):
    def body(rank, tensor):
        _, src = member(rank, groups, source, "src", in_group)
        call(rank, "broadcast", groups, async_op, tensor, **src)
        return {"result": tensor}

    return Program({"tensor": input_of(x, viewed)}, body, same_on_host())


@collective("COLL-9", in_a_form, each(form=["list", "tensor"], where=WHERE), cases=2)
@collective("COLL-9", in_a_form, each(form="list", where="world", dtype="int64"), cases=1)
@collective("COLL-9", in_a_form, each(form="tensor", where="world", dtype=WIDE), cases=1)
@swept("COLL-9", in_a_form, views=8, form=["list", "tensor"])
def test_all_to_all(x, groups, whole_world, form, devices, async_op=False, viewed=None):
    def body(rank, parts, output):
        name = "all_to_all" if form == "list" else "all_to_all_single"
        call(rank, name, groups, async_op, output, parts)
        return numbered(output) if form == "list" else {"output": output}

    parts = input_of(x, viewed, one_part_for_each(partial(sent, x), form, groups, devices))
    inputs = {"parts": parts, "output": buffers(x, viewed, groups, devices, form)}
    return Program(inputs, body, same_on_host())


@swept("COLL-12", messages.rooted, views=8)
def test_gather(x, groups, whole_world, source, in_group, async_op, devices, viewed=None):
    def body(rank, tensor, outputs):
        root, dst = member(rank, groups, source, "dst", in_group)
        outputs = outputs if rank.index == root else None
        call(rank, "gather", groups, async_op, tensor, outputs, **dst)
        return {**numbered(outputs or []), "input": tensor}

    inputs = {"tensor": input_of(x, viewed), "outputs": buffers(x, viewed, groups, devices)}
    return Program(inputs, body, same_on_host())


@collective("COLL-10", message, [*each(shape="scalar", where="world"), *each(where=WHERE)], cases=2)
@collective("COLL-10", message, each(where="world", dtype="int64"), cases=1)
@swept("COLL-10", message)
def test_gather_to_process_0(x, groups, whole_world, devices, async_op=False):
    return test_gather(x, groups, whole_world, 0, False, async_op, devices)


@collective("COLL-11", reductions.unequal_groups, cases=2, min_devices=3)
@swept("COLL-11", reductions.unequal_groups, min_devices=3)
def test_subgroups_of_unequal_size(x, groups, devices):
    def body(rank, tensor, total, outputs):
        group = rank.group(groups)
        rank.dist.all_gather(outputs, tensor, group=group)
        rank.dist.all_reduce(total, group=group)
        return {**numbered(outputs), "sum": total}

    tensor = ByRank(partial(operand, x, "SUM"))
    inputs = {"tensor": tensor, "total": tensor, "outputs": buffers(x, None, groups, devices)}
    demands = dict.fromkeys(numbered(range(devices)), same_on_host())
    return Program(inputs, body, {**demands, "sum": same_reduction(x, "SUM")})


@swept("COLL-13", messages.rooted, views=8)
def test_scatter(x, groups, whole_world, source, in_group, async_op, devices, viewed=None):
    def body(rank, parts, output):
        root, src = member(rank, groups, source, "src", in_group)
        parts = parts if rank.index == root else None
        call(rank, "scatter", groups, async_op, output, parts, **src)
        return {"output": output}

    parts = input_of(x, viewed, one_part_for_each(partial(sent, x), "list", groups, devices))
    return Program({"parts": parts, "output": output_of(x, viewed)}, body, same_on_host())


@swept("COLL-14", reductions.to_a_root, dtypes=16, views=8)
def test_reduce(x, groups, whole_world, op, source, in_group, async_op, viewed=None):
    def body(rank, tensor):
        root, dst = member(rank, groups, source, "dst", in_group)
        call(rank, "reduce", groups, async_op, tensor, op=getattr(ReduceOp, op), **dst)
        # No source says what the other ranks are left with.
        return {"result": tensor} if rank.index == root else {}

    tensor = input_of(x, viewed, partial(operand, x, op))
    return Program({"tensor": tensor}, body, same_reduction(x, op))


@swept("COLL-15", messages.along_a_chain, views=8, min_devices=2)
def test_send_and_recv(
    x, groups, whole_world, source, in_group, async_op, tag, devices, viewed=None
):
    """Each member gets two messages from the one before it. A ring could rightly deadlock."""

    def body(rank, tensors, outputs):
        members = members_of(rank.index, groups, devices)
        place, group, handles = members.index(rank.index), groups and rank.group(groups), []
        for name, role, step, chosen in ("recv", "src", -1, outputs), ("send", "dst", 1, tensors):
            if 0 <= (place - source) % len(members) + step < len(members):
                _, peer = member(rank, groups, place + step, role, in_group)
                function = getattr(rank.dist, "i" * async_op + name)
                handles += [function(tensor, group=group, tag=tag, **peer) for tensor in chosen]
        for handle in handles if async_op else ():
            handle.wait()
        return numbered(outputs)

    tensors = input_of(x, viewed, lambda rank: [sent(x, rank, part, devices) for part in (0, 1)])
    outputs = output_of(x, viewed, lambda _: [buffer(x), buffer(x)])
    return Program({"tensors": tensors, "outputs": outputs}, body, same_on_host())


@swept("COLL-16", messages.split_unevenly)
def test_all_to_all_with_split_sizes(x, groups, whole_world, async_op, empty_parts, devices):
    def rows(sender, receiver):
        empty = empty_parts and sender != receiver and (sender + x.salt) % 2 == receiver // 2 % 2
        return 0 if empty else x.shape[0] + (2 * sender + receiver + x.salt) % 3

    def sizes(rank):
        members = members_of(rank, groups, devices)
        return [rows(other, rank) for other in members], [rows(rank, other) for other in members]

    def body(rank, parts, output):
        call(rank, "all_to_all_single", groups, async_op, output, parts, *sizes(rank.index))
        return {"output": output}

    inputs = {
        "parts": ByRank(lambda r: sent(x._replace(shape=(sum(sizes(r)[1]), *x.shape[1:])), r)),
        "output": ByRank(lambda r: buffer(x, (sum(sizes(r)[0]), *x.shape[1:]))),
    }
    return Program(inputs, body, same_on_host())


@swept("COLL-17", message)
def test_all_gather_of_uneven_sizes(x, groups, whole_world, async_op, devices):
    def of(rank):
        return x._replace(shape=(x.shape[0] + (rank + x.salt) % 3, *x.shape[1:]))

    inputs = {
        "tensor": ByRank(lambda rank: sent(of(rank), rank)),
        "outputs": ByRank(lambda rank: [buffer(of(r)) for r in members_of(rank, groups, devices)]),
    }
    return test_all_gather(x, groups, whole_world, devices, async_op)._replace(inputs=inputs)


@swept("COLL-18", reductions.overlapping)
def test_several_collectives_in_flight(x, groups, whole_world, op, devices):
    def body(rank, first, second, tensor, outputs):
        options = {"group": groups and rank.group(groups), "async_op": True}
        handles = [
            rank.dist.all_reduce(first, getattr(ReduceOp, op), **options),
            rank.dist.all_gather(outputs, tensor, **options),
            rank.dist.all_reduce(second, getattr(ReduceOp, op), **options),
        ]
        for handle in reversed(handles):
            handle.wait()
        return {"first": first, "second": second, **numbered(outputs)}

    inputs = {
        name: ByRank(partial(operand, x, op, part=part, devices=devices))
        for part, name in enumerate(["first", "second", "tensor"])
    }
    inputs["outputs"] = buffers(x, None, groups, devices)
    demands = dict.fromkeys(numbered(range(devices)), same_on_host())
    return Program(
        inputs, body, demands | dict.fromkeys(["first", "second"], same_reduction(x, op))
    )


def functional_call(x, groups, name, op, dim, devices):
    """The cases of the input and of the output, and the arguments between tensor and group."""
    shape = list(x.shape)
    shape[dim] *= len(members_of(0, groups, devices))
    whole = x._replace(shape=tuple(shape))
    return {
        "all_reduce": (x, x, [op.lower()]),
        "all_gather_tensor": (x, whole, [dim]),
        "reduce_scatter_tensor": (whole, x, [op.lower(), dim]),
        "all_to_all_single": (whole, whole, [None, None]),
    }[name]


@swept("COLL-21", reductions.functional, dtypes=12, views=5)
def test_functional(x, groups, whole_world, call, op, dim, devices, viewed=None):
    given, _, arguments = functional_call(x, groups, call, op, dim, devices)

    def body(rank, tensor):
        group = rank.group(groups or [range(devices)])
        # The first use of the result waits for it.
        return {"output": rank.functional(call, tensor, *arguments, group).clone(), "input": tensor}

    tensor = input_of(x, viewed, partial(operand, given, op))
    demands = {"output": same_reduction(x, op), "input": same_on_host()}
    return Program({"tensor": tensor}, body, demands)


@swept("COLL-22", reductions.differentiated, views=5)
def test_functional_gradient(x, groups, whole_world, call, op, dim, devices, viewed=None):
    given, result, arguments = functional_call(x, groups, call, op, dim, devices)

    def body(rank, tensor, weight):
        group = rank.group(groups or [range(devices)])
        output = rank.functional(f"{call}_autograd", tensor.requires_grad_(), *arguments, group)
        [gradient] = torch.autograd.grad((output * weight).sum(), tensor)
        return {"gradient": gradient.clone()}

    weight = input_of(x, viewed, partial(operand, result, op))
    inputs = {"tensor": ByRank(partial(operand, given, op)), "weight": weight}
    return Program(inputs, body, same_reduction(x, op))
