"""The size of a Bloom filter."""

import math

# A Redis string holds 512 MB, and the filter's count takes 64 bits of that.
MAX_BITS = 2**32 - 64


def bloom_shape(capacity: int, error_rate: float) -> tuple[int, int]:
    """The numbers of bits and of hashes that give this error rate once the filter is full."""
    return math.ceil(capacity * _bits_per_url(error_rate)), _hashes(error_rate)


def most_urls(error_rate: float) -> int:
    """The capacity of the largest filter that Redis can hold."""
    return int(MAX_BITS / _bits_per_url(error_rate))


def _hashes(error_rate: float) -> int:
    return round(-math.log2(error_rate))


def _bits_per_url(error_rate: float) -> float:
    hashes = _hashes(error_rate)
    return -hashes / math.log(1 - error_rate ** (1 / hashes))
