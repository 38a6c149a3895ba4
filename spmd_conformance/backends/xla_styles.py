"""The styles of torch_xla. See `styles`, and `Backend.distribute` for what each must do."""

from typing import Any


def batch(tokens: Any, mesh: Any, over_all: bool) -> Any:
    import torch_xla
    from torch_xla.distributed import parallel_loader, spmd

    rows = spmd.ShardingSpec(mesh, (("data", "model") if over_all else "data", None))
    [loaded] = parallel_loader.MpDeviceLoader([tokens], torch_xla.device(), input_sharding=rows)
    return loaded


def checkpointed(model: Any, mesh: Any) -> Any:
    from torch_xla.utils.checkpoint import checkpoint

    model.recomputed = checkpoint
    return model


def fsdp(model: Any, mesh: Any, quirks: Any, reshard: bool, hybrid: bool) -> Any:
    from torch_xla.distributed.spmd import Mesh
    from torch_xla.experimental import spmd_fully_sharded_data_parallel as api

    model.to("xla").tie_weights()  # torch_xla documents that the move unties them.
    names = ("data", "fsdp") if hybrid else ("fsdp", "model")
    named = Mesh(mesh.device_ids, mesh.mesh_shape, names)
    options = {"mesh": named, "extra_data_axis": "data" if hybrid else None}
    for name in ["attention", "mlp"] + ["embedding", "head"] * ("tied-across-groups" in quirks):
        setattr(model, name, api.SpmdFullyShardedDataParallel(getattr(model, name), **options))
    return api.SpmdFullyShardedDataParallel(model, **options)


def reduced(model: Any, mesh: Any, now: bool) -> Any:
    """The compiler decides when gradients are reduced."""
    return model


def tensor_parallel(model: Any, mesh: Any) -> Any:
    from torch_xla.distributed import spmd

    model.to("xla").tie_weights()  # torch_xla documents that the move unties them.
    attention = model.attention
    for layer in (attention.query, attention.key, attention.value, model.mlp[0], model.head):
        spmd.mark_sharding(layer.weight, mesh, ("model", None))
    for layer in (attention.out, model.mlp[2]):
        spmd.mark_sharding(layer.weight, mesh, (None, "model"))
    model.mlp[1].register_forward_hook(
        lambda layer, x, y: spmd.mark_sharding_with_gradients(y, mesh, ("data", None, "model"))
    )
    return model


def gathered(tensors: Any, mesh: Any) -> Any:
    return [tensor.detach().cpu() for tensor in tensors]


def mapped(function: Any, mesh: Any, x_spec: Any, y_spec: Any, spec: Any, shape: Any) -> Any:
    from torch_xla.distributed import spmd

    def on_each_device(x: Any, y: Any) -> Any:
        x = spmd.enable_manual_sharding(x * 1, x_spec, mesh=mesh).global_tensor
        y = spmd.enable_manual_sharding(y * 1, y_spec, mesh=mesh).global_tensor
        return spmd.disable_manual_sharding(function(x, y), spec, shape, mesh=mesh).global_tensor

    return on_each_device


def marked(function: Any, mesh: Any, spec: Any) -> Any:
    from torch_xla.distributed import spmd

    return lambda x: spmd.mark_sharding_with_gradients(function(x), mesh, spec)


def marked_in_a_graph(function: Any, mesh: Any, spec: Any) -> Any:
    import torch

    ids, shape, names = mesh.device_ids.tolist(), list(mesh.mesh_shape), str(mesh.axis_names)

    def annotated(x: Any) -> Any:
        torch.ops.xla.dynamo_mark_sharding(x := function(x), ids, shape, names, str(spec))
        return x

    return annotated
