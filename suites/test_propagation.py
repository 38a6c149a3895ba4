"""Operators and training under layouts where padding could leak into results."""

from typing import Literal

from spmd_conformance.programs.calls import one_call
from spmd_conformance.programs.check import conformance, each
from spmd_conformance.programs.demands import same_values
from spmd_conformance.programs.inputs import leaf, parameter
from spmd_conformance.programs.program import Program

from .operators import OPERATORS
from .steps import weighted_sum
from .training import Mlp, TransformerBlock, optimizer_for, train


def operands_of(draw, operator: Literal[tuple(OPERATORS)]):
    mesh, sizes, operands = draw.mesh(axes=[1, 2, 2, 3] if draw.gspmd else [1, 2, 2]), {}, []
    held = "plain" if draw.gspmd and not draw.one_in(6) else "wrapper"
    for written in OPERATORS[operator][0].split():
        dimensions, _, fill = written.partition(":")
        for name in dimensions:
            if name not in sizes:
                # Odd sizes are uneven on nearly every mesh; small ones leave shards empty.
                options = [3, 5, 7, 9, 8] + [1, 2] * name.islower()
                sizes[name] = int(name) if name.isdigit() else draw.pick(options)
        case = draw.tensor(
            mesh=mesh,
            shape=[sizes[name] for name in dimensions],
            dtypes=["int64" if fill == "index" else "float32"],
            fills=["positive" if fill == "index" else fill or "mixed"],
            split=not operands,
        )
        operands.append(case._replace(held=held))
    return {"operator": operator, "operands": operands}


CALLED_TWICE = ["embedding-two-tables"]
CALLED_ONCE = [name for name in OPERATORS if name not in CALLED_TWICE]


@conformance("OP-1", operands_of, each(operator=CALLED_ONCE), cases=2, min_devices=2)
@conformance(
    "OP-1", operands_of, each(operator=CALLED_TWICE), cases=2, min_devices=2, profiles=("dtensor",)
)
def test_operator(operator, operands):
    def body(spmd, x):
        result = OPERATORS[operator][1](*x)
        if result.is_floating_point():
            weighted_sum(spmd, result, operands[0]).backward()
        gradients = {f"grad {i}": t.grad for i, t in enumerate(x) if t.is_floating_point()}
        return {"result": result, **gradients}

    tensors = [leaf(case) if "float" in case.dtype else case for case in operands]
    return Program({"x": tensors}, body, same_values("close"))


MODELS = {"mlp": Mlp, "transformer": TransformerBlock}
LAYOUTS = ("data", "fsdp", "tensor")


def training_run(draw, model: Literal[tuple(MODELS)], layout: Literal[LAYOUTS]):
    mesh = draw.mesh(axes=[1, 2])
    axis = mesh.shape.index(max(mesh.shape))
    rows, width, hidden = (min(mesh.shape[axis], 8) + draw.integer(0, 1) for _ in range(3))
    held = "plain" if draw.gspmd else "wrapper"

    def tensor(shape, spec):
        case = draw.tensor(mesh=mesh, shape=shape, spec=spec, dtypes=["float32"], fills=["mixed"])
        return case._replace(held=held)

    first_dimension, replicated = (axis, None), (None, None)
    widening = {"data": replicated, "fsdp": first_dimension, "tensor": (None, axis)}[layout]
    narrowing = replicated if layout == "data" else first_dimension
    order = "wn" if model == "mlp" else "wnwwwn"
    weights = [
        tensor((width, hidden), widening) if kind == "w" else tensor((hidden, width), narrowing)
        for kind in order
    ]
    shape = (rows, width) if model == "mlp" else (rows, 3, width)
    spec = (None if layout == "tensor" else axis, *[None] * len(shape[1:]))
    return {"model": model, "weights": weights, "batch": tensor(shape, spec)}


@conformance("OP-2", training_run, each(model=list(MODELS), layout=LAYOUTS), cases=1, min_devices=2)
def test_training(model, weights, batch):
    def body(spmd, weights, batch):
        network = one_call(MODELS[model], weights)
        loss = train(spmd, network, optimizer_for(network, "sgd"), batch, 2)
        return {"loss": loss, **{f"weights.{i}": weight for i, weight in enumerate(weights)}}

    inputs = {"weights": list(map(parameter, weights)), "batch": batch}
    return Program(inputs, body, same_values("close"))
