"""Code that works on each device's own part, and tensors on parts of a mesh."""

from typing import Literal

import torch

from spmd_conformance.cases.draw import FLOATS, LONG, MEDIUM
from spmd_conformance.cases.types import Partial
from spmd_conformance.programs.calls import one_call
from spmd_conformance.programs.check import conformance, each, named
from spmd_conformance.programs.demands import same_on_host, same_values
from spmd_conformance.programs.inputs import leaf, place
from spmd_conformance.programs.program import Program
from spmd_conformance.spec.profiles import DTENSOR, GSPMD

from .pending import replicated_along_longest_axis
from .steps import compiler, weighted_sum

ON_DTENSOR = {"profiles": (DTENSOR,), "min_devices": 2}


def tensor_of(draw, **style):
    style = {"dtypes": FLOATS, "fills": ["mixed"], "sizes": LONG, "ranks": [2, 1, 3], **style}
    x = draw.tensor(mesh=style.pop("mesh", None) or draw.mesh(axes=[1, 2, 2]), **style)
    return x._replace(held="plain" if draw.gspmd else "wrapper")


def any_placements(draw):
    x = tensor_of(draw)
    if None in x.placements and draw.feature("partial", 2):
        x = x._replace(reduction=draw.pick(["sum", "avg"]), memory="contiguous")
    return {"x": x, "check": draw.one_in(2, "run_check")}


def compiled_round_trip(draw):
    return {"x": tensor_of(draw, sizes=["small"]), "check": False, "compiler": compiler(draw)}


def used_by_every_rank(draw):
    """Each replica meets rows of its own, so its gradient is one term of a sum."""
    x = replicated_along_longest_axis(draw, tensor_of(draw, sizes=MEDIUM, ranks=[1, 2]))
    axis = x.mesh.shape.index(max(x.mesh.shape))
    rows = x.other_values()._replace(shape=(x.mesh.shape[axis], *x.shape), spec=(axis, *x.spec))
    return {"x": x, "check": False, "rows": rows}


def unchanged(x):
    return x


@conformance("LOCAL-10", any_placements, named("eager"), cases=24, **ON_DTENSOR)
@conformance("LOCAL-10", used_by_every_rank, named("pending-gradient"), cases=8, **ON_DTENSOR)
@conformance("LOCAL-10", compiled_round_trip, named("compiled"), cases=4, **ON_DTENSOR)
def test_round_trip_through_local_tensors(x, check, compiler=None, rows=None):
    def body(spmd, tensor):
        round_trip = spmd.distribute("round-trip", unchanged, x.mesh, {"check": check})

        def function(t):
            return one_call(round_trip, t * 2)

        result = (spmd.compile(function, compiler) if compiler else function)(tensor)
        used = result * place(spmd, rows) if rows else result
        weighted_sum(spmd, used, x).backward()
        return {"result": result, "grad": tensor.grad}

    return Program({"tensor": leaf(x)}, body, same_values("close"))


def elementwise(x, y):
    return x.sin() * y


def product(x, y):
    return x @ y


def mapped_operands(draw, kind: Literal["elementwise", "rows", "columns", "contracted"]):
    """In a product, each mesh axis splits the rows, the columns or the contracted dimension."""
    x = tensor_of(draw, split=True, ranks=[2], sizes=MEDIUM)
    if kind == "elementwise":
        y = x.other_values()
    else:
        axes = x.mesh.axes_of(x.spec)
        outer, inner = (sorted(axes[0] + axes[1]), []) if kind != "contracted" else axes
        outer, inner = (inner, outer) if kind == "contracted" and not inner else (outer, inner)
        rows, columns = ([], outer) if kind == "columns" else (outer, [])
        specs = [draw.spell(x.mesh, dims) for dims in ([rows, inner], [inner, columns])]
        parts = [*x.mesh.parts(specs[0]), x.mesh.parts(specs[1])[1]]
        a, b, c = draw.shape(parts, sizes=MEDIUM)
        x = x._replace(shape=(a, b), spec=specs[0])
        y = x.other_values()._replace(shape=(b, c), spec=specs[1])
    # Operands that arrive in another layout are moved first.
    arrives = draw.beside(x) if draw.one_in(3, "moved") else x
    return {"x": arrives._replace(mesh=x.mesh, held=x.held) if arrives.mesh == x.mesh else x} | {
        "y": y,
        "wanted": x,
        "kind": kind,
    }


KINDS = ["elementwise", "rows", "columns"]


