"""The sharded CPU state dict, and checkpoint files."""

from typing import Literal

from spmd_conformance.cases.draw import FLOATS, MEDIUM, SMALL
from spmd_conformance.programs.calls import one_call
from spmd_conformance.programs.check import conformance, each
from spmd_conformance.programs.demands import (
    raises,
    same_layout,
    same_on_host,
    same_result,
    same_snapshot,
    same_values,
)
from spmd_conformance.programs.inputs import on_host, parameter, unannotated
from spmd_conformance.programs.program import Program

from .steps import update
from .training import Network, network_case, optimizer_for, train

PLACES = ("split", "replicated", "unannotated", "host")
TARGETS = ("the-same-layout", "another-layout", "any")
MISFITS = ("folder", "key", "smaller", "larger")
LOADED = {"a": same_layout(), "b": same_layout(), "step": same_result()}


def same_shape(draw):
    """Mixing up tensors of one shape raises no error, so only their values can show it."""
    first = draw.tensor(split=True)
    others = [draw.beside(first, split=True) for _ in range(draw.integer(1, 2))]
    return {"tensors": [first, *others]}


@conformance("CKPT-1", same_shape, cases=40, min_devices=2)
def test_split_tensors_become_cpu_shards(tensors):
    def body(spmd, **state):
        return {**spmd.snapshot(state), "live": state["tensor 0"]}

    inputs = {f"tensor {index}": case for index, case in enumerate(tensors)}
    return Program(inputs, body, {**dict.fromkeys(inputs, same_snapshot()), "live": same_layout()})


def mixed_state(draw):
    split = draw.tensor(split=True)
    replicated = draw.beside(split)._replace(spec=(None,) * len(split.shape))
    return {"split": split, "replicated": replicated, "plain": unannotated(draw.beside(split))}


@conformance("CKPT-2", mixed_state, cases=10)
def test_the_rest_of_a_snapshot_is_plain(split, replicated, plain):
    def body(spmd, replicated, split, plain, host):
        model = {"replicated": replicated, "split": split, "name": "m"}
        state = {"step": 7, "model": model, "list": [plain, None, (0.5, host)], "empty": {}}
        snapshot = spmd.snapshot(state)
        model, items, empty = snapshot["model"], snapshot["list"], snapshot["empty"]
        pair = items[2]
        return {
            "keys": lambda: [list(snapshot), list(model), len(items), len(pair)],
            "others": lambda: [snapshot["step"], model["name"], items[1], pair[0], empty],
            "containers": lambda: [type(items).__name__, type(pair).__name__],
            "replicated": model["replicated"],
            "split": model["split"],
            "unannotated": items[0],
            "host": pair[1],
        }

    inputs = {"replicated": replicated, "split": split, "plain": plain}
    demands = dict.fromkeys(["keys", "others", "containers"], same_result())
    demands |= dict.fromkeys(PLACES, same_snapshot())
    return Program({**inputs, "host": on_host(plain.other_values())}, body, demands)


def later_update(draw, where: Literal[PLACES]):
    x = draw.tensor(fills=["distinct"], split=True)
    if where == "replicated":
        x = x._replace(spec=(None,) * len(x.shape))
    return {"x": x if where in ("split", "replicated") else unannotated(x), "where": where}


@conformance("CKPT-3", later_update, each(where=PLACES[:-1]), cases=5)
@conformance("CKPT-11", later_update, each(where="host"), cases=5)
def test_snapshot_ignores_later_updates(x, where):
    def body(spmd, x):
        update(x, "add")
        snapshot = spmd.snapshot({"x": x})
        update(x, "add")
        spmd.sync()
        return {"snapshot": snapshot["x"]}

    # The update lets the compiler choose the layout, so only the values are fixed.
    return Program({"x": on_host(x) if where == "host" else x}, body, same_snapshot(layout=False))


def saved_and_target(draw, into: Literal[TARGETS] = "another-layout"):
    saved = draw.tensor(split=into != "any")
    target = draw.beside(saved)
    if into == "the-same-layout":
        target = target._replace(mesh=saved.mesh, spec=saved.spec)
    return {"saved": saved, "target": target}


def two_models(saved, target):
    cases = {"saved": saved, "target": target}
    return {name: {"a": case, "b": case.other_values(300)} for name, case in cases.items()}


def loaded(state):
    return {**state["model"], "step": lambda: state["step"]}


