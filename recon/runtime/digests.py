"""Hashes and seeds that are the same in any process and on any machine."""

import hashlib


def digest(*parts: object) -> str:
    """A hash of plain values."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def derive_seed(*identity: int | str) -> int:
    """A 32-bit seed that depends on its arguments alone."""
    return int.from_bytes(bytes.fromhex(digest(*identity))[:4], "little")
