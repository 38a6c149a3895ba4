"""Makes a call that torch does not announce visible to the recorder of scripts."""

from collections.abc import Callable
from typing import Any

from torch.overrides import wrap_torch_function


@wrap_torch_function(lambda *arguments, **options: arguments[:1])  # type: ignore[untyped-decorator]
def one_call(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """`function(*arguments, **options)`, which a script shows as that one call.

    It is for modules, optimizers, `copy.deepcopy` and the like. If the function or class belongs
    to the suites, the script gets a copy of its source.
    """
    return function(*arguments, **options)
