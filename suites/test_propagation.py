"""Operators and training, against the same code with nothing sharded."""

from typing import Literal

import torch
import torch.nn.functional as F

from spmd_conformance.cases.draw import FLOATS, LONG, MEDIUM
from spmd_conformance.programs.calls import one_call
from spmd_conformance.programs.check import conformance, each, named
from spmd_conformance.programs.demands import same_layout, same_result, same_values
from spmd_conformance.programs.inputs import leaf, parameter
from spmd_conformance.programs.program import Program

from .operands import ALL_LONG, LONG_SEQUENCES, operands_of
from .operators import OPERATORS
from .steps import compiler, weighted_sum
from .training import Mlp, TransformerBlock, optimizer_for, train


def for_each_operator(test):
    for name, operator in reversed(OPERATORS.items()):
        how = {"cases": operator.cases, "profiles": operator.profiles, "min_devices": 2}
        test = conformance("OP-1", operands_of, each(operator=name), **how)(test)
    return test


def stored_for_view(x):
    """A larger tensor with the layout of `x`, and how to view it so that it has the shape of `x`.

    Sharding makes a tensor contiguous, so a kernel meets strides only in a view of a sharded one.
    """
    base, (first, *rest) = x._replace(memory="contiguous"), x.shape
    if x.memory == "transposed":
        order = list(reversed(range(len(x.shape))))
        return base._replace(shape=x.shape[::-1], spec=x.spec[::-1]), lambda t: t.permute(order)
    if x.memory == "sliced":
        return base._replace(shape=(*x.shape[:-1], 2 * x.shape[-1])), lambda t: t[..., ::2]
    if x.memory == "offset":
        return base._replace(shape=(2 * first, *rest)), lambda t: t[first:]
    if x.memory == "expanded":
        return base._replace(shape=(1, *rest), spec=(None, *x.spec[1:])), lambda t: t.expand(
            x.shape
        )
    return base, lambda t: t


def any_operator_compiled(draw):
    names = [name for name, about in OPERATORS.items() if draw.profile in about.profiles]
    return operands_of(draw, draw.pick(names, "operator")) | {"compiler": compiler(draw)}


def long_in_every_direction(draw):
    names = ["matmul", "linear", "addmm", "softmax", "layer_norm", "transpose"]
    return operands_of(draw, draw.pick(names, "operator"), ALL_LONG)


def long_sequences(draw):
    names = ["scaled-attention"] * 3 * draw.gspmd + ["cumsum", "sort", "tril", "cross_entropy"]
    return operands_of(draw, draw.pick(names, "operator"), LONG_SEQUENCES)


@for_each_operator
@conformance("OP-1", long_in_every_direction, named("long"), cases=16, min_devices=2)
@conformance("OP-1", long_sequences, named("long-sequences"), cases=16, min_devices=2)
@conformance("OP-1", any_operator_compiled, named("compiled"), cases=16, min_devices=2)
def test_operator(operator, operands, compiler=None, **given):
    about, first = OPERATORS[operator], operands[0]
    arguments = {name: options[0] for name, options in about.arguments.items()} | given
    # Kernels rightly differ in the gradient at a tie, at a NaN and at an infinity.
    tied = about.selects and ("16" in first.dtype or first.memory == "expanded")
    differentiated = "float" in first.dtype and not tied and first.fill != "special"
    stored, views = zip(*map(stored_for_view, operands), strict=True)

    def body(spmd, x):
        def function(*x):
            return about.call(*(view(t) for view, t in zip(views, x, strict=True)), **arguments)

        results = (spmd.compile(function, compiler) if compiler else function)(*x)
        if not isinstance(results, dict):
            if results.requires_grad:
                weighted_sum(spmd, results, first).backward()
            leaves = [(i, t) for i, t in enumerate(x) if results.requires_grad and t.requires_grad]
            return {"result": results, **{f"grad {i}": t.grad for i, t in leaves}}
        for name, result in list(results.items()):
            if result.requires_grad:
                loss = weighted_sum(spmd, result, first)
                results[f"{name}, grad"] = torch.autograd.grad(loss, x[0], retain_graph=True)[0]
        return results

    tensors = [leaf(x) if differentiated and "float" in x.dtype else x for x in stored]
    return Program({"x": tensors}, body, same_values("exact" if about.exact else "close"))


OBVIOUS = {
    "unary": lambda x, y, weight: torch.tanh(x) * 2,
    "binary": lambda x, y, weight: x * y + x,
    "data-parallel": lambda x, y, weight: x @ weight,
}


def equally_split(draw, kind: Literal[tuple(OBVIOUS)]):
    mesh, style = draw.mesh(axes=[1, 2, 2]), {"fills": ["mixed"], "sizes": LONG, "even": True}
    # In a data-parallel product, only the rows are split.
    spec = (*draw.spec(mesh, 1, split=True), None) if kind == "data-parallel" else None
    x = draw.tensor(mesh=mesh, spec=spec, ranks=[2], dtypes=FLOATS, split=True, **style)
    return {"x": x, "kind": kind}


