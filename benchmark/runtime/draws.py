"""Random draws keyed by what they are for, so that batching and sharding change none of them."""

import hashlib

import numpy as np


def draw_key(*parts: str | int) -> int:
    """A 63-bit seed that depends on `parts` alone, on every machine."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(key: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(key))
