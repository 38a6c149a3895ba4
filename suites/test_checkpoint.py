"""The sharded CPU state dict, and checkpoint files."""

import os

import torch

from spmd_conformance.cases.check import conformance
from spmd_conformance.cases.draw import unannotated
from spmd_conformance.cases.values import values
from spmd_conformance.compare.observations import Observed, laid_out, on_host, valued

from .steps import Network, network_cases, optimizer_for, place, train, update

GSPMD = ("gspmd",)


def stored(spmd, leaf):
    """What one leaf of a snapshot holds."""
    reading = spmd.read_snapshot(leaf)
    if reading is not None:
        return Observed(reading, "bits", True)
    if type(leaf) in (torch.Tensor, torch.nn.Parameter):
        return on_host(leaf)
    return f"a {type(leaf).__name__}" if isinstance(leaf, torch.Tensor) else leaf


def same_shape(draw):
    """Mixing up tensors of one shape raises no error, so only their values can show it."""
    first = draw.tensor(split=True)
    return {
        "tensors": [first, *(draw.beside(first, split=True) for _ in range(draw.integer(1, 2)))]
    }


@conformance("CKPT-1", same_shape, cases=40, min_devices=2)
def test_split_tensors_become_cpu_shards(spmd, tensors):
    state = {f"tensor {index}": place(spmd, case) for index, case in enumerate(tensors)}
    snapshot = spmd.snapshot(state)
    return {
        **{name: stored(spmd, leaf) for name, leaf in snapshot.items()},
        "live": laid_out(spmd, state["tensor 0"]),
    }


def mixed_state(draw):
    split = draw.tensor(split=True)
    replicated = draw.beside(split)._replace(spec=(None,) * len(split.shape))
    return {"split": split, "replicated": replicated, "plain": unannotated(draw.beside(split))}


@conformance("CKPT-2", mixed_state, cases=10)
def test_the_rest_of_a_snapshot_is_plain(spmd, split, replicated, plain):
    state = {
        "step": 7,
        "model": {"replicated": place(spmd, replicated), "split": place(spmd, split), "name": "m"},
        "list": [place(spmd, plain), None, (0.5, values(plain._replace(salt=plain.salt + 1)))],
        "empty": {},
    }
    snapshot = spmd.snapshot(state)
    model, (on_device, nothing, pair) = snapshot["model"], snapshot["list"]
    return {
        "keys": [list(snapshot), list(model)],
        "others": [snapshot["step"], model["name"], nothing, pair[0], snapshot["empty"]],
        "containers": [type(snapshot["list"]).__name__, type(pair).__name__],
        "replicated": stored(spmd, model["replicated"]),
        "split": stored(spmd, model["split"]),
        "unannotated": stored(spmd, on_device),
        "host": stored(spmd, pair[1]),
    }


def later_update(draw, where):
    x = draw.tensor(fills=["distinct"], split=True)
    if where == "replicated":
        x = x._replace(spec=(None,) * len(x.shape))
    return {"x": x if where in ("split", "replicated") else unannotated(x), "where": where}


@conformance(
    "CKPT-3", later_update, variants=["split", "replicated", "unannotated", "host"], cases=3
)
def test_snapshot_ignores_later_updates(spmd, x, where):
    tensor = values(x) if where == "host" else place(spmd, x)
    update(tensor, "add")
    snapshot = spmd.snapshot({"x": tensor})
    update(tensor, "add")
    spmd.sync()
    leaf = stored(spmd, snapshot["x"])
    reading = spmd.read_snapshot(snapshot["x"])
    # The update lets the compiler choose the layout, so only the values are fixed.
    return {"snapshot": whole(reading) if reading else leaf}


def whole(reading):
    value = torch.zeros(reading.shape, dtype=getattr(torch, reading.dtype))
    for shard in reading.shards:
        tile = value[tuple(slice(*bounds) for bounds in shard.indices)]
        tile.copy_(torch.from_numpy(shard.data)[tuple(map(slice, tile.shape))])
    return on_host(value)


