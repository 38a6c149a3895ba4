"""What can be said of an operator outside the core. Reports use these names."""

SURVEYED_BY = "OP-5"

WRONG, RAISES, WRONG_UNSHARDED = "wrong", "raises when sharded", "wrong even when unsharded"
REFUSED, FALLBACK, RIGHT = "refused", "run by CPU fallback", "right"
WORST_FIRST = (WRONG, RAISES, WRONG_UNSHARDED, REFUSED, FALLBACK, RIGHT)


def worst(*standings: str) -> str:
    """A name from a later release counts as the worst."""
    return min(standings, key=lambda name: WORST_FIRST.index(name) if name in WORST_FIRST else -1)
