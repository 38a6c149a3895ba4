"""Wording that all outputs share, and ways to keep a backend's text from acting as markup."""

import re
from collections.abc import Iterable


def printable(text: str) -> str:
    """One line, with nothing that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def markdown_text(text: str) -> str:
    """For table cells. GitHub would turn an address or a mention into a link."""
    markup = r"[\\`*\[\]<>|&~$@#:]|(?<=www)\.|(?<![a-z])_|_(?![a-z])"
    return re.sub(markup, lambda m: f"&#{ord(m[0])};", printable(text))


def markdown_code(text: str) -> str:
    """For anywhere but a table."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"`{text}`" if fence == "`" and text else f"{fence} {text} {fence}"


def shortened(text: str, width: int = 160) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def device_list(counts: Iterable[int], kind: str = "") -> str:
    """Such as "1, 2, 4 emulated CPU devices"."""
    numbers = ", ".join(map(str, sorted(set(counts))))
    return " ".join(filter(None, [numbers, kind, "device" if numbers == "1" else "devices"]))


def some(items: Iterable[object], limit: int = 3, between: str = "; ") -> str:
    names = [shortened(str(item)) for item in items]
    rest = [f"and {len(names) - limit:,} more"] * (len(names) > limit)
    return between.join(names[:limit] + rest)
