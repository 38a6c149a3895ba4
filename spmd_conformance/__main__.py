import sys

from spmd_conformance.cli import main

sys.exit(main())
