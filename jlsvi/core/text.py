"""Users' labels, made safe to write anywhere."""

import re

# Control codes other than tabs and line breaks, bytes that were not UTF-8, and what XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """`text`, with Python's escape for each character that a terminal or a file could not show."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
