"""Slow, plain computations that tests trust: enumeration, closed forms and direct sums."""
