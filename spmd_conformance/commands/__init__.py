"""One module for each command of `spmd-conformance`."""