def saved_and_target(draw, into="another-layout"):
    saved = draw.tensor(split=into != "any")
    target = draw.beside(saved)
    if into == "the-same-layout":
        target = target._replace(mesh=saved.mesh, spec=saved.spec)
    return {"saved": saved, "target": target}


def state_of(spmd, case, step):
    twin = case._replace(salt=case.salt + 300)
    return {"model": {"a": place(spmd, case), "b": place(spmd, twin)}, "step": step}


def loaded(spmd, state):
    tensors = {name: laid_out(spmd, tensor) for name, tensor in state["model"].items()}
    return {**tensors, "step": state["step"]}


@conformance(
    "CKPT-4", saved_and_target, variants=["the-same-layout", "another-layout", "any"], cases=7
)
def test_live_state_round_trips(spmd, saved, target):
    live, state = state_of(spmd, saved, 5), state_of(spmd, target, 0)
    spmd.save(live, spmd.folder())
    spmd.load(state, spmd.folder())
    return {**loaded(spmd, state), "live": laid_out(spmd, live["model"]["a"])}


@conformance("CKPT-5", saved_and_target, cases=10)
def test_snapshot_round_trips(spmd, saved, target):
    state = state_of(spmd, target, 0)
    spmd.save(spmd.snapshot(state_of(spmd, saved, 5)), spmd.folder())
    spmd.load(state, spmd.folder())
    return loaded(spmd, state)


@conformance("CKPT-6", lambda draw: {"saved": draw.tensor(split=not draw.one_in(5))}, cases=10)
def test_stock_torch_reads_the_files(spmd, saved):
    from .checkpoint_files import read_whole

    spmd.save({"x": place(spmd, saved)}, spmd.folder())
    state = {"x": values(saved._replace(salt=saved.salt + 1))}
    read_whole(state, spmd.folder())
    return {"x": on_host(state["x"])}


def other_device_count(draw):
    target = draw.tensor(ranks=[1, 2, 3])
    return {"target": target, "parts": tuple(draw.pick([3, 2, 1, 5]) for _ in target.shape)}


@conformance("CKPT-6", other_device_count, cases=8)
def test_files_from_another_device_count_load(spmd, target, parts):
    from .checkpoint_files import write_in_tiles

    # Each process of a backend writes equal files of its own, and so waits for no other.
    folder = spmd.folder(str(os.getpid()))
    write_in_tiles({"x": values(target._replace(salt=target.salt + 1))}, parts, folder)
    state = {"x": place(spmd, target)}
    spmd.load(state, folder)
    return {"x": laid_out(spmd, state["x"])}


def resumed(draw, name):
    return {**network_cases(draw), "name": name}


@conformance("CKPT-7", resumed, variants=["momentum", "adam"], cases=2, min_devices=2)
def test_training_resumes(spmd, first, second, batch, name):
    data = place(spmd, batch)

    def trained(salt):
        model = Network(spmd, first._replace(salt=salt), second._replace(salt=salt + 1))
        optimizer = optimizer_for(model, name)
        train(spmd, model, optimizer, data, 1)  # An optimizer has no state before its first step.
        return model, optimizer, {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    spmd.save(trained(first.salt)[2], spmd.folder())
    model, optimizer, state = trained(first.salt + 2)
    spmd.load(state, spmd.folder())
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    train(spmd, model, optimizer, data, 1)
    return {name: valued(spmd, weight, "close") for name, weight in model.named_parameters()}


def updated_and_target(draw):
    return {name: x._replace(fill="distinct") for name, x in saved_and_target(draw).items()}


@conformance("CKPT-8", updated_and_target, cases=7)
def test_async_save_stores_the_state_at_the_call(spmd, saved, target):
    live, state = state_of(spmd, saved, 5), state_of(spmd, target, 0)
    update(live["model"]["b"], "add")  # As after a training step, this is still pending.
    restore = spmd.save_async(live, spmd.folder())
    update(live["model"]["a"], "zero")
    live["step"] = 6
    spmd.sync()
    restore(state)
    return loaded(spmd, state)
