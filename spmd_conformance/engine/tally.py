"""What a test's cases have shown so far, and which features are to blame."""

from collections import Counter
from collections.abc import Iterable, Iterator

from spmd_conformance.cases.choices import Replayed
from spmd_conformance.cases.features import has_negative_zeros, without
from spmd_conformance.cases.needs import needed_traits
from spmd_conformance.cases.types import Case
from spmd_conformance.compare.mismatches import Mismatch
from spmd_conformance.engine.case_runner import CaseResult, CaseRunner, HarnessError
from spmd_conformance.programs.plan import Plan
from spmd_conformance.reports.schema import Finding
from spmd_conformance.spec import operators
from spmd_conformance.spec.features import CORE, Features

_MAX_SUMMARY = 200


class Tally:
    def __init__(self, cases: CaseRunner, plan: Plan) -> None:
        self.compared: set[str] = set()
        self.fed: Counter[str] = Counter()
        self.known: dict[str, CaseResult] = {}
        self.unsupported: str | None = None
        self.findings: list[Finding] = []
        self.operators: dict[str, str] = {}
        self._runner, self._plan = cases, plan
        self._cases: list[Case] = []
        self._least_cover: int | None = None

    def count(self, result: CaseResult) -> None:
        case = result.job.case
        if standing := result.standing:
            name = case["operator"]
            self.operators[name] = operators.worst(standing, self.operators.get(name, standing))
        if result.compared and repr(case) not in self.compared:
            self.compared.add(repr(case))
            self.fed.update(self._plan.features(case) or [CORE])
            if "signed-zero" in self._runner.claim and has_negative_zeros(case):
                self.fed["signed-zero"] += 1

    def add(self, result: CaseResult) -> Iterator[CaseResult]:
        """Charges what is known or unsupported. Yields any plainer case that fails on the way."""
        case = result.job.case
        self.count(result)
        self._cases.append(case)
        self._least_cover = None
        for name, mismatch in result.known.items():
            self.known.setdefault(name, result)
            yield from self._charge_plainly(case, mismatch, name)
        if result.unsupported is not None:
            self.unsupported = self.unsupported or result.unsupported
            yield from self._charge_plainly(
                case, Mismatch("unsupported", "", result.unsupported), ""
            )

    def charge(
        self, case: Case, mismatch: Mismatch, deviation: str = "", shrunk: bool = False
    ) -> None:
        features, operator = self._features(case, mismatch), self._operator(case, deviation)
        operator *= mismatch.kind != "unsupported"
        # What needs more features than this case did is the same finding.
        self.findings = [
            finding
            for finding in self.findings
            if (finding.kind, finding.deviation, finding.operator)
            != (mismatch.kind, deviation, operator)
            or not features <= set(finding.features)
        ]
        summary = str(mismatch)[:_MAX_SUMMARY]
        generated = self._runner.check.requirement.area == "programs"
        steps = [step[0] for step in case.get("steps", ())] if generated else []
        finding = Finding(sorted(features), mismatch.kind, summary, deviation, steps, operator)
        if case and not deviation and mismatch.kind != "unsupported":
            finding.inputs = repr(case)
        if shrunk:
            finding.needs = needed_traits(case, self._plan.draw(Replayed([]), self._plan.needs))
        self.findings.append(finding)

    def charged(self, case: Case, kinds: Iterable[str], deviation: str = "") -> bool:
        """Whether such a failure is already charged to features that this case has."""
        features = self._plan.features(case) | {"signed-zero"}
        return any(
            finding.kind in kinds
            and finding.deviation == deviation
            and finding.operator in ("", self._operator(case, deviation))
            and features >= {*finding.features}
            for finding in self.findings
        )

    def unfinished(self) -> list[Finding]:
        """For a test that stops here: the core, or else the features, whose cases have not run."""
        left = self._plan.left
        parts = [set()] if CORE in left else [{feature} for feature in left]
        summary = "not all of its cases ran"
        return [Finding(sorted(self._plan.needs | part), "unfinished", summary) for part in parts]

    def _operator(self, case: Case, deviation: str) -> str:
        """A new failure of one operator in a survey says nothing of the others."""
        surveyed = self._runner.check.requirement.id == operators.SURVEYED_BY
        return case.get("operator", "") if surveyed and not deviation else ""

    def _features(self, case: Case, mismatch: Mismatch) -> Features:
        signed = {"signed-zero"} if mismatch.kind == "zero_sign" else set()
        return self._plan.features(case) | signed

    def _charge_plainly(
        self, case: Case, mismatch: Mismatch, deviation: str
    ) -> Iterator[CaseResult]:
        """These are too many to shrink, so each feature is only taken out once."""
        if self.charged(case, [mismatch.kind], deviation):
            return
        for feature in sorted(self._plan.features(case) - self._plan.needs):
            if (plainer := without(case, feature)) == case or mismatch.kind == "timeout":
                continue
            try:
                again = self._runner.run(plainer)
            except HarnessError:  # The test cannot do without that feature here.
                continue
            if again.unexplained:
                yield again
            elif deviation in again.known if deviation else again.unsupported is not None:
                case = plainer
        self.charge(case, mismatch, deviation)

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
