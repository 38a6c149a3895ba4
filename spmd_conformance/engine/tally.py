"""What a test's cases have shown so far."""

from spmd_conformance.cases.types import Case
from spmd_conformance.engine.case_runner import CaseResult, CaseRunner


class Tally:
    def __init__(self, runner: CaseRunner) -> None:
        self.compared: set[str] = set()
        self.known: dict[str, CaseResult] = {}
        self.unsupported: str | None = None
        self.failure: CaseResult | None = None
        self._runner = runner
        self._cases: list[Case] = []
        self._least_cover: int | None = None

    def add(self, result: CaseResult) -> bool:
        """Whether the case failed."""
        self._cases.append(result.job.case)
        self._least_cover = None
        if result.compared:
            self.compared.add(repr(result.job.case))
        for name in result.known:
            self.known.setdefault(name, result)
        self.unsupported = self.unsupported or result.unsupported
        if result.unexplained:
            self.failure = result
        return bool(result.unexplained)

    def cover(self, case: Case) -> int:
        """How many of the deviations met so far describe this case, but not every case."""
        met = [deviation for deviation in self._runner.avoidable if deviation.id in self.known]
        facts = self._runner.facts(case) if met else {}
        return sum(deviation.describes(facts) for deviation in met)

    def least_cover(self) -> int:
        """The least `cover` of a case that has run."""
        if self._least_cover is None:
            self._least_cover = min(map(self.cover, self._cases), default=0)
        return self._least_cover
