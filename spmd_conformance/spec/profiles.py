"""The two models of SPMD. A backend follows one of them as a whole."""

from typing import Final, Literal

Profile = Literal["gspmd", "dtensor"]

GSPMD: Final = "gspmd"
"""One program drives all devices; uneven splits give padded tiles of ceil(n/k)."""

DTENSOR: Final = "dtensor"
"""One process per device; uneven splits follow `torch.chunk`, one mesh axis after another."""

PROFILES: tuple[Profile, ...] = (GSPMD, DTENSOR)
