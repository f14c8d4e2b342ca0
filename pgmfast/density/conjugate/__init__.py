"""Conjugate families: a prior and the sufficient statistics of the data give the posterior in closed form."""
