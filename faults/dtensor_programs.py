"""Faults in what DTensor builds on single tensors: chains, local code and parallel modules."""

import torch
from torch.distributed.checkpoint import state_dict
from torch.distributed.fsdp._fully_shard import _fsdp_param_group
from torch.distributed.tensor import DTensor, Replicate, experimental, parallel

from faults.catalog import around
from faults.dtensor_faults import real, rewrapped
from faults.patching import kernel, on_backward


@real("PROG-2")
def pending_maximum_is_negated_term_by_term(backend):
    @around(DTensor, "__neg__")
    def _(stock, tensor):
        pending = any(p.is_partial("max") for p in tensor.placements)
        return rewrapped(tensor, -tensor.to_local()) if pending else stock(tensor)


@real("PROG-2")
def compiled_results_come_from_the_first_trace(backend):
    first = {}

    @around(backend, "compile")
    def _(stock, function, compiler):
        def call(x, *rest):
            return first.setdefault(x.dim(), stock(function, compiler))(x, *rest)

        return call


@real("PROG-3")
def gradient_of_sin_is_not_differentiable(backend):
    class Sin(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = x.detach().cos()
            return torch.sin(x)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.slope

    DTensor.sin = lambda tensor: Sin.apply(tensor) + 0 * tensor * tensor


@real("OP-5")
def hypot_ignores_its_second_operand(backend):
    @kernel(backend, "hypot.default")
    def _(call):
        return call.self.abs()


@real("LOCAL-10")
def from_local_averages_the_gradient(backend):
    @around(DTensor, "from_local")
    def _(stock, local, mesh, *args, **kwargs):
        if local.requires_grad:
            local = on_backward(local.clone(), lambda gradient: gradient / mesh.size())
        return stock(local, mesh, *args, **kwargs)


@real("LOCAL-11")
def local_map_ignores_gradient_placements(backend):
    @around(experimental, "local_map")
    def _(stock, *args, in_grad_placements, **kwargs):
        return stock(*args, **kwargs)


@real("LOCAL-13")
def gathering_from_a_sub_mesh_repeats_the_own_shard(backend):
    @around(DTensor, "redistribute")
    def _(stock, tensor, mesh=None, placements=None, **options):
        own = tensor.device_mesh
        moved = stock(tensor, mesh, placements, **options)
        on_a_part = own.size() < torch.distributed.get_world_size()
        if on_a_part and tensor.placements[0].is_shard(0) and placements == [Replicate()]:
            repeated = torch.cat([tensor.to_local()] * own.size())
            return rewrapped(moved, repeated) if repeated.shape == moved.shape else moved
        return moved


def scale_reduced_gradients(applies):
    @around(_fsdp_param_group, "foreach_reduce")
    def _(stock, parameters, gradients, *args, **kwargs):
        for parameter, gradient in zip(parameters, gradients, strict=True):
            gradient.mul_(2 if applies(parameter) else 1)
        return stock(parameters, gradients, *args, **kwargs)


@real("TRAIN-1")
def fsdp_reduces_biases_twice(backend):
    scale_reduced_gradients(lambda parameter: parameter.sharded_param.dim() == 1)


@real("TRAIN-3")
def fsdp_averages_split_weights_over_too_few_ranks(backend):
    scale_reduced_gradients(lambda parameter: parameter.is_dtensor)


@real("TRAIN-2")
def row_wise_layers_add_their_bias_on_every_rank(backend):
    @around(parallel.RowwiseParallel, "_partition_linear_fn")
    def _(stock, style, name, module, mesh):
        stock(style, name, module, mesh)
        extra = mesh.size() - 1
        module.register_forward_hook(lambda layer, x, y: y + extra * layer.bias)


@real("TRAIN-4")
def set_state_dict_leaves_out_the_optimizer(backend):
    @around(state_dict, "set_state_dict")
    def _(stock, model, optimizer, *, model_state_dict, optim_state_dict, options):
        return state_dict.set_model_state_dict(model, model_state_dict, options=options)
