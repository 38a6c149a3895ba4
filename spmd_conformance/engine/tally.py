"""What a test's cases have shown so far."""

from spmd_conformance.cases.types import Inputs
from spmd_conformance.deviations.model import Deviation
from spmd_conformance.engine.judge import Judge, Verdict


class Tally:
    def __init__(self, judge: Judge) -> None:
        self.compared: set[str] = set()
        self.known: dict[str, Verdict] = {}
        self.unsupported: str | None = None
        self.failure: Verdict | None = None
        self._judge = judge
        self._cases: list[Inputs] = []
        self._avoidable: list[Deviation] = []
        self._least_cover: int | None = None

    def add(self, verdict: Verdict) -> bool:
        """Whether the case failed."""
        self._cases.append(verdict.job.inputs)
        self._least_cover = None
        if verdict.compared:
            self.compared.add(repr(verdict.job.inputs))
        new = verdict.known.keys() - self.known.keys()
        self._avoidable += [
            deviation
            for deviation in self._judge.deviations
            if deviation.id in new and not deviation.describes(self._judge.facts({}))
        ]
        for name in verdict.known:
            self.known.setdefault(name, verdict)
        self.unsupported = self.unsupported or verdict.unsupported
        if verdict.unexplained:
            self.failure = verdict
        return bool(verdict.unexplained)

    def cover(self, inputs: Inputs) -> int:
        """How many of the deviations met so far describe this case, but not every case."""
        facts = self._judge.facts(inputs) if self._avoidable else {}
        return sum(deviation.describes(facts) for deviation in self._avoidable)

    def least_cover(self) -> int:
        """The least `cover` of a case that has run."""
        if self._least_cover is None:
            self._least_cover = min(map(self.cover, self._cases), default=0)
        return self._least_cover