@conformance("CKPT-4", saved_and_target, each(into=TARGETS), cases=10)
def test_live_state_round_trips(saved, target):
    def body(spmd, saved, target):
        state = {"model": target, "step": 0}
        spmd.save({"model": saved, "step": 5}, spmd.folder())
        spmd.load(state, spmd.folder())
        return {**loaded(state), "live": saved["a"]}

    return Program(two_models(saved, target), body, {**LOADED, "live": same_layout()})


@conformance("CKPT-5", saved_and_target, cases=10)
def test_snapshot_round_trips(saved, target):
    def body(spmd, saved, target):
        state = {"model": target, "step": 0}
        spmd.save(spmd.snapshot({"model": saved, "step": 5}), spmd.folder())
        spmd.load(state, spmd.folder())
        return loaded(state)

    return Program(two_models(saved, target), body, LOADED)


@conformance("CKPT-6", lambda draw: {"saved": draw.tensor(split=not draw.one_in(5))}, cases=10)
def test_stock_torch_reads_the_files(saved):
    from .checkpoint_files import read_whole

    def body(spmd, x, host):
        spmd.save({"x": x}, spmd.folder())
        one_call(read_whole, {"x": host}, spmd.folder())
        return {"x": host}

    return Program({"x": saved, "host": on_host(saved.other_values())}, body, same_on_host())


def other_device_count(draw):
    target = draw.tensor(ranks=[1, 2, 3])
    return {"target": target, "parts": tuple(draw.pick([3, 2, 1, 5]) for _ in target.shape)}


@conformance("CKPT-6", other_device_count, cases=14)
def test_files_from_another_device_count_load(target, parts):
    from .checkpoint_files import write_in_tiles

    def body(spmd, x, host):
        state = {"x": x}
        spmd.load(state, one_call(write_in_tiles, {"x": host}, parts, spmd.folder()))
        return state

    return Program({"x": target, "host": on_host(target.other_values())}, body, same_layout())


@conformance("CKPT-7", network_case, each(name=["momentum", "adam"]), cases=3, min_devices=2)
def test_training_resumes(first, second, batch, name):
    def trained(spmd, weights, batch):
        model = one_call(Network, *weights)
        optimizer = optimizer_for(model, name)
        train(spmd, model, optimizer, batch, 1)  # An optimizer has no state before its first step.
        state = {"model": one_call(model.state_dict), "optimizer": one_call(optimizer.state_dict)}
        return model, optimizer, state

    def body(spmd, before, after, batch):
        spmd.save(trained(spmd, before, batch)[2], spmd.folder())
        model, optimizer, state = trained(spmd, after, batch)
        spmd.load(state, spmd.folder())
        one_call(model.load_state_dict, state["model"])
        one_call(optimizer.load_state_dict, state["optimizer"])
        train(spmd, model, optimizer, batch, 1)
        return {"first": model.first, "second": model.second}

    def weights(salt):
        return [parameter(first._replace(salt=salt)), parameter(second._replace(salt=salt + 1))]

    inputs = {"before": weights(first.salt), "after": weights(first.salt + 2), "batch": batch}
    return Program(inputs, body, same_values("close"))


def updated_and_target(draw):
    return {name: x._replace(fill="distinct") for name, x in saved_and_target(draw).items()}


@conformance("CKPT-8", updated_and_target, cases=7)
def test_async_save_stores_the_state_at_the_call(saved, target):
    def body(spmd, saved, target):
        live, state = {"model": saved, "step": 5}, {"model": target, "step": 0}
        update(saved["b"], "add")  # As after a training step, this is still pending.
        restore = spmd.save_async(live, spmd.folder())
        update(saved["a"], "zero")
        one_call(live.update, step=6)
        spmd.sync()
        restore(state)
        return loaded(state)

    return Program(two_models(saved, target), body, LOADED)


def many_tensors(draw):
    """Each is saved three times over, with other values: twelve names sort out of order."""
    mesh = draw.mesh()
    saved = [draw.tensor(mesh=mesh, sizes=SMALL, fills=["distinct"]) for _ in range(4)]
    return {"saved": saved, "target": [draw.beside(x) for x in saved]}


