"""Inference for Ising models, on arrays of spins rather than tables."""
