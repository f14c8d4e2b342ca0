"""Conjugate families and histogram, kernel and nearest-neighbour densities."""