@conformance("LOCAL-11", mapped_operands, each(kind=KINDS), cases=10, min_devices=2)
@conformance("LOCAL-11", mapped_operands, each(kind="contracted"), cases=10, **ON_DTENSOR)
def test_function_of_local_parts(x, y, wanted, kind, profile):
    pairs = zip(wanted.placements, y.placements, strict=True)
    of_product = {(0, None): 0, (None, 1): 1, (1, 0): Partial("sum"), (None, None): None}
    result = wanted.placements if kind == "elementwise" else tuple(map(of_product.get, pairs))
    shape = x.shape if kind == "elementwise" else (x.shape[0], y.shape[1])
    spec = wanted.spec if kind == "elementwise" else (wanted.spec[0], y.spec[1])
    if profile == GSPMD:
        options = {"x_spec": wanted.spec, "y_spec": y.spec, "spec": spec, "shape": shape}
    else:
        options = {"x_placements": wanted.placements, "y_placements": y.placements}
        options["placements"] = result

    def body(spmd, first, second):
        function = elementwise if kind == "elementwise" else product
        result = one_call(spmd.distribute("mapped", function, x.mesh, options), first, second)
        if not first.requires_grad:
            return {"result": result}
        # The ranks may disagree on the result's own shape.
        weighted_sum(spmd, result, x, shape=shape).backward()
        return {"result": result, "grad 0": first.grad, "grad 1": second.grad}

    # torch_xla's manual sharding has no backward pass.
    role = leaf if profile == DTENSOR else lambda case: case
    return Program({"first": role(x), "second": role(y)}, body, same_values("close"))


def annotated_result(draw):
    x = tensor_of(draw, sizes=MEDIUM)
    spec = draw.spec(x.mesh, len(x.shape), split=True, sizes=x.shape)
    return {"x": x, "target": x._replace(spec=spec)}


def compiled_annotation(draw):
    return annotated_result(draw) | {"compiler": compiler(draw)}


ON_GSPMD = {"profiles": (GSPMD,), "min_devices": 2}


@conformance("LOCAL-12", annotated_result, named("lazy"), cases=16, **ON_GSPMD)
@conformance("LOCAL-12", compiled_annotation, named("compiled"), cases=6, **ON_GSPMD)
def test_annotation_inside_a_function(x, target, compiler=None):
    how = "marked-in-a-graph" if compiler == "default" else "marked"

    def body(spmd, tensor):
        mark = spmd.distribute(how, unchanged, x.mesh, {"spec": target.spec})

        def function(t):
            return one_call(mark, t.sin())

        result = (spmd.compile(function, compiler) if compiler else function)(tensor)
        weighted_sum(spmd, result, x).backward()
        return {"result": result, "grad": tensor.grad}

    return Program({"tensor": leaf(x)}, body, same_values("close"))


PARTS = ("first-axis", "last-axis", "flattened", "beside-flattened")


def on_part_of_a_mesh(draw, part: Literal[PARTS]):
    mesh = draw.mesh(axes=[2])
    mesh = mesh._replace(devices=tuple(sorted(mesh.devices)))
    x = tensor_of(draw, mesh=mesh, split=True, ranks=[2, 1], sizes=MEDIUM)
    x = x._replace(spec=draw.spell(mesh, draw.shuffled([[0, 1], *[[]] * len(x.shape[1:])])))
    x = x._replace(shape=draw.shape([draw.devices] * len(x.shape), sizes=MEDIUM))
    axes = 2 if part == "beside-flattened" else 1
    dims = [0, *range(len(x.shape)), None]
    moves = [tuple(draw.pick(dims, "placement") for _ in range(axes)) for _ in range(2)]
    return {"x": x, "part": part, "first": moves[0], "then": moves[1]}


@conformance("LOCAL-13", on_part_of_a_mesh, each(part=PARTS), cases=10, **ON_DTENSOR)
def test_part_of_a_mesh(x, part, first, then):
    # Flattening changes a mesh for good, so each of these tests has one that no other uses.
    mesh = x.mesh._replace(names=(f"{part} 0", f"{part} 1"))
    options = {"part": part, "first_placements": first, "then_placements": then}

    def body(spmd, tensor):
        result = torch.tanh(spmd.distribute("on-part", tensor, mesh, options))
        total = (result * result).sum()
        total.backward()
        whole = spmd.distribute("gathered", [result, total, tensor.grad], mesh, {})
        return dict(zip(("result", "total", "grad"), whole, strict=True))

    return Program({"tensor": leaf(x)}, body, same_on_host("close"))
