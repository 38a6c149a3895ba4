"""Scan gives a loop's values, and takes its layouts from its inputs."""

from typing import Literal

import torch

from spmd_conformance.cases.draw import DTYPES, FLOATS, LONG, MEDIUM
from spmd_conformance.cases.types import MeshCase, TensorCase
from spmd_conformance.programs.calls import one_call
from spmd_conformance.programs.check import conformance, each, named
from spmd_conformance.programs.demands import same_layout, same_values
from spmd_conformance.programs.inputs import leaf, parameter
from spmd_conformance.programs.program import Program

from .steps import weighted_sum

# In each, the order of the steps matters.
BODIES = {
    "elementwise": lambda carry, x: (x - carry, carry + 2 * x),
    "product": lambda carry, x: (carry * x, carry - x),
    "y-from-x": lambda carry, x: (x - carry, x * 2),
    "reduce": lambda carry, x: (x.sum() - carry, (carry * x).sum(0)),
    "matmul": lambda carry, x: (x - carry, carry @ x.T),
    "move": lambda carry, x: (torch.where(x == x, x, carry), carry),
    "logical": lambda carry, x: (carry ^ x, carry & x),
}


def aligned(draw, *, dtypes=FLOATS, even=None, length=None, ranks=(1, 2), sizes=LONG):
    """`init`, and an `xs` whose rows are laid out like it."""
    style = {"dtypes": dtypes, "ranks": ranks, "even": even, "sizes": sizes, "split": True}
    init = draw.tensor(mesh=draw.mesh(axes=[1, 2, 2]), fills=["small"], **style)
    fills = ["small", "mixed", "spread"] if init.dtype in FLOATS else ["small", "large"]
    # Mostly plain: a wrapper changes how scan traces its body, not what it compiles.
    init = init._replace(held=draw.held(6), fill=draw.pick(fills, "values"))
    shape = (length or draw.pick([2, 3, 4, 9, 37], "steps"), *init.shape)
    return {"init": init, "xs": init.other_values()._replace(shape=shape, spec=(None, *init.spec))}


def looped(draw, corner: Literal[(*BODIES, "length-1", "scanned-dimension-split")]):
    body = corner if corner in BODIES else "elementwise"
    shapes = {"ranks": [2], "sizes": MEDIUM} if body == "matmul" else {}
    case = aligned(draw, length=1 if corner == "length-1" else None, **shapes)
    if body == "product":  # Other factors would overflow.
        case = {name: x._replace(fill="above") for name, x in case.items()}
    xs = case["xs"]
    if body == "matmul" and xs.shape[1] > 256:  # Each step's output has the square of that size.
        case["xs"] = xs = xs._replace(shape=(2, *xs.shape[1:]))
    if corner == "scanned-dimension-split":
        axes = xs.mesh.axes_of(xs.spec)
        spec = draw.spell(
            xs.mesh, [[axis for group in axes for axis in group], *[[]] * len(axes[1:])]
        )
        parts = xs.mesh.parts(spec)[0]
        length = draw.integer(2, min(parts, 8) + 1) if draw.feature("uneven", 2) else parts
        case["xs"] = xs._replace(shape=(length, *xs.shape[1:]), spec=spec)
    elif corner != "length-1" and draw.one_in(2):
        case["xs"] = draw.beside(xs)._replace(held=xs.held)
    return {**case, "body": body}


def typed(draw, dtype: Literal[DTYPES]):
    return {
        **aligned(draw, dtypes=[dtype]),
        "body": "logical" if dtype == "bool" else "elementwise",
    }


def moved(draw, dtype: Literal[DTYPES]):
    """Nothing is computed, so the values can use every bit."""
    case = aligned(draw, dtypes=[dtype])
    return {**{name: x._replace(fill="extreme") for name, x in case.items()}, "body": "move"}


CORNERS = ["elementwise", "y-from-x", "reduce", "matmul", "length-1", "scanned-dimension-split"]


def scanned(init, xs, step, of_outputs):
    def body(spmd, init, xs):
        carry, ys = spmd.scan(step, init, xs)
        return {"carry": carry, "ys": ys, "init": init, "xs": xs}

    demands = {"carry": of_outputs, "ys": of_outputs, "init": same_layout(), "xs": same_layout()}
    return Program({"init": init, "xs": xs}, body, demands)


