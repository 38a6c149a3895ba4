"""Standalone scripts, recorded from one run of a failing case."""
