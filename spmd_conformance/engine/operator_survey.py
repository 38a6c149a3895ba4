"""Tells an operator's sharding bugs from what the backend lacks anyway."""

from spmd_conformance.cases.types import Case
from spmd_conformance.engine.case_runner import CaseResult, CaseRunner
from spmd_conformance.programs.check import Check
from spmd_conformance.programs.demands import BY_FALLBACK
from spmd_conformance.programs.inputs import unannotated
from spmd_conformance.spec import operators
from spmd_conformance.spec.profiles import DTENSOR


def runner_for(check: Check) -> type[CaseRunner]:
    return OperatorRunner if check.requirement.id == operators.SURVEYED_BY else CaseRunner


class OperatorRunner(CaseRunner):
    """A case that also fails with nothing split is no sharding bug, and no pass: unsupported."""

    def run(self, case: Case) -> CaseResult:
        result = self._compared(case)
        kinds = {mismatch.kind for mismatch in result.mismatches}
        if result.unsupported is not None:
            return result._replace(standing=operators.REFUSED)
        if not kinds:
            if BY_FALLBACK in result.observed:
                return _unsupported(result, operators.FALLBACK)
            return result._replace(standing=operators.RIGHT)
        raises = kinds == {"raises"}
        # DTensor refuses an operator for replicas too, but never for plain tensors.
        replicas = raises and self.environment.profile == DTENSOR
        whole = [
            x._replace(spec=(None,) * len(x.shape)) if replicas else unannotated(x)
            for x in case["operands"]
        ]
        control = self._compared(case | {"operands": whole})
        # Without shards there is nothing to say of them: DTensor's plain tensors always differ so.
        if kinds & {mismatch.kind for mismatch in control.mismatches} - {"shards"}:
            return _unsupported(result, operators.REFUSED if raises else operators.WRONG_UNSHARDED)
        return result._replace(standing=operators.RAISES if raises else operators.WRONG)

    def _compared(self, case: Case) -> CaseResult:
        result = super().run(case)
        real = [mismatch for mismatch in result.unexplained if mismatch.subject != BY_FALLBACK]
        known = {name: m for name, m in result.known.items() if m.subject != BY_FALLBACK}
        return result._replace(unexplained=real, known=known)


def _unsupported(result: CaseResult, standing: str) -> CaseResult:
    reason = "some operators are refused, run on the CPU, or fail unsharded too"
    return result._replace(unexplained=[], known={}, unsupported=reason, standing=standing)
