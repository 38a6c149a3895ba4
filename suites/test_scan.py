"""Scan gives a loop's values, and takes its layouts from its inputs."""

import torch
from expecttest import assert_expected_inline

from spmd_conformance.cases.check import conformance
from spmd_conformance.cases.draw import DTYPES
from spmd_conformance.cases.types import MeshCase, TensorCase
from spmd_conformance.compare.hlo import spelled_out
from spmd_conformance.compare.observations import laid_out, valued

from .steps import leaf, parameter, place, weighted_sum

# In each, the order of the steps matters, and small integers stay exact.
BODIES = {
    "elementwise": lambda carry, x: (x - carry, carry + 2 * x),
    "product": lambda carry, x: (carry * x, carry - x),
    "y-from-x": lambda carry, x: (x - carry, x * 2),
    "reduce": lambda carry, x: (x.sum() - carry, (carry * x).sum(0)),
    "matmul": lambda carry, x: (x - carry, carry @ x.T),
    "move": lambda carry, x: (torch.where(x == x, x, carry), carry),
    "logical": lambda carry, x: (carry ^ x, carry & x),
}


def held(draw):
    """Mostly plain: a wrapper changes how scan traces its body, not what it compiles."""
    return "wrapper" if draw.one_in(6) else "plain"


def aligned(draw, *, dtypes=("float32",), even=None, length=None, ranks=(1, 2)):
    """`init`, and an `xs` whose rows are laid out like it."""
    mesh = draw.mesh(axes=[1, 2, 2])
    init = draw.tensor(
        mesh=mesh, ranks=ranks, dtypes=dtypes, fills=["small"], even=even, split=True
    )
    init = init._replace(held=held(draw))
    shape = (length or draw.integer(2, 4), *init.shape)
    return {
        "init": init,
        "xs": init._replace(shape=shape, spec=(None, *init.spec), salt=init.salt + 1),
    }


def looped(draw, corner):
    body = corner if corner in BODIES else "elementwise"
    case = aligned(
        draw, length=1 if corner == "length-1" else None, ranks=[2] if body == "matmul" else (1, 2)
    )
    xs = case["xs"]
    if corner == "scanned-dimension-split":
        axes = xs.mesh.axes_of(xs.spec)
        spec = draw.spell(
            xs.mesh, [[axis for group in axes for axis in group], *[[]] * len(axes[1:])]
        )
        length = draw.integer(2, min(draw.devices, 8) + 1)
        case["xs"] = xs._replace(shape=(length, *xs.shape[1:]), spec=spec)
    elif corner != "length-1" and draw.one_in(2):
        case["xs"] = draw.beside(xs)._replace(held=xs.held)
    return {**case, "body": body}


def typed(draw, dtype):
    return {
        **aligned(draw, dtypes=[dtype]),
        "body": "logical" if dtype == "bool" else "elementwise",
    }


def moved(draw, variant):
    """Nothing is computed, so the values can use every bit."""
    case = aligned(draw, dtypes=[variant.removeprefix("move-")])
    return {**{name: x._replace(fill="extreme") for name, x in case.items()}, "body": "move"}


CORNERS = ["elementwise", "y-from-x", "reduce", "matmul", "length-1", "scanned-dimension-split"]


@conformance("SCAN-1", looped, variants=CORNERS, cases=4)
@conformance("SCAN-1", typed, variants=DTYPES[1:], cases=2)
@conformance("SCAN-1", moved, variants=["move-float32", "move-float64"], cases=1)
def test_scan_equals_a_loop(spmd, init, xs, body):
    first, rows = place(spmd, init), place(spmd, xs)
    carry, ys = spmd.scan(BODIES[body], first, rows)
    return {
        "carry": valued(spmd, carry, "exact"),
        "ys": valued(spmd, ys, "exact"),
        "init": laid_out(spmd, first),
        "xs": laid_out(spmd, rows),
    }


def two_leaves(draw):
    case = aligned(draw, even=True)
    other = draw.beside(case["init"])._replace(held=case["init"].held)
    return {**case, "other": other}


@conformance("SCAN-1", two_leaves, cases=3)
def test_scan_over_pytrees(spmd, init, xs, other):
    def body(carry, x):
        total, (last,) = carry["total"], carry["last"]
        return {"total": x[0] - total, "last": (last + x[1],)}, [
            total + x[1],
            {"both": total * last},
        ]

    first = {"total": place(spmd, init), "last": (place(spmd, other),)}
    rows = (place(spmd, xs), place(spmd, xs._replace(salt=xs.salt + 1)))
    carry, ys = spmd.scan(body, first, rows)
    return {
        "carry total": valued(spmd, carry["total"], "exact"),
        "carry last": valued(spmd, carry["last"][0], "exact"),
        "ys[0]": valued(spmd, ys[0], "exact"),
        "ys[1] both": valued(spmd, ys[1]["both"], "exact"),
    }


@conformance("SCAN-1", two_leaves, cases=3)
def test_body_that_annotates(spmd, init, xs, other):
    def body(carry, x):
        return spmd.constrain(x - carry, other.mesh, other.spec), carry + x

    carry, ys = spmd.scan(body, place(spmd, init), place(spmd, xs))
    return {"carry": valued(spmd, carry, "exact"), "ys": valued(spmd, ys, "exact")}


