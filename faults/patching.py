"""The means to put a fault under an operator or a collective."""

import inspect
import threading

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from faults.catalog import around
from spmd_conformance.reference import ShardedTensor

HALVES = (torch.float16, torch.bfloat16)


class Call:
    """An operator's arguments as attributes. Calling it runs the stock operator, with changes."""

    def __init__(self, op, run, args, kwargs):
        self.op, self._run, self._count, self._keywords = op, run, len(args), kwargs
        schema = op._schema.arguments
        self._names = [argument.name for argument in schema if not argument.kwarg_only]
        self._values = {argument.name: argument.default_value for argument in schema}
        self._values |= dict(zip(self._names, args, strict=False)) | kwargs

    def __getattr__(self, name):
        try:
            return self._values[name]
        except KeyError:
            raise AttributeError(name) from None

    def __call__(self, /, **changes):
        changed = [self._names.index(name) + 1 for name in changes if name in self._names]
        names = self._names[: max([self._count, *changed])]
        values = self._values | changes
        keywords = {name: values[name] for name in self._keywords | changes if name not in names}
        return self._run(*[values[name] for name in names], **keywords)


def _matches(op, names):
    name = str(op).removeprefix("aten.")
    return name in names or name.partition(".")[0] in names


def _intercept(backend, names, handle):
    """`handle(dispatch, op, args, kwargs)` gets these operators, except those it calls itself."""
    thread = threading.local()

    def route(dispatch, op, args, kwargs):
        if getattr(thread, "busy", False) or not _matches(op, names):
            return dispatch(op, args, kwargs)
        thread.busy = True
        try:
            return handle(dispatch, op, args, kwargs)
        finally:
            thread.busy = False

    owner = ShardedTensor
    if backend.family == "dtensor":
        from torch.distributed.tensor import DTensor

        owner = DTensor
    stock = owner.__torch_dispatch__

    def replacement(cls, op, types, args=(), kwargs=None):
        return route(
            lambda op, args, kwargs: stock(op, types, args, kwargs), op, args, kwargs or {}
        )

    owner.__torch_dispatch__ = classmethod(replacement)


def operator(backend, *names):
    """The decorated function gets a `Call` on sharded tensors."""

    def install(function):
        def handle(dispatch, op, args, kwargs):
            return function(Call(op, lambda *a, **k: dispatch(op, a, k), args, kwargs))

        _intercept(backend, names, handle)

    return install


class _Kernel:
    """Stands in for an operator. What the function declines or cannot take, the stock one runs."""

    def __init__(self, op, function):
        self._op, self._function = op, function

    def __getattr__(self, name):
        return getattr(self._op, name)

    def __call__(self, *args, **kwargs):
        try:
            result = self._function(Call(self._op, self._op, args, kwargs))
        except (RuntimeError, IndexError, TypeError):
            result = None
        if result is None:
            return self._op(*args, **kwargs)
        return result if self._op._schema.returns else None


class _OnLocalTensors(TorchDispatchMode):
    def __init__(self, op, function):
        super().__init__()
        self._op, self._kernel = op, _Kernel(op, function)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        abstract = any(
            leaf.is_meta or type(leaf).__name__ in ("FakeTensor", "DTensor")
            for leaf in tree_leaves(args)
            if isinstance(leaf, torch.Tensor)
        )
        return (self._kernel if op is self._op and not abstract else op)(*args, **(kwargs or {}))


def kernel(backend, *names):
    """The decorated function gets a `Call` on plain tensors, and returns None to decline it."""

    def install(function):
        def handle(dispatch, op, args, kwargs):
            if backend.family != "dtensor":
                return dispatch(_Kernel(op, function), args, kwargs)
            with _OnLocalTensors(op, function):
                return dispatch(op, args, kwargs)

        _intercept(backend, names, handle)

    return install


def collective(owner, name):
    """The decorated function gets `run(**changes)`, then the arguments that it names.

    Those that the caller left out are None.
    """
    signature = inspect.signature(getattr(owner, name))

    def install(function):
        wanted = list(inspect.signature(function).parameters)[1:]

        @around(owner, name)
        def _(stock, *args, **kwargs):
            bound = signature.bind(*args, **kwargs)
            given = dict(bound.arguments)

            def run(**changes):
                bound.arguments.update(changes)
                return stock(*bound.args, **bound.kwargs)

            return function(run, *[given.get(parameter) for parameter in wanted])

    return install


def finished(work):
    """Waits for a collective if it is asynchronous, and returns what it returned."""
    if hasattr(work, "wait"):
        work.wait()
    return work


def in_memory_order(tensor):
    """What a reader that ignores strides sees."""
    order = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride(dim))
    return tensor.permute(order).contiguous().view(tensor.shape)


def through(tensor, dtype):
    return tensor.to(dtype).to(tensor.dtype)


def truncated(tensor, bits):
    """A float32 tensor without the low bits of its mantissa."""
    cut = (tensor.contiguous().view(torch.int32) & -(1 << bits)).view(torch.float32)
    return torch.where(tensor.isnan(), tensor, cut)


def uneven(tensor):
    """Whether a reference tensor has tiles of different sizes."""
    return any(size % n for size, n in zip(tensor.shape, tensor.sharding.parts, strict=True))


def on_backward(tensor, change):
    """Passes the gradient that reaches `tensor` through `change`."""
    if tensor.requires_grad:
        tensor.register_hook(lambda gradient: None if gradient is None else change(gradient))
    return tensor
