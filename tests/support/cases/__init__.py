"""The operators' cases. Each is compared, differentiated and, by `bench.cases`, timed."""

from cases import elementwise, linalg, movement, nn, reduce, signals  # noqa: F401
from cases.registry import CASES

__all__ = ["CASES"]