def documented_example(draw):
    """1024 elements on 4 devices, and the same tile on any other count."""
    mesh = MeshCase((draw.devices,), ("x",), tuple(range(draw.devices)))
    init = TensorCase((256 * draw.devices,), "float32", mesh, ("x",), "small", held="plain")
    return {"init": init, "xs": init._replace(shape=(8, *init.shape), spec=(None, "x"), salt=1)}


def sharding_strings(observed, devices):
    readings = {name: seen.reading for name, seen in observed.items()}
    text = "\n".join(
        f"{name} {spelled_out(r.label, len(r.shape), devices)}" for name, r in readings.items()
    )
    if devices == 4:
        assert_expected_inline(
            text,
            """\
carry {devices=[4]0,1,2,3}
ys {devices=[1,4]0,1,2,3}
init {devices=[4]0,1,2,3}
xs {devices=[1,4]0,1,2,3}""",
        )
    elif devices == 8:
        assert_expected_inline(
            text,
            """\
carry {devices=[8]0,1,2,3,4,5,6,7}
ys {devices=[1,8]0,1,2,3,4,5,6,7}
init {devices=[8]0,1,2,3,4,5,6,7}
xs {devices=[1,8]0,1,2,3,4,5,6,7}""",
        )


def evenly_aligned(draw):
    pending = draw.one_in(3)
    return {name: x._replace(pending=pending) for name, x in aligned(draw, even=True).items()}


@conformance("SCAN-2", evenly_aligned, cases=10)
@conformance(
    "SCAN-2",
    lambda draw, _: documented_example(draw),
    variants=["snapshot"],
    cases=None,
    snapshot=sharding_strings,
)
def test_outputs_take_the_inputs_sharding(spmd, init, xs):
    first, rows = place(spmd, init), place(spmd, xs)
    carry, ys = spmd.scan(BODIES["elementwise"], first, rows)
    return {
        "carry": laid_out(spmd, carry, "exact"),
        "ys": laid_out(spmd, ys, "exact"),
        "init": laid_out(spmd, first),
        "xs": laid_out(spmd, rows),
    }


def backward_through_scan(spmd, init, xs, body):
    first, rows = leaf(spmd, init), leaf(spmd, xs)
    carry, ys = spmd.scan(BODIES[body], first, rows)
    (weighted_sum(spmd, carry, init) + weighted_sum(spmd, ys, xs)).backward()
    return first.grad, rows.grad


@conformance(
    "SCAN-3", looped, variants=["product", "reduce", "matmul", "scanned-dimension-split"], cases=2
)
def test_gradients_equal_a_loops(spmd, init, xs, body):
    of_init, of_xs = backward_through_scan(spmd, init, xs, body)
    return {"init.grad": valued(spmd, of_init, "exact"), "xs.grad": valued(spmd, of_xs, "exact")}


@conformance("SCAN-4", lambda draw: aligned(draw, even=True), cases=3)
def test_gradients_take_the_inputs_sharding(spmd, init, xs):
    of_init, of_xs = backward_through_scan(spmd, init, xs, "product")
    return {
        "init.grad": laid_out(spmd, of_init, "exact"),
        "xs.grad": laid_out(spmd, of_xs, "exact"),
    }


class Layer(torch.nn.Module):
    def __init__(self, weight, shift):
        super().__init__()
        self.weight = weight
        self.register_buffer("shift", shift)

    def forward(self, batch):
        return torch.tanh(batch @ self.weight + self.shift)


def stacked_layers(draw):
    batch = draw.tensor(ranks=[2], dtypes=["float32"], fills=["mixed"])._replace(held="plain")
    weight = draw.beside(batch._replace(shape=(batch.shape[1],) * 2), split=True)
    return {"batch": batch, "weight": weight._replace(held="plain"), "count": draw.pick([2, 3, 1])}


def layers_on_one_axis(draw, _):
    style = {"mesh": draw.mesh(axes=[1]), "dtypes": ["float32"], "fills": ["mixed"], "split": True}
    width = draw.integer(2, 9)
    batch, weight = (draw.tensor(shape=(rows, width), **style) for rows in (3, width))
    held_plain = {"batch": batch._replace(held="plain"), "weight": weight._replace(held="plain")}
    return {**held_plain, "count": draw.pick([2, 3])}


@conformance("SCAN-5", layers_on_one_axis, variants=["one-axis"], cases=1)
@conformance("SCAN-5", stacked_layers, cases=3)
def test_scan_layers_equals_a_loop(spmd, batch, weight, count):
    shift = TensorCase(weight.shape[1:], "float32", fill="mixed")
    layers = [
        Layer(
            parameter(spmd, weight._replace(salt=weight.salt + i)),
            place(spmd, shift._replace(salt=i)),
        )
        for i in range(count)
    ]
    data = leaf(spmd, batch)
    output = spmd.scan_layers(layers, data)
    weighted_sum(spmd, output, batch).backward()
    return {
        "output": valued(spmd, output, "close"),
        "batch.grad": valued(spmd, data.grad, "close"),
        **{
            f"layer {i} grad": valued(spmd, layer.weight.grad, "close")
            for i, layer in enumerate(layers)
        },
    }
