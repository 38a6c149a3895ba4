"""`torch.compile`, such that a function which was not compiled cannot pass for one that was."""

import os
import shutil
from collections.abc import Callable
from typing import Any

import torch

from spmd_conformance.backends.protocol import Unsupported


def with_dynamo(function: Callable[..., Any], compiler: str, whole: bool) -> Callable[..., Any]:
    """`compiler` is a backend of `torch.compile`."""
    if not torch._dynamo.is_dynamo_supported():
        raise Unsupported("this torch has no torch.compile for this Python")
    if compiler == "inductor" and not shutil.which(os.environ.get("CXX", "g++")):
        raise Unsupported("inductor needs a C++ compiler")
    # Past its limit of recompilations, Dynamo would run the function eagerly without a word.
    torch.compiler.reset()
    graphs = []

    def counting(graph: Any, inputs: Any) -> Any:
        graphs.append(graph)
        return torch._dynamo.lookup_backend(compiler)(graph, inputs)

    compiled = torch.compile(function, backend=counting, fullgraph=whole, dynamic=False)

    def call(*arguments: Any, **options: Any) -> Any:
        try:
            result = compiled(*arguments, **options)
        except torch._dynamo.exc.TorchDynamoException as error:
            raise _cause_of(error) from None
        if not graphs:
            raise RuntimeError("torch.compile ran the function without compiling it")
        return result

    return call


def _cause_of(error: BaseException) -> BaseException:
    """Dynamo wraps an operator's own error in pages of its own."""
    while isinstance(error, torch._dynamo.exc.TorchDynamoException) and error.__context__:
        error = error.__cause__ or error.__context__
    return error
