"""The PTX of the vendor-neutral products, which must hold nothing that was written by hand."""

import re
from collections.abc import Iterator
from pathlib import Path

from listing import Listing, Syntax, demangle

SYNTAX = Syntax(
    label=r"^(\$L__\w+):",
    jump=r"\bbra(?:\.uni)?\s+(\$L__\w+)",
    store=r"\bst(\.global)?\.[vbfu]",
    multiply=r"\bfma\.",
    matrix=r"\bwmma\.mma\.",
    spill=r"\b(ld|st)\.local",
)


def read(path: Path) -> list[Listing]:
    _, *parts = re.split(r"\.entry (_ZTSN7syclone\w+)\(", path.read_text())
    return [
        Listing(demangle(symbol), body.splitlines(), SYNTAX)
        for symbol, body in zip(parts[::2], parts[1::2], strict=True)
    ]


def faults(listing: Listing) -> Iterator[str]:
    """Comments are allowed. They mark where the launcher's wait for earlier kernels goes."""
    yield from listing.faults()
    blocks = re.findall(r"begin inline asm\n(.*?)// end inline asm", "\n".join(listing.lines), re.S)
    if any(re.sub("//.*", "", block).strip() for block in blocks):
        yield "it holds inline PTX"
