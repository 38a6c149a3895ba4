"""Commands for those who work on the suites."""
