"""Learning the tables of a Bayesian network."""
