"""Runs cases on the reference and on a backend, and reaches a verdict for each test."""
