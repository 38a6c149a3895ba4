"""The conformance tests, one module per area."""
