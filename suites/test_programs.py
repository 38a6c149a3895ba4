"""Generated programs, for the bugs that nobody wrote a case for."""

from spmd_conformance.cases.check import conformance
from spmd_conformance.compare.observations import laid_out, valued

from .program_drawing import THEMES, draw_program
from .program_steps import STEPS


@conformance("PROG-1", draw_program, variants=THEMES, cases=22)
def test_program(spmd, steps, fixed, features):
    live = []
    for name, *arguments in steps:
        result = STEPS[name](spmd, live, *arguments)
        if result is not None:
            live.append(result)
    return {
        f"tensor {index}": (laid_out if is_fixed else valued)(spmd, tensor, "exact")
        for index, (tensor, is_fixed) in enumerate(zip(live, fixed, strict=True))
    }