@conformance("OP-3", equally_split, each(kind=list(OBVIOUS)), cases=12, min_devices=2)
def test_result_stays_split(x, kind):
    def body(spmd, x, y, weight):
        return {"result": OBVIOUS[kind](x, y, weight), "x": x}

    width = x.shape[1] if kind == "data-parallel" else 1
    weight = x.other_values(2)._replace(shape=(width, width), spec=(None, None))
    inputs = {"x": x, "y": x.other_values(), "weight": weight}
    return Program(inputs, body, {"result": same_layout("close"), "x": same_layout()})


RANDOM = {
    "rand_like": torch.rand_like,
    "randn_like": torch.randn_like,
    "dropout": lambda x: F.dropout(x) / x,
}


def long_rows(draw, operator: Literal[tuple(RANDOM)]):
    mesh = draw.mesh(axes=[1, 2, 2])
    spec = (*draw.spec(mesh, 1, split=True), None)
    style = {"dtypes": FLOATS, "fills": ["positive"]}
    x = draw.tensor(mesh=mesh, spec=spec, shape=(mesh.parts(spec)[0], 128), **style)
    return {"x": x, "operator": operator}


@conformance("OP-4", long_rows, each(operator=list(RANDOM)), cases=4, min_devices=2)
def test_random_numbers(x, operator):
    def body(spmd, x):
        drawn = RANDOM[operator](x)
        spmd.sync()
        host = spmd.to_host(drawn)
        return {
            "different shards": lambda: len(host.double().unique(dim=0)),
            "each replica less the first": drawn - spmd.to_device(host),
        }

    demands = {
        "different shards": same_result(),
        "each replica less the first": same_values("exact"),
    }
    return Program({"x": x}, body, demands)


MODELS = {"mlp": Mlp, "transformer": TransformerBlock}
LAYOUTS = ("data", "fsdp", "tensor")


def training_run(draw, model: Literal[tuple(MODELS)], layout: Literal[LAYOUTS]):
    mesh, dtype = draw.mesh(axes=[1, 2]), draw.dtype(["float32", "bfloat16"])
    axis = mesh.shape.index(max(mesh.shape))
    uneven, tile = draw.feature("uneven", 2), draw.pick([1, 2, 9], "tile")
    parts = mesh.shape[axis]
    # Each device holds a copy of what is not split, so on many devices only split sizes grow.
    tile = 1 if draw.devices > 8 else tile
    sizes = ((tile, layout != "tensor"), (1, layout == "fsdp"), (tile, layout != "data"))
    rows, width, hidden = (
        min(parts, 8) + draw.integer(0, 1)
        if uneven
        else tiles * (parts if split else min(parts, 8))
        for tiles, split in sizes
    )

    def tensor(shape, spec):
        case = draw.tensor(mesh=mesh, shape=shape, spec=spec, dtypes=[dtype], fills=["mixed"])
        return case._replace(held="plain" if draw.gspmd else "wrapper")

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


@conformance("OP-2", training_run, each(model=list(MODELS), layout=LAYOUTS), cases=3, min_devices=2)
def test_training(model, weights, batch):
    def body(spmd, weights, batch):
        network = one_call(MODELS[model], weights)
        loss = train(spmd, network, optimizer_for(network, "sgd"), batch, 2)
        return {"loss": loss, **{f"weights.{i}": weight for i, weight in enumerate(weights)}}

    inputs = {"weights": list(map(parameter, weights)), "batch": batch}
    return Program(inputs, body, same_values("close"))


OPTIMIZERS = {
    "nesterov": (torch.optim.SGD, {"momentum": 0.5, "nesterov": True}),
    "adamw": (torch.optim.AdamW, {"eps": 0.1}),
}


def three_parameters(draw, name: Literal[tuple(OPTIMIZERS)]):
    mesh, dtype = draw.mesh(axes=[1, 2, 2]), draw.dtype(FLOATS[:2])
    style = {"mesh": mesh, "dtypes": [dtype], "fills": ["mixed"], "sizes": MEDIUM}
    tensors = [draw.tensor(ranks=[2, 1], split=not at, **style) for at in range(3)]
    return {
        "weights": [x._replace(held="plain" if draw.gspmd else "wrapper") for x in tensors],
        "name": name,
        "foreach": draw.one_in(2, "foreach"),
        "clipped": draw.one_in(2, "clipping"),
    }


@conformance("OP-2", three_parameters, each(name=list(OPTIMIZERS)), cases=6, min_devices=2)
def test_optimizer(weights, name, foreach, clipped):
    """With two groups, weight decay, accumulated gradients, and a parameter that joins late."""
    kind, options = OPTIMIZERS[name]

    def body(spmd, tensors):
        groups = [{"params": tensors[:1], "lr": 0.05}, {"params": tensors[1:]}]
        optimizer = one_call(kind, groups, lr=0.2, weight_decay=0.5, foreach=foreach, **options)
        for used in (2, 3, 3):
            one_call(optimizer.zero_grad)
            for at in (*range(used), 0):
                weighted_sum(spmd, tensors[at].square(), weights[at]).backward()
            if clipped:
                one_call(torch.nn.utils.clip_grad_norm_, tensors, 20, foreach=False)
            one_call(optimizer.step)
            spmd.sync()
        return {f"weights.{at}": tensor for at, tensor in enumerate(tensors)}

    return Program({"tensors": list(map(parameter, weights))}, body, same_values("close"))
