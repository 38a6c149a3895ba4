"""Makes XLAShardedTensor a faithful stand-in for the tensor that it wraps.

Stock torch_xla unwraps it below autograd and functionalization. There the wrapped tensor's graph
is out of sight, and plain operands have already been taken apart. This unwraps above both.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_xla import _XLAC
from torch_xla.distributed.spmd import ShardingType, XLAShardedTensor, xla_sharding

_AUTOGRAD_STATE = {
    *(
        getattr(getattr(Tensor, attribute), access)
        for attribute in ("grad", "grad_fn", "is_leaf", "requires_grad", "retains_grad")
        for access in ("__get__", "__set__")
    ),
    Tensor.register_hook,
    Tensor.register_post_accumulate_grad_hook,
    Tensor.requires_grad_,
    Tensor.retain_grad,
    torch.autograd.backward,
    torch.autograd.grad,
}
"""These concern a tensor's place in the graph, not its value."""


class _Wrap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, build: Callable[[], Tensor]) -> Tensor:
        return build()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return unwrap(gradient), None


class _Unwrap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, wrapper: Any) -> Tensor:
        return wrapper.global_tensor.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


class _Relink(torch.autograd.Function):
    """Moves a wrapper's edge to where an in-place operation has left the plain tensor's."""

    @staticmethod
    def forward(ctx: Any, wrapper: Tensor, tensor: Tensor) -> Tensor:
        ctx.mark_dirty(wrapper)
        return wrapper

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, unwrap(gradient)


def unwrap(tensor: Any) -> Tensor:
    """The plain tensor, such that gradients reach whichever of the two requires them."""
    if not isinstance(tensor, XLAShardedTensor):
        return tensor
    if _owns_graph(tensor) and torch.is_grad_enabled():
        return _Unwrap.apply(tensor)
    return tensor.global_tensor


def _owns_graph(wrapper: Any) -> bool:
    """True of a wrapper that was made a parameter, or that an autograd function returned."""
    with torch._C.DisableTorchFunctionSubclass():
        return wrapper.requires_grad and _graph_holder(wrapper) is wrapper


def _graph_holder(wrapper: Any) -> Tensor:
    plain = getattr(wrapper, "global_tensor", wrapper)  # The constructor asks before it is set.
    # A linked wrapper follows its tensor even after that has been frozen.
    return (
        plain
        if plain.requires_grad or isinstance(wrapper.grad_fn, _Wrap._backward_cls)
        else wrapper
    )


def _linked(tensor: Tensor, build: Callable[[], Tensor]) -> Tensor:
    # Custom autograd functions never unwrap, so the wrapper needs an edge of its own.
    with torch.enable_grad():
        return _Wrap.apply(tensor, build) if tensor.requires_grad else build()


def _torch_function(
    cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    arguments = (args, kwargs or {})
    with torch._C.DisableTorchFunctionSubclass():
        if function in _AUTOGRAD_STATE:
            args, kwargs = tree_map_only(XLAShardedTensor, _graph_holder, arguments)
            return function(*args, **kwargs)
        if function == Tensor.data.__set__:  # type: ignore[attr-defined]
            return _assign_data(*args)
        args, kwargs = tree_map_only(XLAShardedTensor, unwrap, arguments)
        pairs = list(zip(tree_leaves(arguments), tree_leaves((args, kwargs)), strict=True))
        edges = [(w, t, t.grad_fn) for w, t in pairs if isinstance(w, XLAShardedTensor)]
        result = function(*args, **kwargs)
        for wrapper, tensor, edge in edges:
            if tensor.grad_fn is not edge:
                _Relink.apply(wrapper, tensor)
        given = {id(unwrapped): argument for argument, unwrapped in pairs}

        def wrap(tensor: Tensor) -> Tensor:
            if id(tensor) in given or tensor.device.type != "xla":
                return given.get(id(tensor), tensor)
            return _linked(tensor, lambda: XLAShardedTensor(tensor))

        return result if isinstance(result, torch.Size) else tree_map_only(Tensor, wrap, result)


def _assign_data(wrapper: Any, source: Any) -> None:
    plain = xla_sharding.unwrap_sharded_tensor(source)
    wrapper.global_tensor.data = plain
    wrapper.data = XLAShardedTensor(plain)  # For its shape and dtype.
    _take_spec(wrapper, source)


def _deepcopy(wrapper: Any, memo: dict[int, Any]) -> Tensor:
    plain = copy.deepcopy(wrapper.global_tensor, memo)
    twin = _linked(plain, lambda: XLAShardedTensor(plain))
    _take_spec(twin, wrapper)
    if _owns_graph(wrapper):
        twin.requires_grad_().grad = copy.deepcopy(wrapper.grad, memo)
    twin.__dict__.update(copy.deepcopy(wrapper.__dict__, memo))
    return twin


def _take_spec(wrapper: Any, source: Any) -> None:
    if hasattr(XLAShardedTensor, "invalidate_spec_cache"):  # From 2.9 on.
        wrapper.mesh_shape = getattr(source, "mesh_shape", None)
        wrapper.partition_spec = getattr(source, "partition_spec", None)
        wrapper.invalidate_spec_cache()


def _sharding_type(wrapper: Any) -> Any:
    """A view that is updated through its base loses its annotation. A checkpoint still asks."""
    number = _XLAC._get_xla_sharding_type(wrapper.global_tensor)
    return ShardingType.REPLICATED if number is None else ShardingType(number)


def install() -> None:
    stock_wrap = xla_sharding.wrap_as_sharded_tensor

    def wrap_as_sharded_tensor(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if isinstance(tensor, XLAShardedTensor):
            return stock_wrap(tensor, *args, **kwargs)
        return _linked(tensor, lambda: stock_wrap(tensor, *args, **kwargs))

    xla_sharding.wrap_as_sharded_tensor = wrap_as_sharded_tensor
    XLAShardedTensor.__torch_function__ = classmethod(_torch_function)
    XLAShardedTensor.__deepcopy__ = _deepcopy
    XLAShardedTensor.sharding_type = property(_sharding_type)
