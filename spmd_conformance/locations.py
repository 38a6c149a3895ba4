"""Where the package's own files are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent

# A wheel carries the suites inside the package; a checkout has them beside it.
_INSTALLED = (PACKAGE / "suites").is_dir()
SUITES = PACKAGE / "suites" if _INSTALLED else PACKAGE.parent / "suites"
SUITES_MODULE = "spmd_conformance.suites" if _INSTALLED else "suites"
