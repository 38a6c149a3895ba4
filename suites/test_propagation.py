"""Operators and training under layouts where padding could leak into results."""

import torch
import torch.nn.functional as F

from spmd_conformance.cases.check import conformance
from spmd_conformance.compare.observations import valued

from .operators import OPERATORS
from .steps import leaf, optimizer_for, parameter, place, train, weighted_sum


def operands_of(draw, operator):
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


@conformance("OP-1", operands_of, variants=CALLED_ONCE, cases=2, min_devices=2)
@conformance(
    "OP-1", operands_of, variants=CALLED_TWICE, cases=2, min_devices=2, profiles=("dtensor",)
)
def test_operator(spmd, operator, operands):
    tensors = [(leaf if case.dtype == "float32" else place)(spmd, case) for case in operands]
    result = OPERATORS[operator][1](*tensors)
    if result.is_floating_point():
        weighted_sum(spmd, result, operands[0]).backward()
    gradients = {f"grad {i}": valued(spmd, t.grad, "close") for i, t in enumerate(tensors)}
    return {"result": valued(spmd, result, "close"), **gradients}


class Mlp(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.weights = torch.nn.ParameterList(weights)

    def forward(self, batch):
        up, down = self.weights
        return F.gelu(batch @ up) @ down


class TransformerBlock(Mlp):
    def forward(self, batch):
        up, down, query, key, value, out = self.weights
        normed = F.layer_norm(batch, batch.shape[-1:], eps=0.1)
        scores = (normed @ query) @ (normed @ key).transpose(1, 2) / query.shape[1]
        batch = batch + scores.softmax(-1) @ (normed @ value) @ out / out.shape[0]
        return (
            batch
            + F.gelu(F.layer_norm(batch, batch.shape[-1:], eps=0.1) @ up) @ down / down.shape[0]
        )


def training_run(draw, variant):
    model, layout = variant.split("-")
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


RUNS = [
    f"{model}-{layout}" for model in ("mlp", "transformer") for layout in ("data", "fsdp", "tensor")
]


@conformance("OP-2", training_run, variants=RUNS, cases=1, min_devices=2)
def test_training(spmd, model, weights, batch):
    network = (Mlp if model == "mlp" else TransformerBlock)([parameter(spmd, w) for w in weights])
    loss = train(spmd, network, optimizer_for(network, "sgd"), place(spmd, batch), 2)
    return {
        "loss": valued(spmd, loss, "close"),
        **{name: valued(spmd, weight, "close") for name, weight in network.named_parameters()},
    }
