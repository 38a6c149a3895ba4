"""Generated programs, for the bugs that nobody wrote a case for."""

from spmd_conformance.programs.check import conformance, each
from spmd_conformance.programs.demands import same_layout, same_values
from spmd_conformance.programs.program import Program

from .program_drawing import THEMES, draw_program
from .program_steps import STEPS


@conformance("PROG-1", draw_program, each(theme=list(THEMES)), cases=22)
def test_program(steps, fixed, features):
    (_, first_case), *later = steps

    def body(spmd, first):
        live = [first]
        for name, *arguments in later:
            result = STEPS[name](spmd, live, *arguments)
            if result is not None:
                live.append(result)
        return {f"tensor {index}": tensor for index, tensor in enumerate(live)}

    demands = {
        f"tensor {index}": (same_layout if is_fixed else same_values)("exact")
        for index, is_fixed in enumerate(fixed)
    }
    return Program({"first": first_case}, body, demands)