@conformance("SCAN-1", looped, each(corner=CORNERS), cases=6)
@conformance("SCAN-1", typed, each(dtype=DTYPES[1:]), cases=2)
@conformance(
    "SCAN-1", moved, each(dtype={"move-float32": "float32", "move-float64": "float64"}), cases=1
)
def test_scan_equals_a_loop(init, xs, body):
    return scanned(init, xs, BODIES[body], same_values("exact" if body == "move" else "close"))


def two_leaves(draw):
    case = aligned(draw, even=True, sizes=MEDIUM)
    other = draw.beside(case["init"])._replace(held=case["init"].held)
    return {**case, "other": other}


@conformance("SCAN-1", two_leaves, cases=3)
def test_scan_over_pytrees(init, xs, other):
    def step(carry, x):
        total, (last,) = carry["total"], carry["last"]
        new_carry = {"total": x[0] - total, "last": (last + x[1],)}
        return new_carry, [total + x[1], {"both": total * last}]

    def body(spmd, init, other, rows):
        carry, ys = spmd.scan(step, {"total": init, "last": (other,)}, tuple(rows))
        return {
            "carry total": carry["total"],
            "carry last": carry["last"][0],
            "ys[0]": ys[0],
            "ys[1] both": ys[1]["both"],
        }

    inputs = {"init": init, "other": other, "rows": [xs, xs.other_values()]}
    return Program(inputs, body, same_values("close"))


# A body may hand on what it was given, without computing anything.
HANDED_ON = {
    "swapped": lambda carry, x: ((carry[1], carry[0]), carry[0] + x),
    "delayed": lambda carry, x: ((x + carry[0], carry[0]), carry[1]),
    "constant": lambda carry, x: ((carry[0], carry[1] + x), x),
    "twice": lambda carry, x: ((x, x), carry[0] - carry[1]),
}


def handing_on(draw):
    return {**aligned(draw, even=True, sizes=MEDIUM), "body": draw.pick(list(HANDED_ON), "body")}


@conformance("SCAN-1", handing_on, cases=8)
def test_body_that_hands_values_on(init, xs, body):
    def scanning(spmd, firsts, xs):
        carry, ys = spmd.scan(HANDED_ON[body], tuple(firsts), xs)
        return {"carry 0": carry[0], "carry 1": carry[1], "ys": ys}

    inputs = {"firsts": [init, init.other_values(2)], "xs": xs}
    return Program(inputs, scanning, same_values("close"))


@conformance("SCAN-2", two_leaves, cases=8)
def test_every_leaf_keeps_its_sharding(init, xs, other):
    def step(carry, x):
        return (x[0] - carry[0], carry[1] + x[1]), (carry[0] + x[0], carry[1] - x[1])

    def body(spmd, firsts, rows):
        carry, ys = spmd.scan(step, tuple(firsts), tuple(rows))
        return {"carry 0": carry[0], "carry 1": carry[1], "ys 0": ys[0], "ys 1": ys[1]}

    others = other.other_values()._replace(shape=xs.shape, spec=(None, *other.spec))
    return Program({"firsts": [init, other], "rows": [xs, others]}, body, same_layout("close"))


@conformance("SCAN-1", two_leaves, cases=3)
def test_body_that_annotates(init, xs, other):
    def body(spmd, init, xs):
        def step(carry, x):
            return spmd.constrain(x - carry, other.mesh, other.spec), carry + x

        carry, ys = spmd.scan(step, init, xs)
        return {"carry": carry, "ys": ys}

    return Program({"init": init, "xs": xs}, body, same_values("close"))


def documented_example(draw):
    """1024 elements on 4 devices, and the same tile on any other count."""
    mesh = MeshCase((draw.devices,), ("x",), tuple(range(draw.devices)))
    init = TensorCase((256 * draw.devices,), "float32", mesh, ("x",), "small", held="plain")
    return {"init": init, "xs": init._replace(shape=(8, *init.shape), spec=(None, "x"), salt=1)}


def evenly_aligned(draw):
    pending = draw.one_in(3, "pending")
    return {name: x._replace(pending=pending) for name, x in aligned(draw, even=True).items()}


@conformance("SCAN-2", evenly_aligned, cases=10)
@conformance("SCAN-2", documented_example, named("snapshot"), cases=None)
def test_outputs_take_the_inputs_sharding(init, xs):
    return scanned(init, xs, BODIES["elementwise"], same_layout("close"))


