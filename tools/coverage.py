"""Prints what each requirement is fed, so that holes show. No backend is run."""

import argparse
import re
from collections import Counter, defaultdict

from spmd_conformance.cases.notation import facts
from spmd_conformance.cases.types import Case
from spmd_conformance.catalog import all_checks
from spmd_conformance.programs.plan import Plan
from spmd_conformance.spec.profiles import PROFILES, Profile
from spmd_conformance.spec.requirements import REQUIREMENTS

Counts = dict[str, Counter[object]]

TRAITS = {"sizes": "size", "dtypes": "dtype", "values": "fill", "memory": "memory"}
LAYOUTS = ("split", "partial", "nested", "multi_axis", "uneven", "empty_shards", "permuted")
_NO_ARGUMENTS = ("operator", "fixed", "features", "groups", "whole_world", "spec")


def fed(
    requirement: str, profile: Profile, devices: int, seed: int = 0, core: bool = False
) -> Counts:
    """For each heading, how many cases have each value."""
    counts: Counts = defaultdict(Counter)
    for check in all_checks().values():
        if check.requirement.id == requirement and check.applies(profile, devices):
            plan = Plan(check, devices, profile)
            for case, _, allowed, _ in plan.cases("standard", seed):
                if not core or allowed == plan.needs:
                    _count(counts, case)
    return counts


def _count(counts: Counts, case: Case) -> None:
    true = facts(case)
    counts["cases"]["all"] += 1
    for heading, trait in TRAITS.items():
        counts[heading].update(true.get(f"any.{trait}", ()))
    counts["layouts"].update(trait for trait in LAYOUTS if True in true.get(f"any.{trait}", ()))
    for name, value in case.items():
        if name not in _NO_ARGUMENTS and f"{name}.dtype" not in true and "Case" not in repr(value):
            counts[" ".join(filter(None, [case.get("operator"), name]))][value] += 1


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.coverage", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the requirements that match")
    parser.add_argument("--profile", choices=PROFILES, default=PROFILES[0])
    parser.add_argument("--devices", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--core", action="store_true", help="only the planned cases of the core")
    options = parser.parse_args()
    for name in filter(re.compile(options.pattern, re.IGNORECASE).search, REQUIREMENTS):
        if counts := fed(name, options.profile, options.devices, options.seed, options.core):
            print(f"{name}: {counts.pop('cases')['all']} cases")
            for heading, values in counts.items():
                listed = ", ".join(f"{value} ({count})" for value, count in values.most_common())
                print(f"  {heading}: {listed or 'none'}")


if __name__ == "__main__":
    main()
