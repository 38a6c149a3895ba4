"""Standalone scripts that reproduce a failure, cut from the source of the code that ran."""