def gradients_of_scan(init, xs, step, demand):
    def body(spmd, first, rows):
        carry, ys = spmd.scan(step, first, rows)
        (weighted_sum(spmd, carry, init) + weighted_sum(spmd, ys, xs)).backward()
        return {"init.grad": first.grad, "xs.grad": rows.grad}

    return Program({"first": leaf(init), "rows": leaf(xs)}, body, demand)


@conformance(
    "SCAN-3",
    looped,
    each(corner=["product", "reduce", "matmul", "scanned-dimension-split"]),
    cases=7,
)
def test_gradients_equal_a_loops(init, xs, body):
    return gradients_of_scan(init, xs, BODIES[body], same_values("close"))


def two_precisions(draw):
    style = {"even": True, "sizes": MEDIUM, "dtypes": ["float32"], "length": draw.pick([3, 9])}
    case = {
        name: x._replace(fill="mixed", held="plain") for name, x in aligned(draw, **style).items()
    }
    return {**case, "xs": case["xs"]._replace(dtype=draw.dtype(["bfloat16", "float32"]))}


@conformance("SCAN-3", two_precisions, cases=4)
def test_every_leaf_gets_its_gradient(init, xs):
    """The carry may be wider than the inputs, as a running total is."""

    def step(carry, x):
        total, last = carry[0] + x[0].type_as(carry[0]), carry[1] * x[1].type_as(carry[1])
        return (total, last), carry[0] - carry[1]

    def body(spmd, firsts, rows):
        carry, ys = spmd.scan(step, tuple(firsts), tuple(rows))
        losses = [weighted_sum(spmd, t, init, salt) for salt, t in enumerate((*carry, ys))]
        (losses[0] + losses[1] + losses[2]).backward()
        return {"total": carry[0], **{f"grad {n}": t.grad for n, t in enumerate(firsts + rows)}}

    pairs = ([leaf(x), leaf(x.other_values(2))] for x in (init, xs))
    return Program(dict(zip(("firsts", "rows"), pairs, strict=True)), body, same_values("close"))


@conformance("SCAN-4", lambda draw: aligned(draw, even=True, length=3), cases=4)
def test_gradients_take_the_inputs_sharding(init, xs):
    return gradients_of_scan(init, xs, BODIES["product"], same_layout("close"))


class Layer(torch.nn.Module):
    def __init__(self, weight, shift):
        super().__init__()
        self.weight = weight
        self.register_buffer("shift", shift)

    def forward(self, batch):
        return torch.tanh(batch @ self.weight + self.shift)


def stacked_layers(draw):
    batch = draw.tensor(ranks=[2], dtypes=FLOATS[:2], fills=["mixed"], sizes=MEDIUM)
    batch = batch._replace(held="plain")
    weight = draw.beside(batch._replace(shape=(batch.shape[1],) * 2), split=True)
    return {
        "batch": batch,
        "weight": weight._replace(held="plain"),
        "count": draw.pick([2, 3, 1, 11], "layers"),
    }


def layers_on_one_axis(draw):
    style = {"mesh": draw.mesh(axes=[1]), "dtypes": ["float32"], "fills": ["mixed"], "split": True}
    width = draw.integer(2, 9) if draw.feature("uneven", 2) else draw.devices
    batch, weight = (draw.tensor(shape=(rows, width), **style) for rows in (3, width))
    held_plain = {"batch": batch._replace(held="plain"), "weight": weight._replace(held="plain")}
    return {**held_plain, "count": draw.pick([2, 3])}


@conformance("SCAN-5", layers_on_one_axis, named("one-axis"), cases=2)
@conformance("SCAN-5", stacked_layers, cases=6)
def test_scan_layers_equals_a_loop(batch, weight, count):
    def body(spmd, weights, shifts, data):
        layers = [one_call(Layer, *pair) for pair in zip(weights, shifts, strict=True)]
        output = spmd.scan_layers(layers, data)
        weighted_sum(spmd, output, batch).backward()
        gradients = {f"layer {i} grad": tensor.grad for i, tensor in enumerate(weights)}
        return {"output": output, "batch.grad": data.grad, **gradients}

    shift = TensorCase(weight.shape[1:], weight.dtype, fill="mixed")
    inputs = {
        "weights": [parameter(weight.other_values(i)) for i in range(count)],
        "shifts": [shift.other_values(i) for i in range(count)],
        "data": leaf(batch),
    }
    return Program(inputs, body, same_values("close"))