def round_trip_of_many(saved, target, asynchronous):
    step = 5 * (saved[0].salt % 2)  # Zero, False and the empty text are values too.

    def state_of(tensors, step):
        model = {f"layer.{at}": tensor for at, tensor in enumerate(tensors)}
        return {"model": model, "step": step, "rest": [step / 3, "run" * step, step > 0]}

    def body(spmd, saved, target):
        state = state_of(target, 5 - step)
        if asynchronous:
            restore = spmd.save_async(state_of(saved, step), spmd.folder())
            for tensor in saved:
                update(tensor, "zero")
            spmd.sync()
            restore(state)
        else:
            spmd.save(state_of(saved, step), spmd.folder())
            spmd.load(state, spmd.folder())
        return {**state["model"], "rest": lambda: [state["step"], state["rest"]]}

    cases = {"saved": saved, "target": target}
    inputs = {
        name: [x.other_values(n) for n in (0, 3, 6) for x in xs] for name, xs in cases.items()
    }
    demands = {f"layer.{at}": same_values() for at in range(len(inputs["saved"]))}
    return Program(inputs, body, {**demands, "rest": same_result()})


@conformance("CKPT-4", many_tensors, cases=6)
def test_state_of_many_tensors_round_trips(saved, target):
    return round_trip_of_many(saved, target, asynchronous=False)


@conformance("CKPT-8", many_tensors, cases=6)
def test_async_save_of_many_tensors(saved, target):
    return round_trip_of_many(saved, target, asynchronous=True)


def rows_of_one_buffer(draw):
    x = draw.tensor(mesh=draw.mesh(axes=[1, 2]), ranks=[1, 2], split=True, sizes=MEDIUM)
    return {"x": x._replace(held="plain" if draw.gspmd else "wrapper", memory="contiguous")}


@conformance("CKPT-4", rows_of_one_buffer, cases=6)
def test_tensors_that_share_memory_round_trip(x):
    """Parts of a flat buffer differ, though a tied weight is one tensor under two names."""

    def body(spmd, buffer, target):
        first, names = buffer[0], ("first", "second", "tied")
        spmd.save(dict(zip(names, (first, buffer[1], first), strict=True)), spmd.folder())
        state = dict(zip(names, target, strict=True))
        spmd.load(state, spmd.folder())
        return state

    buffer = x._replace(shape=(2, *x.shape), spec=(None, *x.spec))
    inputs = {"buffer": buffer, "target": [x.other_values(n) for n in (3, 5, 7)]}
    return Program(inputs, body, same_values())


@conformance("CKPT-9", saved_and_target, cases=6)
def test_second_save_replaces_the_first(saved, target):
    def body(spmd, saved, target):
        # The first has other tiles and more of them, so none of its files may be taken for new.
        spmd.save({"model": target, "also": saved, "step": 4}, spmd.folder())
        spmd.save({"model": saved, "step": 5}, spmd.folder())
        state = {"model": target, "step": 0}
        spmd.load(state, spmd.folder())
        return loaded(state)

    return Program(two_models(saved, target), body, LOADED)


def two_dtypes(draw):
    saved = draw.tensor(split=True, dtypes=FLOATS, fills=["mixed"], sizes=MEDIUM)
    dtype = draw.dtype([dtype for dtype in FLOATS if dtype != saved.dtype])
    return {"saved": saved, "target": draw.beside(saved, split=True)._replace(dtype=dtype)}


@conformance("CKPT-12", two_dtypes, cases=24, min_devices=2)
def test_load_converts_the_dtype(saved, target):
    def body(spmd, saved, target):
        spmd.save({"x": saved}, spmd.folder())
        spmd.load(state := {"x": target}, spmd.folder())
        return state

    return Program({"saved": saved, "target": target}, body, same_values("exact"))


def misfit(draw, flaw: Literal[MISFITS]):
    saved = draw.tensor(split=True, sizes=MEDIUM)
    rows, step = saved.shape[0], saved.parts[0]
    rows, wanted = {"smaller": (rows, rows + step), "larger": (rows + step, rows)}.get(
        flaw, [rows] * 2
    )
    return {
        "saved": saved._replace(shape=(rows, *saved.shape[1:])),
        "target": saved.other_values()._replace(shape=(wanted, *saved.shape[1:])),
        "flaw": flaw,
    }


@conformance("CKPT-10", misfit, each(flaw=MISFITS), cases=3)
def test_checkpoint_that_does_not_fit_is_refused(saved, target, flaw):
    def body(spmd, saved, target, twin):
        spmd.save({"x": saved}, spmd.folder())
        # Without this, a backend that loads nothing would pass.
        spmd.load({"x": twin}, spmd.folder())
        name, folder = "y" if flaw == "key" else "x", "other" if flaw == "folder" else "checkpoint"
        return {"fits": twin, "refused": lambda: spmd.load({name: target}, spmd.folder(folder))}

    inputs = {"saved": saved, "target": target, "twin": saved.other_values(2)}
    return Program(inputs, body, {"fits": same_values(), "refused": raises()})
