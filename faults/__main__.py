"""Prints which requirement caught which fault. Exits 1 if one survived."""

import argparse
import re
import sys

from faults.catalog import all_faults
from faults.detection import hunt
from spmd_conformance.plugin.options import device_counts
from spmd_conformance.spec.depth import DEPTHS

parser = argparse.ArgumentParser("python -m faults", description=__doc__)
parser.add_argument("pattern", nargs="?", default="", help="only faults whose name matches")
parser.add_argument("--devices", default="4,8", help="each count must catch the fault alone")
parser.add_argument("--depth", default="standard", choices=DEPTHS)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--all", action="store_true", help="run every requirement against each fault")
arguments = parser.parse_args()

faults = [fault for name, fault in all_faults().items() if re.search(arguments.pattern, name)]
if not faults:
    parser.error(f"no fault matches {arguments.pattern!r}")
survivors = set()
counts = device_counts(arguments.devices)
for fault, devices, caught in hunt(faults, counts, arguments.seed, arguments.all, arguments.depth):
    how = [f"{name} ({result.failure.kind})" for name, result in caught.items()]
    if fault.requirement not in {*caught, *(result.area for result in caught.values())}:
        survivors.add(fault.name)
        how.insert(0, f"SURVIVED {fault.requirement}")
    print(f"{fault.name:<62} {devices:>3} devices   {', '.join(how)}", flush=True)
print(f"{len(faults) - len(survivors)} of {len(faults)} faults caught")
sys.exit(bool(survivors))
