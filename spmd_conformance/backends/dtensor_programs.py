"""What DTensor offers above single tensors: compilation, local code and parallel modules."""

from collections.abc import Callable
from typing import Any

from spmd_conformance.backends.compiling import with_dynamo
from spmd_conformance.backends.protocol import Backend


class DTensorPrograms(Backend):
    def compile(self, function: Callable[..., Any], compiler: str) -> Callable[..., Any]:
        return with_dynamo(function, "aot_eager" if compiler == "default" else compiler)
