"""Deliberately broken backends, which prove that the suites can fail."""
