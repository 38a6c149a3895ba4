"""The styles of DTensor. See `styles`, and `Backend.distribute` for what each must do."""

from typing import Any

import torch


def batch(tokens: Any, mesh: Any, over_all: bool) -> Any:
    parts = (mesh.size(), mesh.get_rank()) if over_all else (mesh.size(0), mesh.get_local_rank(0))
    return tokens.chunk(parts[0])[parts[1]].to(mesh.device_type)


def checkpointed(model: Any, mesh: Any) -> Any:
    from torch.utils.checkpoint import checkpoint

    model.recomputed = lambda layer, x: checkpoint(layer, x, use_reentrant=False)
    return model


def fsdp(model: Any, mesh: Any, quirks: Any, reshard: bool, hybrid: bool) -> Any:
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mixed = MixedPrecisionPolicy(torch.bfloat16 if "mixed-precision" in quirks else None)
    groups = [model.attention, model.mlp]
    groups += [model.embedding, model.head] * ("tied-across-groups" in quirks)
    for module in (*groups, model):
        over = mesh if hybrid else mesh["data"]
        fully_shard(module, mesh=over, reshard_after_forward=reshard, mp_policy=mixed)
    return model


def reduced(model: Any, mesh: Any, now: bool) -> Any:
    model.set_requires_gradient_sync(now)
    return model


def tensor_parallel(model: Any, mesh: Any) -> Any:
    from torch.distributed.tensor import Replicate, parallel

    columns, rows = parallel.ColwiseParallel, parallel.RowwiseParallel
    split = ("attention.query", "attention.key", "attention.value", "mlp.0")
    plan: Any = {name: columns() for name in (*split, *["spare"] * hasattr(model, "spare"))}
    plan |= {"embedding": rows(input_layouts=Replicate()), "attention.out": rows(), "mlp.2": rows()}
    plan["head"] = columns(output_layouts=Replicate())
    return parallel.parallelize_module(model, mesh["model"], plan)


def sequence_parallel(model: Any, mesh: Any, split_logits: bool) -> Any:
    from torch.distributed.tensor import Replicate, Shard, parallel

    columns, rows, along = parallel.ColwiseParallel, parallel.RowwiseParallel, Shard(1)
    split = ("attention.query", "attention.key", "attention.value")
    plan: Any = {name: columns() for name in (*split, *["spare"] * hasattr(model, "spare"))}
    plan["embedding"] = rows(input_layouts=Replicate(), output_layouts=along)
    plan["norm"], plan["mlp.0"] = parallel.SequenceParallel(), columns(input_layouts=along)
    plan["attention"] = parallel.PrepareModuleInput(
        input_layouts=along, desired_input_layouts=Replicate()
    )
    plan["attention.out"], plan["mlp.2"] = rows(output_layouts=along), rows(output_layouts=along)
    logits = Shard(2) if split_logits else Replicate()
    plan["head"] = columns(
        input_layouts=along, output_layouts=logits, use_local_output=not split_logits
    )
    return parallel.parallelize_module(model, mesh["model"], plan)


def loss_parallel(function: Any, mesh: Any) -> Any:
    from torch.distributed.tensor import parallel

    return parallel.loss_parallel()(function)


def resumed(model: Any, mesh: Any, optimizer: Any, full: bool, folder: Any) -> Any:
    import copy

    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint import state_dict as api

    options = api.StateDictOptions(full_state_dict=full)
    state = api.get_state_dict(model, optimizer, options=options)
    saved = copy.deepcopy(state)
    if not full:
        dcp.save({"model": state[0], "optimizer": state[1]}, checkpoint_id=folder)
    moments = [tensor for held in optimizer.state.values() for tensor in held.values()]
    for tensor in (*model.parameters(), *moments):
        tensor.detach().zero_()
    if not full:
        saved = api.get_state_dict(model, optimizer)
        dcp.load({"model": saved[0], "optimizer": saved[1]}, checkpoint_id=folder)
    api.set_state_dict(
        model, optimizer, model_state_dict=saved[0], optim_state_dict=saved[1], options=options
    )
    return model


def gathered(tensors: Any, mesh: Any) -> Any:
    return [(t.full_tensor() if hasattr(t, "placements") else t).detach().cpu() for t in tensors]


def round_trip(function: Any, mesh: Any, check: bool) -> Any:
    from torch.distributed.tensor import DTensor, Replicate

    def through_local(x: Any) -> Any:
        # Each term of a pending sum gets the whole gradient.
        whole = [Replicate() if p.is_partial() else p for p in x.placements]
        local, where = function(x.to_local(grad_placements=whole)), (x.device_mesh, x.placements)
        return DTensor.from_local(local, *where, run_check=check, shape=x.shape, stride=x.stride())

    return through_local


def mapped(function: Any, mesh: Any, x_placements: Any, y_placements: Any, placements: Any) -> Any:
    from torch.distributed.tensor import Partial
    from torch.distributed.tensor.experimental import local_map

    # An operand that is replicated where the other is split gets a part of its gradient on each.
    summed = tuple(
        [Partial() if a.is_replicate() and b.is_shard() else a for a, b in zip(*two, strict=True)]
        for two in ((x_placements, y_placements), (y_placements, x_placements))
    )
    given = x_placements, y_placements
    return local_map(
        function, placements, given, in_grad_placements=summed, redistribute_inputs=True
    )


def on_part(x: Any, mesh: Any, part: str, first_placements: Any, then_placements: Any) -> Any:
    from torch.distributed.tensor import DTensor

    if "flattened" in part:
        flat = mesh._flatten()
        mesh = flat if part == "flattened" else mesh
    else:
        mesh = mesh[mesh.mesh_dim_names[0 if part == "first-axis" else -1]]
    there = DTensor.from_local(x.full_tensor(), mesh).redistribute(mesh, first_placements)
    return there.redistribute(mesh, then_placements)
