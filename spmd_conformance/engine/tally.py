"""What a test's cases have shown so far."""

from spmd_conformance.cases.types import Inputs
from spmd_conformance.engine.judge import Judge, Verdict


class Tally:
    def __init__(self, judge: Judge) -> None:
        self.compared: set[str] = set()
        self.known: dict[str, Verdict] = {}
        self.unsupported: str | None = None
        self.failure: Verdict | None = None
        self._judge = judge
        self._cases: list[Inputs] = []
        self._least_cover: int | None = None

    def add(self, verdict: Verdict) -> bool:
        """Whether the case failed."""
        self._cases.append(verdict.job.inputs)
        self._least_cover = None
        if verdict.compared:
            self.compared.add(repr(verdict.job.inputs))
        for name in verdict.known:
            self.known.setdefault(name, verdict)
        self.unsupported = self.unsupported or verdict.unsupported
        if verdict.unexplained:
            self.failure = verdict
        return bool(verdict.unexplained)

    def cover(self, inputs: Inputs) -> int:
        """How many of the deviations met so far describe this case, but not every case."""
        met = [deviation for deviation in self._judge.avoidable if deviation.id in self.known]
        facts = self._judge.facts(inputs) if met else {}
        return sum(deviation.describes(facts) for deviation in met)

    def least_cover(self) -> int:
        """The least `cover` of a case that has run."""
        if self._least_cover is None:
            self._least_cover = min(map(self.cover, self._cases), default=0)
        return self._least_cover
